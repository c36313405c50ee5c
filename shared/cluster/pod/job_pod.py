"""What a job's helpers know of their pod, and how they report. job.sh lists the files by which they take turns."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

SETUP = Path("/opt/berth/setup")
JOB = Path("/opt/berth/job")
POLL_SECONDS = 0.1
# sysexits.h has these two.
FOLDER_LOST = 66
TRY_AGAIN = 75
# Not a failure: a container can tell berth something only by ending, and the kubelet starts it again.
FALLBACK_FOUND = 76


def lines(name: str) -> list[str]:
    return (SETUP / name).read_text(encoding="utf-8").split("\n")[:-1]


def folder() -> Path:
    return Path(lines("job_folder")[0])


def beside_folder(suffix: str) -> Path:
    """A marker that outlives the try, if the home is a disk."""
    return Path(f"{folder()}.{suffix}")


def grace_seconds() -> int:
    return int(lines("job_grace_seconds")[0])


def node_prefix() -> str:
    return f"node-{os.environ['BERTH_RANK']}/"


def has(name: str) -> bool:
    return (JOB / name).exists()


def wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(POLL_SECONDS)


def exit_status() -> int | None:
    """The user can write the status, so it may be anything."""
    if not has("exit"):
        return None
    text = (JOB / "exit").read_bytes().strip()
    return min(int(text), 255) if text.isdigit() and len(text) < 4 else 255


def end(exit_code: int, message: str) -> NoReturn:
    Path("/dev/termination-log").write_text(message, encoding="utf-8", errors="replace")
    print(message, file=sys.stderr, flush=True)
    # Without waiting for uploads that are still being retried.
    os._exit(exit_code)


def report(**fields: object) -> NoReturn:
    """Ends the container for good. berth reads the report from the pod's status."""
    end(0, json.dumps(fields))
