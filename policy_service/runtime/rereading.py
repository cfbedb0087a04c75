"""Reading again the transcripts that nobody follows, after an upgrade or a change of `[sources]`."""

import os
import threading
from pathlib import Path

from fleet_memory.ingest.discover import ALL_TIME, Source
from fleet_memory.ingest.editions import apply_source_settings, outdated_sources
from fleet_memory.ingest.importer import Importer
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.settings import SourceSettings
from policy_service.runtime.service import Service

_STEP_BYTES = 8 * 2**20
_STEP_FILES = 200
"""What one step reads is derived in one write transaction, so these bound how long live events wait."""


class Rereader:
    """Reads the outdated transcripts of earlier ingests and hooks as history, a few at each step."""

    def __init__(self, service: Service) -> None:
        self.more = threading.Event()
        """Set when a step has left work for the next."""
        self._service = service
        self._settings: SourceSettings | None = None
        self._waiting: list[Source] = []

    def step(self) -> None:
        service, config = self._service, self._service.config
        settings = config.source_settings
        if settings != self._settings:
            with service.writing() as db:
                apply_source_settings(db, settings, IngestTally())
                outdated = outdated_sources(db, [], IngestTally())
            followed = {Path(os.path.realpath(path)) for path in config.sources.follow}
            self._waiting = [
                each for each in outdated if followed.isdisjoint([Path(each.path), *Path(each.path).parents])
            ]
            self._settings = settings
        size = count = 0
        while count < min(len(self._waiting), _STEP_FILES) and size < _STEP_BYTES:
            size, count = size + self._waiting[count].size, count + 1
        if not count:
            return
        with service.writing() as db:
            Importer(db, settings, service.clock(), IngestTally(), lambda _: None, _history_until).read(
                self._waiting[:count]
            )
        del self._waiting[:count]
        service.tick_and_derive()
        self.more.set()


def _history_until(_: Source, from_top: bool) -> int:
    """A hook may have read the file meanwhile, and what follows that is as live as for the hook."""
    return ALL_TIME if from_top else 0
