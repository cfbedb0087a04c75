"""Telling a damaged write-ahead log from one whose last write was cut short.

DuckDB checks each entry's content, but takes a bad header or length for the log's end, and drops the rest.
"""

import re
from pathlib import Path

_NUMBER = rb"[\x80-\xff]*[\0-\x7f]"
_HEADER = re.compile(rb"d\0be\0\x02(?:f\0\x10(?:%b){16})?(?:g\0%b)?\xff\xff" % (_NUMBER, _NUMBER))
_COMMIT = bytes.fromhex("e7fe7d722fed3d5e 640064ffff")
"""The checksum and content of the entry that ends each commit. It is not UTF-8, so no stored text has it."""


def hidden_damage(log: Path) -> int | None:
    """The offset at which DuckDB would stop reading, if a commit lies beyond it."""
    try:
        content = log.read_bytes()
    except OSError:  # There is none, or DuckDB will say what is wrong.
        return None
    offset = 0
    if header := _HEADER.match(content):
        offset = header.end()
        # An entry is 8 bytes of length, 8 of checksum, and its content.
        while (end := offset + 16 + int.from_bytes(content[offset : offset + 8], "little")) <= len(content):
            offset = end
    return offset if content.find(_COMMIT, offset) >= 0 else None
