"""The disk cache: blobs under a kind and a key, shared by a user's processes.

An entry appears whole or not at all and carries a checksum, so anything damaged is a miss. Entries
hold machine code, so one that another user owns or may write is a miss too. The least recently
used go first when the cache outgrows its limit.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
import warnings

DEFAULT_LIMIT_MIB = 1024
KINDS = ("details", "kernels", "knobs", "plans", "rankings")

_DIGEST_BYTES = 32
_ABANDONED_SECONDS = 3600
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]+\.partial)?")

_warnings_given: set[str] = set()
_bytes_since_trim: dict[str, int] = {}


class CacheWarning(RuntimeWarning):
    """The disk cache cannot be used as set up. Results are unaffected."""


def is_set(variable: str) -> bool:
    """Whether an environment variable holds one of hipDNN's spellings of true."""
    spellings = ("1", "true", "on", "yes", "enable", "enabled")
    return os.environ.get(variable, "").strip().lower() in spellings


def folder() -> str | None:
    """The cache's root, or None when caching is turned off."""
    if is_set("HIPDNN_DISABLE_CACHE"):
        return None
    return os.path.expanduser(os.environ.get("HIPDNN_CACHE_DIR") or "~/.cache/hipdnn")


def make_key(*parts: object) -> str:
    """A key for values whose `repr` says all about them: numbers, text, tuples, dataclasses."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def get(kind: str, key: str) -> bytes | None:
    root = folder()
    if root is None:
        return None
    path = _path(root, kind, key)
    try:
        with open(path, "rb") as file:
            about = os.fstat(file.fileno())
            if about.st_uid != os.geteuid() or about.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            digest, data = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if digest != _digest(key, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def put(kind: str, key: str, data: bytes) -> bool:
    """Stores `data` and says whether it did. A folder that cannot be written costs one warning."""
    root = folder()
    limit = _limit_bytes()
    if root is None or len(data) > limit // 2:
        return False
    try:
        _write(root, _path(root, kind, key), _digest(key, data) + data)
    except OSError as error:
        _warn_once(
            root,
            f"cannot write the cache folder {root} ({error.strerror}), so each process builds "
            "anew; HIPDNN_CACHE_DIR moves it, and HIPDNN_DISABLE_CACHE=1 turns it off",
        )
        return False
    # Listing the folder at every write would make filling it quadratic.
    slack = limit // 16
    _bytes_since_trim[root] = _bytes_since_trim.get(root, slack) + _DIGEST_BYTES + len(data)
    if _bytes_since_trim[root] > slack:
        _bytes_since_trim[root] = 0
        _trim(root, limit - slack)
    return True


def _path(root: str, kind: str, key: str) -> str:
    if kind not in KINDS or not _OUR_FILE.fullmatch(key):
        raise ValueError(f"a cache entry needs one of the kinds {KINDS} and a key from make_key")
    return os.path.join(root, kind, key)


def _digest(key: str, data: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()


def _limit_bytes() -> int:
    text = os.environ.get("HIPDNN_CACHE_MAX_MB") or str(DEFAULT_LIMIT_MIB)
    if not text.strip().isdecimal():
        message = f"HIPDNN_CACHE_MAX_MB is {text!r}, not a whole number; using {DEFAULT_LIMIT_MIB}"
        _warn_once(text, message)
        return DEFAULT_LIMIT_MIB << 20
    return int(text) << 20


def _warn_once(subject: str, message: str) -> None:
    if subject not in _warnings_given:
        _warnings_given.add(subject)
        warnings.warn(message, CacheWarning, stacklevel=3)


def _write(root: str, path: str, content: bytes) -> None:
    if not os.environ.get("HIPDNN_CACHE_DIR"):
        # Raises for a missing home folder, which is not ours to create.
        os.stat(os.path.expanduser("~"))
    for needed in (root, os.path.dirname(path)):
        os.makedirs(needed, mode=0o700, exist_ok=True)
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _trim(root: str, limit: int) -> None:
    """Removes only files with our names. Other processes may be removing them too."""
    entries = []
    for kind in KINDS:
        with contextlib.suppress(OSError), os.scandir(os.path.join(root, kind)) as listing:
            for entry in listing:
                with contextlib.suppress(OSError):
                    if _OUR_FILE.fullmatch(entry.name):
                        entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    excess = sum(size for _, size, _ in entries) - limit
    for used_at, size, path in sorted(entries):
        is_abandoned = time.time() - used_at > _ABANDONED_SECONDS
        # A recent partial file is another process's write in progress.
        must_go = is_abandoned if path.endswith(".partial") else excess > 0
        if must_go:
            excess -= size
            with contextlib.suppress(OSError):
                os.unlink(path)
