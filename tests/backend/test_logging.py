"""The log's level, its file, and user callbacks."""

import ctypes
import threading
from ctypes import byref, c_char_p, c_int, c_void_p

import pytest

import hipdnn_backend as c
from tests.backend.helpers import fixture_path, recorded

CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)
INFO, WARN, ERROR, FATAL, OFF = range(5)
SYNC, ASYNC = range(2)


@pytest.fixture
def calls(library, monkeypatch):
    monkeypatch.setenv("HIPDNN_LOG_LEVEL", "Warn")
    monkeypatch.setenv("HIPDNN_LOG_FILE", str(library.folder / "log"))
    return library.calls


def test_the_log_is_off_by_default(library, capfd):
    level = c_int()
    assert library.calls.hipdnnBackendGetGlobalLogLevel_ext(byref(level)) == 0
    library.calls.hipdnnLoggingCallback_ext(FATAL, b"unseen")
    library.calls.hipdnnBackendSetGlobalLogLevel_ext(FATAL)
    library.calls.hipdnnLoggingCallback_ext(FATAL, b"shown")
    assert level.value == OFF
    assert [line.split(" ", 1)[1] for line in capfd.readouterr().err.splitlines()] == [
        "hipdnn fatal: shown"
    ]


def test_the_file_gets_one_line_a_message_from_the_level_up(library, calls):
    (library.folder / "log").write_text("an earlier line\n")
    calls.hipdnnLoggingCallback_ext(INFO, b"too low")
    calls.hipdnnLoggingCallback_ext(WARN, b"two\nlines \x1b[2J %s")
    calls.hipdnnDestroy(None)
    lines = (library.folder / "log").read_text().splitlines()
    assert [line.split(" ", 1)[1] for line in lines] == [
        "earlier line",
        "hipdnn warn: two lines  [2J %s",
        "hipdnn error: hipdnnDestroy: handle is null",
    ]


def test_plugins_hear_of_the_level(library, calls):
    library.set_paths([fixture_path("hashed_name")])
    library.create()
    assert recorded("hashed_name").log_level == WARN
    assert calls.hipdnnBackendSetGlobalLogLevel_ext(5) == c.HIPDNN_STATUS_BAD_PARAM
    assert calls.hipdnnBackendSetGlobalLogLevel_ext(FATAL) == 0
    assert recorded("hashed_name").log_level == FATAL


def test_a_registration_is_keyed_by_callback_and_user_handle(calls):
    heard = []
    callback = CALLBACK(lambda *message: heard.append(message))

    def register(level, user):
        return calls.hipdnnSetUserLogCallback_ext(callback, level, SYNC, c_void_p(user))

    def hear(level):
        heard.clear()
        calls.hipdnnLoggingCallback_ext(level, b"text")
        return sorted(
            user for user, severity, text in heard if (severity, text) == (level, b"text")
        )

    assert (register(INFO, 1), register(ERROR, 2)) == (0, 0)
    assert (hear(INFO), hear(WARN), hear(ERROR)) == ([], [1], [1, 2])
    assert (register(WARN, 2), register(OFF, 1)) == (0, 0)
    assert hear(WARN) == [2]
    assert register(OFF, 2) == 0
    for status in (
        register(OFF, 1),
        register(INFO, 0),
        calls.hipdnnSetUserLogCallback_ext(callback, INFO, 2, c_void_p(1)),
    ):
        assert status == c.HIPDNN_STATUS_BAD_PARAM


@pytest.mark.parametrize("mode", [SYNC, ASYNC])
def test_a_callback_may_log_and_remove_itself(calls, mode):
    heard, done = [], threading.Event()

    @CALLBACK
    def callback(user, level, text):
        calls.hipdnnLoggingCallback_ext(ERROR, b"from inside")
        status = calls.hipdnnSetUserLogCallback_ext(callback, OFF, mode, c_void_p(user))
        heard.append((text, status, threading.get_ident()))
        done.set()

    calls.hipdnnSetUserLogCallback_ext(callback, INFO, mode, c_void_p(1))
    for text in (b"first", b"second"):
        calls.hipdnnLoggingCallback_ext(ERROR, text)
    assert done.wait(30)
    ((text, status, thread),) = heard
    assert (text, status, thread == threading.get_ident()) == (b"first", 0, mode == SYNC)


def test_a_callback_may_remove_a_listener_whose_message_waits_for_room(calls):
    go, removed = threading.Event(), threading.Event()
    bystander = CALLBACK(lambda *message: None)

    def register(callback, level):
        return calls.hipdnnSetUserLogCallback_ext(callback, level, ASYNC, c_void_p(1))

    @CALLBACK
    def remover(user, level, text):
        if text == b"first" and go.wait() and register(bystander, OFF) == 0:
            removed.set()

    register(remover, WARN)
    register(bystander, FATAL)
    for text in [b"first"] + [b"filler"] * 8192:
        calls.hipdnnLoggingCallback_ext(WARN, text)
    writer = threading.Thread(
        target=calls.hipdnnLoggingCallback_ext, args=(FATAL, b"blocked"), daemon=True
    )
    writer.start()
    writer.join(0.5)
    go.set()
    assert removed.wait(10)
    writer.join()
    assert register(remover, OFF) == 0


def test_a_full_queue_blocks_and_loses_nothing(calls):
    heard, go, finished = [], threading.Event(), threading.Event()
    total = 8192 + 10

    @CALLBACK
    def callback(user, level, text):
        go.wait()
        heard.append(int(text))
        if len(heard) == total:
            finished.set()

    def flood():
        for number in range(total):
            calls.hipdnnLoggingCallback_ext(ERROR, b"%d" % number)

    calls.hipdnnSetUserLogCallback_ext(callback, INFO, ASYNC, c_void_p(1))
    writer = threading.Thread(target=flood)
    writer.start()
    writer.join(0.5)
    was_blocked = writer.is_alive()
    go.set()
    assert finished.wait(30)
    assert calls.hipdnnSetUserLogCallback_ext(callback, OFF, ASYNC, c_void_p(1)) == 0
    assert was_blocked
    assert heard == list(range(total))
