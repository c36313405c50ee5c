"""Moves bytes to and from the bucket. No error from here holds a URL, since a URL may be a grant."""

from __future__ import annotations

import http.client
import json
import re
import time
import urllib.error
import urllib.request
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

# The grant refuses a larger object.
PART_BYTES = 64 << 20
PARTS_AT_ONCE = 3
# Counted from a request's first failure. Past this, the owner is told. The kubelet then starts the helper again.
PATIENCE_SECONDS = 20
SILENCE_SECONDS = 30


class BucketError(Exception):
    pass


class MissingObjectError(BucketError):
    pass


def grant() -> Any:
    """Read for each request, because it is renewed while the job runs."""
    return json.loads(Path("/opt/berth/grant/grant.json").read_bytes())


def error_code(error: urllib.error.HTTPError) -> str | None:
    try:
        found = re.search(r"<Code>(\w+)</Code>", error.read(4096).decode(errors="replace"))
    except (OSError, http.client.HTTPException):
        return None
    return found[1] if found else None


def send(request: Callable[[], urllib.request.Request]) -> bytes:
    deadline = None
    pause = 0.5
    while True:
        try:
            with urllib.request.urlopen(request(), timeout=SILENCE_SECONDS) as reply:
                return bytes(reply.read())
        except urllib.error.HTTPError as error:
            code = error_code(error)
            cause = f"S3 answered {error.code} {code or error.reason}"
            if code == "NoSuchKey":
                raise MissingObjectError(cause) from None
        except (OSError, http.client.HTTPException) as error:
            cause = f"S3 request failed: {getattr(error, 'reason', error)}"
        deadline = deadline or time.monotonic() + PATIENCE_SECONDS
        if time.monotonic() + pause > deadline:
            raise BucketError(cause)
        time.sleep(pause)
        pause = min(pause * 2, 4)


def upload(name: str, content: bytes | bytearray) -> None:
    def request() -> urllib.request.Request:
        form = grant()
        boundary = uuid.uuid4().hex
        start = f"--{boundary}\r\nContent-Disposition: form-data; name="
        fields = {**form["fields"], "key": form["prefix"] + name}
        head = "".join(f'{start}"{field}"\r\n\r\n{value}\r\n' for field, value in fields.items())
        body = [f'{head}{start}"file"; filename="file"\r\n\r\n'.encode(), content, f"\r\n--{boundary}--\r\n".encode()]
        headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(sum(map(len, body))),
        }
        return urllib.request.Request(form["url"], data=body, headers=headers)  # type: ignore[arg-type]

    send(request)


class FolderReader:
    """The parts of the job's folder, as one file."""

    def __init__(self) -> None:
        self.parts_read = 0
        self.unread = memoryview(b"")

    def read(self, size: int) -> bytes:
        if not self.unread and self.parts_read < len(grant()["folder"]):
            self.unread = memoryview(send(lambda: urllib.request.Request(grant()["folder"][self.parts_read])))
            self.parts_read += 1
        chunk, self.unread = self.unread[:size], self.unread[size:]
        return bytes(chunk)


class PartWriter:
    """A file that is uploaded in parts as it is written, so that memory stays flat."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.parts = 0
        self.size = 0
        self.buffer = bytearray()
        self.uploads: deque[Future[None]] = deque()
        self.threads = ThreadPoolExecutor(PARTS_AT_ONCE)

    def tell(self) -> int:
        return self.size

    def write(self, chunk: bytes) -> int:
        if len(self.buffer) + len(chunk) > PART_BYTES:
            self.send_part()
        self.buffer += chunk
        self.size += len(chunk)
        return len(chunk)

    def send_part(self) -> None:
        if len(self.uploads) == PARTS_AT_ONCE:
            self.uploads.popleft().result()
        self.uploads.append(self.threads.submit(upload, f"{self.prefix}{self.parts:05}", self.buffer))
        self.parts += 1
        self.buffer = bytearray()

    def finish(self) -> None:
        self.send_part()
        while self.uploads:
            self.uploads.popleft().result()
