"""Telling the agents' and Harness's formats apart, and opening a reader for one."""

from pathlib import Path
from typing import Any

import msgspec

from aggregates.schema import KIND_OF_TYPE
from fleet_memory.agents.base import BaseReader
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.observation import BadLineError, Reader
from fleet_memory.agents.supervisor.readers import LedgerReader, TelemetryReader
from fleet_memory.agents.table import AGENTS
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Places
from fleet_memory.settings import SourceSettings
from harness_policy.text import storable


class _Signs(msgspec.Struct):
    type: str = ""
    at: msgspec.Raw = msgspec.Raw()


_SIGNS = LineDecoder(_Signs)


def adapter_of(line: bytes) -> str | None:
    """A reader's `adapter`, or None when this line does not tell. A native event is never claimed."""
    try:
        signs = _SIGNS.decode(line)[0]
        for reader in (LedgerReader, TelemetryReader):
            if reader.claims(line):
                return reader.adapter
        if signs.type in KIND_OF_TYPE or signs.at:
            return None
        # The last is asked first, so that a new agent may be told from an earlier one that it resembles.
        return next((name for name in reversed(AGENTS) if AGENTS[name].reader().claims(line)), None)
    except BadLineError:
        return None


class Readers:
    """Opens readers that share what is known about folders and commands."""

    def __init__(self, settings: SourceSettings) -> None:
        self._places = Places(settings)
        self._classifier = Classifier(settings)

    def open(self, adapter: str, path: Path, state: bytes | None) -> Reader:
        """`state` comes from an earlier reader of the same file; without it, reading starts at the top."""
        if adapter in AGENTS:
            return self.of_agent(adapter, path, state)
        if adapter == LedgerReader.adapter:
            return LedgerReader()
        if adapter == TelemetryReader.adapter:
            return TelemetryReader(self._places, self._classifier)
        raise ValueError(f'no reader for "{adapter}"')

    def of_agent(self, name: str, path: Path, state: bytes | None) -> BaseReader[Any, Any]:
        # A file's name may stand in for its session's, and need not be UTF-8.
        return AGENTS[name].reader()(self._places, self._classifier, Path(storable(str(path))), state)
