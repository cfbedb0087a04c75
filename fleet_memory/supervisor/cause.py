"""Telling whether two runs failed in the same way."""

import os
import re
from pathlib import Path

from fleet_memory.calls.call import digest_of

_TAIL_BYTES = 64 * 1024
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


def cause_in_log(path: str) -> str:
    """The digest of a log's last line. Empty if the log is gone, or is no plain file."""
    log = Path(path)
    try:
        if not (log.is_absolute() and log.is_file()) or log.resolve().name.endswith((".duckdb", ".wal")):
            return ""  # Opening the store's file a second time would release this process's lock on it.
        with log.open("rb") as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return cause_digest(stream.read(_TAIL_BYTES).decode(errors="replace"))
    except OSError:
        return ""
