"""What the readers of Harness's files share: each line stands alone, so nothing is carried over."""

from fleet_memory.transcripts.base import clipped
from fleet_memory.transcripts.observation import Harvest


class StatelessReader:
    def __init__(self) -> None:
        self._harvest = Harvest()

    def drain(self, now: int) -> Harvest:
        harvest, self._harvest = self._harvest, Harvest()
        return harvest

    def deadline(self) -> int | None:
        return None

    def state(self) -> bytes:
        return b""

    def _skip(self, line_type: str) -> None:
        name = clipped(line_type) or "(no type)"
        self._harvest.skipped[name] = self._harvest.skipped.get(name, 0) + 1
