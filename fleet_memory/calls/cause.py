"""Telling whether two runs failed in the same way."""

import gzip
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from fleet_memory.calls.call import digest_of
from harness_policy.zstd import GrowingZstdFile, ZstdError

_TAIL_BYTES = 64 * 1024
_HELD = 75
_DAEMON_LINE = re.compile(r"\[harness\] |\d{4}/\d\d/\d\d \d\d:\d\d:\d\d (?:DEBU|INFO|WARN|ERRO|FATA)[A-Z]* ")
_REFUSAL = re.compile(r'held: .+ is held by the rule |to let it start again: harness-policy |"held": ?true')
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_DAY_OR_MONTH = "Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_VARYING = re.compile(
    rf"""\b(?:{_DAY_OR_MONTH})\b(?=,?\ +(?:\d|{_DAY_OR_MONTH}))
       | \b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b
       | \b0x[0-9a-fA-F]+ | \b(?=[a-f]{{0,63}}\d)[0-9a-f]{{7,64}}\b
       | \d+(?:(?:[nuµm]?s|[mhd]|\ ?[AaPp][Mm]|Z)(?![A-Za-z])|T(?=\d))?""",
    re.VERBOSE,
)
_SEVERAL = re.compile(r"#(?:[-+:.,/ ]{0,2}#)+")


def cause_digest(last_line: str) -> str:
    """The same for lines that differ only in numbers, times and colours. Empty for a blank line.

    Of several lines, the last that shows any text counts.
    """
    lines = _ESCAPE.sub("", last_line[-_TAIL_BYTES:]).strip().splitlines()
    if not lines:
        return ""
    return digest_of(_SEVERAL.sub("#", _VARYING.sub("#", " ".join(lines[-1].split()))))


DAEMON_CAUSES = [
    cause_digest(f"2026/03/02 09:15:29 INFO run finished run_id=2 outcome=failed exit_code={code}")
    for code in (1, -1)
]
"""A store of format 1 has these in place of its runs' own causes."""


class Failure(NamedTuple):
    """Why a run failed, as a digest that like failures share."""

    digest: str
    was_refused: bool = False
    """A hold kept the run from starting, which Harness records as a failure."""


class _Result(msgspec.Struct):
    type: str
    subtype: str = ""
    result: str = ""


def failure_in_log(path: str, exit_code: int) -> Failure:
    """Why a run of Harness failed, by the last line that it wrote itself."""
    tail = _ESCAPE.sub("", _tail(path)).splitlines()
    own = [number for number, line in enumerate(tail) if line.strip() and not _DAEMON_LINE.match(line)]
    last = own[-1] if own else 0
    said = _result_in(f"{path.removesuffix('.log')}.stream.jsonl") or (tail[last] if own else "")
    # A `pre_run` hook's exit code is not recorded, so there the gate's words must end the log.
    refusal = any(map(_REFUSAL.search, tail if exit_code == _HELD else tail[last:]))
    if refusal or (exit_code == _HELD and not said):
        return Failure("", was_refused=True)
    return Failure(cause_digest(said))


def _result_in(stream: str) -> str:
    """A Claude Code one-shot's output is not in the log."""
    for line in reversed(_tail(stream).split("\n")):
        with suppress(msgspec.DecodeError, RecursionError):
            if (record := msgspec.json.decode(line, type=_Result)).type == "result":
                return " ".join([record.subtype, *record.result.strip().splitlines()[-1:]])
    return ""


def _tail(path: str) -> str:
    """Empty if the file is gone, or is no plain file. Harness compresses those of a closed run."""
    for suffix, unpack in (("", None), (".zst", GrowingZstdFile), (".gz", gzip.open)):
        file = Path(path + suffix)
        with suppress(OSError, EOFError, zlib.error, ZstdError):
            if not (file.is_absolute() and file.is_file()) or file.resolve().name.endswith(
                (".duckdb", ".wal")
            ):
                continue  # Opening the store's file a second time would release this process's lock on it.
            with unpack(file, "rb") if unpack else file.open("rb") as stream:
                if not unpack:
                    stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                tail = b""
                while chunk := stream.read(_TAIL_BYTES):
                    tail = (tail + chunk)[-_TAIL_BYTES:]
                return tail.decode(errors="replace")
    return ""
