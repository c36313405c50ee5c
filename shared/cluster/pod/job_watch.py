"""The container job-watch: puts the job's folder in place, and reports the command's exit or its time-out."""

from __future__ import annotations

import contextlib
import os
import signal
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

import job_bucket
import job_pod
import job_results

LONGEST_MARGIN_SECONDS = 300
# A cautious figure for S3, by which large results bring the time-out forward.
UPLOAD_BYTES_PER_SECOND = 100e6
MEASURE_EVERY_SECONDS = 60


@contextlib.contextmanager
def as_dev() -> Iterator[None]:
    """An archive may name any path, and dev can write only where the job itself could."""
    user, group = (job_pod.JOB / "account").read_text().split(":")
    os.setgroups([])
    os.setegid(int(group))
    os.seteuid(int(user))
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def unpack_folder() -> None:
    identity = (job_pod.SETUP / "job_identity").read_bytes()
    marker = job_pod.beside_folder("unpacked")
    job_pod.folder().mkdir(parents=True, exist_ok=True)
    # An earlier try has left the folder on this disk, with checkpoints that must not be overwritten.
    if marker.exists() and marker.read_bytes() == identity:
        return
    job_pod.beside_folder("began").unlink(missing_ok=True)
    if job_bucket.grant()["folder"]:
        with tarfile.open(fileobj=job_bucket.FolderReader(), mode="r|") as archive:  # type: ignore[call-overload]
            archive.extraction_filter = lambda member, _: member
            # Python 3.9 cannot call next() on an empty stream.
            is_empty = archive.firstmember is None
            while not is_empty and (member := archive.next()):
                if member.isdir():
                    # A folder that is read-only on the user's machine must still take its files.
                    member.mode |= 0o700
                archive.extract(member, job_pod.folder())
                archive.members.clear()
    marker.write_bytes(identity)


def prepare() -> None:
    try:
        # A pod that could not store its results should find that out before it has any.
        job_bucket.upload(job_pod.node_prefix() + "started", b"")
        job_pod.wait_until(lambda: job_pod.has("account"))
        with as_dev():
            unpack_folder()
    except job_bucket.MissingObjectError:
        job_pod.end(job_pod.FOLDER_LOST, "it has expired from the bucket, or was never uploaded whole")
    except job_bucket.BucketError as error:
        job_pod.end(job_pod.TRY_AGAIN, str(error))
    except (OSError, tarfile.TarError) as error:
        job_pod.end(job_pod.FOLDER_LOST, str(error))
    (job_pod.JOB / "unpacked").touch()


class Deadline:
    """When the command must stop, so that it can save and its results are stored within the lease."""

    def __init__(self) -> None:
        self.lease = int(os.environ["BERTH_LEASE_SECONDS"])
        self.margin = min(LONGEST_MARGIN_SECONDS, self.lease / 10)
        self.measured_at = 0.0

    def has_passed(self) -> bool:
        # An extension changes the file.
        expires_at = Path("/opt/berth/live/expires_at").read_text()
        if not expires_at:
            return False
        left = int(expires_at) - time.time()
        if left < self.lease / 4 and time.time() > self.measured_at + MEASURE_EVERY_SECONDS:
            self.measured_at = time.time()
            self.allow_for_upload()
        return left <= self.margin

    def allow_for_upload(self) -> None:
        # The command is still changing the files.
        with contextlib.suppress(OSError):
            upload_seconds = job_results.size() / UPLOAD_BYTES_PER_SECOND
            self.margin = min(self.lease / 4, min(LONGEST_MARGIN_SECONDS, self.lease / 10) + upload_seconds)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if not job_pod.has("unpacked"):
        prepare()
    deadline = Deadline()
    job_pod.wait_until(lambda: job_pod.has("exit") or deadline.has_passed())
    status = job_pod.exit_status()
    if status is None:
        (job_pod.JOB / "stop").touch()
    in_setup = (job_pod.SETUP / "job_setup").stat().st_size > 0 and not job_pod.has("task/began")
    job_pod.report(status=status, in_setup=in_setup, at_millis=int(time.time() * 1000))


if __name__ == "__main__":
    main()
