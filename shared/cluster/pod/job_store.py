"""The container job-store: uploads the command's output as it comes, and its results once it has stopped."""

from __future__ import annotations

import contextlib
import json
import signal
import stat
import tarfile
import time
from collections.abc import Iterable, Iterator
from typing import Any

import job_bucket
import job_pod
import job_results
from job_results import Result

LARGEST_LOG_CHUNK = 8 << 20
LONGEST_LOG_PAUSE_SECONDS = 30
LARGEST_RESULTS = 1 << 40
LONGEST_MARKER = 100
# After the pod's deletion and the grace period, for a job.sh that may have died.
LAST_WAIT_SECONDS = 10


class ResultsError(Exception):
    pass


class Logs:
    """Uploads both streams as numbered chunks.

    A chunk's bounds are saved before it is sent. So a retry, even after a restart, sends the same bytes under the same
    name, and a reader who follows the log neither misses nor repeats any.
    """

    def __init__(self) -> None:
        self.file = job_pod.JOB / "log-progress"
        fresh: dict[str, Any] = {"chunks": 0, "sent": {"stdout": 0, "stderr": 0}, "pending": None, "markers": []}
        # NCCL's words for a fallback to sockets, and then for its causes. A job that cannot fall back has none.
        self.markers = job_pod.lines("job_markers")
        self.progress = json.loads(self.file.read_bytes()) if self.file.exists() else fresh

    def upload_new(self) -> None:
        if self.progress["pending"]:
            self.upload_pending()
        for stream, sent in self.progress["sent"].items():
            size = (job_pod.JOB / stream).stat().st_size if job_pod.has(stream) else 0
            for start in range(sent, size, LARGEST_LOG_CHUNK):
                self.progress["pending"] = [stream, min(LARGEST_LOG_CHUNK, size - start)]
                self.save()
                self.upload_pending()

    def upload_pending(self) -> None:
        stream, length = self.progress["pending"]
        with (job_pod.JOB / stream).open("rb") as log:
            # A marker may have begun in the last chunk.
            overlap = min(self.progress["sent"][stream], LONGEST_MARKER)
            log.seek(self.progress["sent"][stream] - overlap)
            output = log.read(overlap + length)
        self.find_markers(output)
        chunk = output[overlap:]
        job_bucket.upload(f"{job_pod.node_prefix()}logs/{self.progress['chunks']:08}.{stream}", chunk)
        self.progress["chunks"] += 1
        self.progress["sent"][stream] += length
        self.progress["pending"] = None

    def find_markers(self, output: bytes) -> None:
        found = self.progress["markers"]
        found.extend(marker for marker in self.markers if marker not in found and marker.encode() in output)

    def found_markers(self) -> str:
        return "\n".join(self.progress["markers"])

    def tell_of_fallback(self) -> None:
        """Once, so that the owner of a long job need not wait for its end."""
        told = job_pod.JOB / "fallback-told"
        if self.markers and self.markers[0] in self.progress["markers"] and not told.exists():
            self.save()
            told.touch()
            job_pod.end(job_pod.FALLBACK_FOUND, self.found_markers())

    def save(self) -> None:
        draft = self.file.with_suffix(".new")
        # A job that has filled the node's disk needs its log most of all.
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps(self.progress))
            draft.replace(self.file)


def upload_archive(name: str, results: Iterable[Result]) -> int:
    """Returns the number of parts."""
    parts = job_bucket.PartWriter(f"{job_pod.node_prefix()}results/{name}-")
    archive = tarfile.TarFile(fileobj=parts, mode="w", copybufsize=1 << 20)  # type: ignore[arg-type]
    for result in results:
        if parts.size + result.status.st_size > LARGEST_RESULTS:
            raise ResultsError("the results are over the limit of 1 TiB for a node. Delete some, and berth tries again")
        add(archive, result)
        archive.members.clear()  # type: ignore[attr-defined]
    archive.close()
    parts.finish()
    return parts.parts


def add(archive: tarfile.TarFile, result: Result) -> None:
    member = tarfile.TarInfo(str(result.name))
    member.mtime = int(result.status.st_mtime)
    member.mode = stat.S_IMODE(result.status.st_mode)
    if stat.S_ISLNK(result.status.st_mode):
        member.type = tarfile.SYMTYPE
        member.linkname = job_results.link_target(result.path)
        archive.addfile(member)
        return
    member.size = result.status.st_size
    with result.path.open("rb") as content:
        archive.addfile(member, content)


def named_results(paths: list[str]) -> Iterator[Result]:
    for path in paths:
        yield from job_results.changed(path)


def upload_results() -> list[int]:
    """Returns the places of the results paths that match nothing. Every changed file is then saved as well."""
    # Read first, since job.sh may put the link right during the upload.
    link_errors = (job_pod.JOB / "link-errors").read_text(errors="replace") if job_pod.has("link-errors") else ""
    paths = job_pod.lines("job_results")
    unmatched = [
        place
        for place, path in enumerate(paths)
        if not any(stat.S_ISREG(found.status.st_mode) for found in job_results.changed(path))
    ]
    index = {"named_parts": 0, "changed_parts": 0, "unmatched": [paths[place] for place in unmatched]}
    if paths:
        index["named_parts"] = upload_archive("named", named_results(paths))
    if unmatched or not paths:
        index["changed_parts"] = upload_archive("changed", job_results.changed())
    # Last, so that a reader who finds the index finds every part.
    job_bucket.upload(f"{job_pod.node_prefix()}results/index.json", json.dumps(index).encode())
    if link_errors:
        raise ResultsError(f"the target of a link in the results cannot be copied: {link_errors[:300]}")
    return unmatched


def follow_command(logs: Logs) -> None:
    give_up_at = float("inf")

    def on_deletion(*_: object) -> None:
        nonlocal give_up_at
        give_up_at = time.monotonic() + (job_pod.grace_seconds() + LAST_WAIT_SECONDS if job_pod.has("started") else 0)

    signal.signal(signal.SIGTERM, on_deletion)
    began = next_upload = time.monotonic()
    while not job_pod.has("quiet") and time.monotonic() < give_up_at:
        if time.monotonic() >= next_upload:
            # The output is safe in its files, and the last upload reports a fault that lasts.
            with contextlib.suppress(job_bucket.BucketError):
                logs.upload_new()
            # A helper that ends while its pod is being deleted is not started again.
            if give_up_at == float("inf"):
                with contextlib.suppress(OSError):
                    logs.tell_of_fallback()
            # A young job is being watched. An old one should not leave a million objects.
            age = time.monotonic() - began
            next_upload = time.monotonic() + min(max(age / 100, 0.5), LONGEST_LOG_PAUSE_SECONDS)
        time.sleep(job_pod.POLL_SECONDS)


def main() -> None:
    logs = Logs()
    follow_command(logs)
    if not job_pod.has("started"):
        job_pod.report(status=None, unmatched=[])
    try:
        logs.upload_new()
        unmatched = upload_results()
    except (job_bucket.BucketError, ResultsError, OSError) as error:
        job_pod.end(job_pod.TRY_AGAIN, str(error))
    # If the setup failed, the command had no chance to write anything.
    unmatched = unmatched if job_pod.has("task/began") else []
    # Without this file the pod only stays until berth deletes it.
    with contextlib.suppress(OSError):
        (job_pod.JOB / "stored").touch()
    job_pod.report(status=job_pod.exit_status(), unmatched=unmatched, markers=logs.found_markers())


if __name__ == "__main__":
    main()
