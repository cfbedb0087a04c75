"""Reading the small text files that users write."""

from pathlib import Path

from aggregates.errors import RefusedError


def read_text_file(path: Path, max_bytes: int) -> str:
    """The text of `path`, without a byte-order mark and with `\\n` line ends."""
    try:
        if path.stat().st_size > max_bytes:
            raise RefusedError(f"the file is larger than {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RefusedError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise RefusedError(f"the file cannot be read: {error.strerror}") from None
