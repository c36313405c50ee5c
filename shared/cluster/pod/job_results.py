"""Finds the files that a job's command has written."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import job_pod

LEFT_OUT = {"__pycache__", ".git"}


class Result(NamedTuple):
    """A regular file or a symbolic link."""

    name: Path
    path: Path
    status: os.stat_result


def changed(top: str | None = None) -> Iterator[Result]:
    """Those under one results path, or else in the whole folder.

    Links are followed only under a results path, since one may lead to a data set or to other people's files.
    """
    since = began_at()
    if since is None:
        return
    for name in matches(top or "."):
        path = real(job_pod.folder() / name)
        if is_shared(path):
            # By change time, which `cp -p` and `tar -x` cannot set back.
            yield from (found for found in walk(name, path, top is not None) if found.status.st_ctime_ns >= since)


def matches(top: str) -> list[Path]:
    """A path with * or ? is a pattern, as in the shell. links.sh expands it in the same way."""
    if "*" not in top and "?" not in top:
        return [Path(top)]
    folder = job_pod.folder()
    return [Path(found).relative_to(folder) for found in sorted(glob.glob(f"{glob.escape(str(folder))}/{top}"))]


def size() -> int:
    tops: list[str | None] = [*job_pod.lines("job_results")]
    return sum(found.status.st_size for top in tops or [None] for found in changed(top))


def began_at() -> int | None:
    markers = [job_pod.beside_folder("began"), job_pod.JOB / "task/began"]
    return min((marker.stat().st_mtime_ns for marker in markers if marker.exists()), default=None)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_shared(path: Path) -> bool:
    """Anywhere else, this container has files of its own."""
    return path.exists() and any(path.is_relative_to(volume) for volume in job_pod.lines("job_volumes"))


def walk(top_name: Path, top: Path, follows_links: bool) -> Iterator[Result]:
    # With each path, the trees that the walk is inside of. A link within one of those stays a link.
    pending = [(top_name, top, [top])]
    while pending:
        name, path, trees = pending.pop()
        try:
            status = path.lstat()
        except FileNotFoundError:
            continue
        if stat.S_ISDIR(status.st_mode):
            entries = sorted(set(os.listdir(path)) - LEFT_OUT, reverse=True)
            pending.extend((name / entry, path / entry, trees) for entry in entries)
        elif stat.S_ISLNK(status.st_mode) and follows_links and leads_elsewhere(real(path), trees):
            pending.append((name, real(path), [*trees, real(path)]))
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield Result(name, path, status)


def leads_elsewhere(target: Path, trees: list[Path]) -> bool:
    return is_shared(target) and not any(target.is_relative_to(tree) or tree.is_relative_to(target) for tree in trees)


def link_target(link: Path) -> str:
    """An absolute link within the job's folder would lead nowhere on the user's machine."""
    target = os.readlink(link)
    folder = job_pod.folder()
    if Path(target).is_relative_to(folder) and link.is_relative_to(folder):
        return os.path.relpath(target, link.parent)
    return target
