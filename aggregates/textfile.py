"""Reading the small text files that users write."""

import io
from pathlib import Path

from aggregates.errors import RefusedError


def read_text_file(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)  # A pipe has no size to ask for.
    except OSError as error:
        raise RefusedError(f"the file cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise RefusedError(f"the file is larger than {max_bytes:,} bytes")
    return text_of(data)


def text_of(data: bytes) -> str:
    """A file's text, without a byte-order mark and with `\\n` line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RefusedError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
