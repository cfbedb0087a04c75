"""Noticing which files under one path have changed. While nothing does, a poll costs a stat per entry."""

import os
import time
from contextlib import suppress

from aggregates.errors import RefusedError
from fleet_memory.ingest.discover import Source, find_sources

_LISTING_SECONDS = 60
"""Some file systems do not touch a folder when it gains a file."""
_COARSEST_TIME_NS = 50_000_000

_Mark = tuple[int, int, int] | None


class Watch:
    def __init__(self, path: str) -> None:
        self.path = path
        self.files: dict[str, Source] = {}
        self.faults: list[str] = []
        """What could not be listed."""
        self._marks: dict[str, _Mark] = {}
        self._folders: dict[str, _Mark] = {}
        self._list_at = 0.0

    def poll(self) -> list[Source]:
        """The files that are new, or have changed since the last call."""
        if time.monotonic() >= self._list_at or any(
            _mark(folder) != mark for folder, mark in self._folders.items()
        ):
            return self._list()
        changed = []
        for path, mark in self._marks.items():
            if (latest := _mark(path)) != mark and latest:
                self._marks[path] = latest
                self.files[path] = self.files[path].restamped(*latest)
                changed.append(self.files[path])
        return changed

    def _list(self) -> list[Source]:
        self._folders, self.faults = {}, []
        self._list_at = time.monotonic() + _LISTING_SECONDS
        paths = [self.path]
        if not os.path.isdir(self.path):  # noqa: PTH112 - Path's raises where it may not look
            self._enter(os.path.dirname(self.path))  # noqa: PTH120
            # A file's last lines may not have been read when it is rotated.
            paths += [rotated] if _mark(rotated := f"{self.path}.1") else []
        found: list[Source] = []
        for path in paths:
            try:
                found += find_sources([path], self._note_fault, self._enter)
            except RefusedError as error:
                self.faults.append(str(error))
                self._folders[path] = _mark(path)
        self.faults += [f"{each.path} is neither a file nor a folder" for each in found if not each.key]
        before = self.files
        self.files = {each.path: each for each in found if each.key and each.claims_json_lines}
        self._marks = {path: _parsed(each.stamp) for path, each in self.files.items()}
        return [each for path, each in self.files.items() if before.get(path) != each]

    def _enter(self, folder: str) -> None:
        self._folders[folder] = mark = _mark(folder)
        if mark and abs(time.time_ns() - mark[2]) < _COARSEST_TIME_NS:
            self._list_at = 0  # A file made in this same instant would leave the folder's time as it is.

    def _note_fault(self, error: OSError) -> None:
        self.faults.append(f"cannot read {error.filename}: {error.strerror}")


def _mark(path: str) -> _Mark:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 - twice as quick as Path's
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _parsed(stamp: str) -> _Mark:
    inode, size, modified = map(int, stamp.split(":"))
    return inode, size, modified
