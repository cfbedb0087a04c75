"""Reading what zstd has compressed."""

import sys
from contextlib import suppress

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError, ZstdFile
else:
    from backports.zstd import ZstdError, ZstdFile

__all__ = ["MAGIC", "GrowingZstdFile", "ZstdError"]

MAGIC = b"\x28\xb5\x2f\xfd"


class GrowingZstdFile(ZstdFile):
    """A file that may still be being written: it ends with its last whole block."""

    def read(self, size: int | None = -1) -> bytes:
        data, left = bytearray(), sys.maxsize if size is None or size < 0 else size
        with suppress(EOFError):
            while block := self.read1(min(left - len(data), 2**22)):
                data += block
        return bytes(data)
