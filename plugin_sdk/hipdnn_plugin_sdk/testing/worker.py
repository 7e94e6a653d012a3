"""A worker process: it reads the names of cases, and answers each with a line of JSON."""

import faulthandler
import json
import os
import sys
import traceback
from typing import Any

from hipdnn_backend.checked import Handle, HipdnnError
from hipdnn_plugin_sdk.testing.catalogue import find_case
from hipdnn_plugin_sdk.testing.judging import Declined, check_case


def _attempt(name: str, handle: Handle, settings: dict[str, Any]) -> tuple[str, str]:
    try:
        check_case(find_case(name), handle, settings["engine"], settings["knobs"])
    except Declined as declined:
        return "declined", str(declined)
    except AssertionError as error:
        return "wrong", str(error)
    except HipdnnError as error:
        return "error", str(error)
    except Exception:
        return "error", traceback.format_exc(limit=-3)
    return "passed", ""


def main(settings: dict[str, Any]) -> None:
    faulthandler.enable()
    # What an engine prints goes with its errors, and not among the answers.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        handle = Handle(settings["device"], plugins=settings["plugins"])
        for line in sys.stdin:
            print(json.dumps(_attempt(line.strip(), handle, settings)), file=answers, flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
