"""Finding the files to read, and noting which of their events are history.

It opens no transcript, so an ingest with nothing new costs a stat per file.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fleet_memory.agents.table import AGENTS
from harness_policy.errors import RefusedError

STDIN = "-"

OnError = Callable[[OSError], None]
OnFolder = Callable[[str], None]
"""Hears of each folder just before it is listed."""

_JSON_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\d+)?(\.zst)?$", re.IGNORECASE)
_SIDE_NAMES = "|".join(name for agent in AGENTS.values() for name in agent.side_files)
_SIDE_FILE = re.compile(rf"(^|/)({_SIDE_NAMES})\.jsonl$")
_TRANSCRIPT_NAME = re.compile(r"(^|/)(agent-[^/]*|[^/]*[0-9a-f]{4}-[0-9a-f]{12})\.jsonl$")
_OTHER_FILE = re.compile("|".join(agent.other_files for agent in AGENTS.values() if agent.other_files))
_DATABASES = {name: re.compile(f"(^|/)({each.database})$") for name, each in AGENTS.items() if each.database}
_DOCUMENTS = {name: re.compile(f"(^|/)({each.document})$") for name, each in AGENTS.items() if each.document}
_BESIDE_DATABASE = (".db-wal", ".db-shm", ".db-journal")
# What an agent's tools printed or installed may look like events, and is not.
_NEVER_ENTERED = {"tool-results", "node_modules", ".git"}
# Opening the store's file a second time would release this process's lock on it.
_STORE_SUFFIXES = (".duckdb", ".duckdb.wal")

ALL_TIME = 2**62

Mark = tuple[int, int, int]
"""A file's inode, size and time of change."""


@dataclass(frozen=True)
class Source:
    """A file or pipe to read."""

    path: str
    """As the user would write it."""
    named: bool
    """Whether the user named this very file, and not a folder above it."""
    key: bytes = b""
    """What its cursor is kept under. Empty for a pipe, which cannot be read again."""
    stamp: str = ""
    """Changes whenever the file does."""
    size: int = 0
    database: str = ""
    """The agent whose database it is, if it is one."""

    def restamped(self, inode: int, size: int, modified: int) -> "Source":
        return replace(self, stamp=_stamp(inode, size, modified), size=size)

    @property
    def mark(self) -> Mark:
        inode, size, modified = map(int, self.stamp.split(":"))
        return inode, size, modified

    def latest_mark(self) -> Mark | None:
        """A database changes in its write-ahead log, while its own file stays as it is."""
        mark = file_mark(self.path)
        if mark and self.database and (log := file_mark(os.fsdecode(self.key) + "-wal")):
            return mark[0], mark[1], max(mark[2], log[2])
        return mark

    @property
    def label(self) -> str:
        return "<stdin>" if self.path == STDIN else self.path

    @property
    def claims_json_lines(self) -> bool:
        is_session = self.database or document_owner(self.path)
        return self.named or bool(is_session or _JSON_LINES_NAME.search(self.path))

    @property
    def would_be_missed(self) -> bool:
        """Whether to say so if it is passed over. The agents leave side files and empty transcripts."""
        usual = _SIDE_FILE.search(self.path) or (not self.size and _TRANSCRIPT_NAME.search(self.path))
        return bool(_JSON_LINES_NAME.search(self.path)) and not usual


def standard_folders() -> list[Path]:
    """Where the agents keep their sessions. For some, that is a file."""
    return [path for agent in AGENTS.values() for path in agent.sources()]


def database_owner(path: str) -> str:
    """The agent that names its database so, or ""."""
    return next((name for name, pattern in _DATABASES.items() if pattern.search(path)), "")


def document_owner(path: str) -> str:
    """The agent that so names a session in one JSON document, or ""."""
    return next((name for name, pattern in _DOCUMENTS.items() if pattern.search(path)), "")


def find_sources(
    paths: Sequence[str], on_error: OnError, on_folder: OnFolder = lambda _: None
) -> list[Source]:
    """The files at or under `paths`, each once. `on_error` hears of folders that cannot be listed."""
    found: dict[bytes | str, Source] = {}
    for path in paths:
        for source in _sources_at(path, on_error, on_folder):
            earlier = found.setdefault(source.key or source.path, source)
            if source.named and not earlier.named:
                found[source.key] = source
    return list(found.values())


def _sources_at(path: str, on_error: OnError, on_folder: OnFolder) -> Iterator[Source]:
    if path == STDIN:
        yield Source(path, named=True)
        return
    try:
        status = Path(path).stat()
    except OSError as error:
        raise RefusedError(f"cannot read {path}: {error.strerror}") from error
    if stat.S_ISDIR(status.st_mode):
        yield from _walk(path, os.path.realpath(path), set(), on_error, on_folder)
    elif not stat.S_ISREG(status.st_mode):
        yield Source(path, named=True)
    elif os.path.realpath(path).endswith(_STORE_SUFFIXES):
        raise RefusedError(f"{path} is a database; ingest reads event files and transcripts")
    elif (databases := _listed_databases(path)) is not None:
        on_folder(path)
        yield from _databases(databases, on_error, on_folder)
    elif not path.endswith(_BESIDE_DATABASE):
        yield file_source(path, os.path.realpath(path), status, named=True)


def _listed_databases(path: str) -> list[Path] | None:
    try:
        lists = [agent.databases_listed_in(Path(path)) for agent in AGENTS.values()]
    except (OSError, ValueError) as error:
        raise RefusedError(f"cannot read the list of projects in {path}: {error}") from error
    return next((each for each in lists if each is not None), None)


def _databases(paths: list[Path], on_error: OnError, on_folder: OnFolder) -> Iterator[Source]:
    for path in paths:
        on_folder(str(path.parent))
        try:
            if path.is_file():  # A project stays on the list when it is deleted.
                yield file_source(str(path), os.path.realpath(path), path.stat(), named=False)
        except OSError as error:
            on_error(error)


def _walk(folder: str, real: str, seen: set[str], on_error: OnError, on_folder: OnFolder) -> Iterator[Source]:
    if real in seen:
        return
    seen.add(real)
    on_folder(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        on_error(error)
        return
    if wanted := _transcript_folders_in(folder, {entry.name for entry in entries}):
        entries = [entry for entry in entries if entry.name in wanted]
    for entry in entries:
        if _OTHER_FILE.search(f"{real}/{entry.name}"):
            continue
        try:
            target = os.path.realpath(entry) if entry.is_symlink() else f"{real}/{entry.name}"
            if entry.is_dir() and entry.name not in _NEVER_ENTERED:
                yield from _walk(entry.path, target, seen, on_error, on_folder)
            elif entry.is_file() and not target.endswith(_STORE_SUFFIXES + _BESIDE_DATABASE):
                yield file_source(entry.path, target, entry.stat(), named=False)
        except FileNotFoundError:
            continue  # The agents delete old transcripts at any time.
        except OSError as error:
            on_error(error)


def _transcript_folders_in(folder: str, names: set[str]) -> set[str]:
    """If it is an agent's own folder, which also holds plugins, caches and copies of edited files."""
    return {
        name
        for agent in AGENTS.values()
        if os.path.basename(folder.rstrip("/")) == os.path.basename(agent.home)  # noqa: PTH119 (quicker)
        or ("history.jsonl" in names and "history" in agent.side_files)
        for name in names.intersection(agent.transcript_folders)
    }


def file_source(path: str, real: str, status: os.stat_result, *, named: bool) -> Source:
    stamp = _stamp(status.st_ino, status.st_size, status.st_mtime_ns)
    key, database = os.fsencode(real.removesuffix(".zst")), database_owner(real) or database_owner(path)
    source = Source(path, named, key, stamp, status.st_size, database)
    return source.restamped(*mark) if database and (mark := source.latest_mark()) else source


def file_mark(path: str) -> Mark | None:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 - twice as quick as Path's
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _stamp(inode: int, size: int, modified: int) -> str:
    return f"{inode}:{size}:{modified}"


HistoryUntil = Callable[[Source, bool], int]
"""Up to what time a file's events are history. The flag says that it is read from its top."""
