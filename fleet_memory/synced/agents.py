"""Which version of each agent program the fleet runs, by the transcripts that have been read."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from aggregates.sql import Database

AGENTS = ("claude-code", "codex")

_NEWEST_FILES = 20
_HEAD_BYTES = 256 * 1024
_VERSION = re.compile(r"[0-9][\w.+-]{0,63}")


def agent_version(db: Database, adapter: str) -> str:
    """The highest among its newest transcripts, since old sessions run on after an upgrade. Else ""."""
    written = []
    for (name,) in db.execute("SELECT file FROM transcript_cursors WHERE adapter = ?", [adapter]).fetchall():
        with suppress(OSError):
            file = Path(os.fsdecode(name))
            written.append((file.stat().st_mtime_ns, file))
    versions = (_version_in(file) for _, file in sorted(written)[-_NEWEST_FILES:])
    return max(versions, key=release, default="")


def release(version: str) -> list[int]:
    """For ordering. `2.1.0-beta.3` counts as `2.1.0`."""
    return [int(number) for number in re.findall("[0-9]+", re.split("[-+]", version)[0])]


def _version_in(transcript: Path) -> str:
    try:
        with transcript.open("rb") as file:
            lines = file.read(_HEAD_BYTES).split(b"\n")
    except OSError:
        return ""
    for line in lines:
        with suppress(ValueError, RecursionError):
            match b'version"' in line and json.loads(line):
                case {"sessionId": _, "version": str(version)} | {
                    "type": "session_meta",
                    "payload": {"cli_version": str(version)},
                } if _VERSION.fullmatch(version):
                    return version
    return ""
