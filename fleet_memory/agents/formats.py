"""Telling the agents' and Harness's formats apart, and opening a reader for one."""

from pathlib import Path

import msgspec

from aggregates.schema import KIND_OF_TYPE
from fleet_memory.agents.claude_code.reader import ClaudeCodeReader
from fleet_memory.agents.codex.reader import CodexReader
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.observation import BadLineError, Reader
from fleet_memory.agents.supervisor.readers import LedgerReader, TelemetryReader
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Places
from fleet_memory.settings import SourceSettings
from harness_policy.text import storable

AGENTS = (ClaudeCodeReader.adapter, CodexReader.adapter)


class _Signs(msgspec.Struct, rename="camel"):
    type: str = ""
    at: msgspec.Raw = msgspec.Raw()
    timestamp: str = ""
    payload: msgspec.Raw = msgspec.Raw()
    session_id: str = ""
    leaf_uuid: str = ""
    message_id: str = ""


_SIGNS = LineDecoder(_Signs)


def adapter_of(line: bytes) -> str | None:
    """A reader's `adapter`, or None when this line does not tell. A native event is never claimed."""
    try:
        signs = _SIGNS.decode(line)[0]
        for reader in (LedgerReader, TelemetryReader):
            if reader.claims(line):
                return reader.adapter
    except BadLineError:
        return None
    if not signs.type or signs.type in KIND_OF_TYPE or signs.at:
        return None
    if signs.timestamp and signs.payload:
        return CodexReader.adapter
    if signs.session_id or signs.leaf_uuid or signs.message_id:
        return ClaudeCodeReader.adapter
    return None


class Readers:
    """Opens readers that share what is known about folders and commands."""

    def __init__(self, settings: SourceSettings) -> None:
        self._places = Places(settings)
        self._classifier = Classifier(settings)

    def open(self, adapter: str, path: Path, state: bytes | None) -> Reader:
        """`state` comes from an earlier reader of the same file; without it, reading starts at the top."""
        # A file's name may stand in for its session's, and need not be UTF-8.
        path = Path(storable(str(path)))
        if adapter == ClaudeCodeReader.adapter:
            return ClaudeCodeReader(self._places, self._classifier, path, state)
        if adapter == CodexReader.adapter:
            return CodexReader(self._places, self._classifier, path, state)
        if adapter == LedgerReader.adapter:
            return LedgerReader()
        if adapter == TelemetryReader.adapter:
            return TelemetryReader(self._places, self._classifier)
        raise ValueError(f'no reader for "{adapter}"')
