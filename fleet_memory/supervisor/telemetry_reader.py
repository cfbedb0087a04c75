"""Reading Harness's telemetry events file, which tells of calls without their input or output."""

import re
from typing import Any

import msgspec

from aggregates.schema import ACTIONS, MARKS
from fleet_memory.calls.call import listed
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.files import Touches
from fleet_memory.calls.places import Place, Places
from fleet_memory.supervisor.reading import StatelessReader
from fleet_memory.transcripts.base import clipped
from fleet_memory.transcripts.decoding import LineDecoder, read_time
from fleet_memory.transcripts.observation import BadLineError, Observation

_SCHEMA = "harness.telemetry/v1"
# A command of 96 characters may have been cut short.
_WHOLE_COMMAND = re.compile(r"(.{1,92}) -> \d+ targets, \d+ outside", re.DOTALL)


class _Schema(msgspec.Struct):
    schema: str = ""


_SCHEMAS = LineDecoder(_Schema)
_LINES = LineDecoder(dict[str, Any])


class TelemetryReader(StatelessReader):
    adapter = "harness-telemetry"

    def __init__(self, places: Places, classifier: Classifier) -> None:
        super().__init__()
        self._places, self._classifier = places, classifier

    @staticmethod
    def claims(line: bytes) -> bool:
        return _SCHEMAS.decode(line)[0].schema.startswith("harness.telemetry/")

    def feed(self, line: bytes) -> None:
        for record in _LINES.decode(line):
            texts = {key: clipped(value) for key, value in record.items() if isinstance(value, str)}
            if texts.get("schema") != _SCHEMA:
                raise BadLineError(f'the line\'s "schema" is not {_SCHEMA}')
            kind, mark = texts.get("agent.item.kind", ""), texts.get("agent.mark.type", "")
            if kind != "tool" and not (kind == "mark" and mark in MARKS):
                self._skip(f"{kind} {mark}".strip())
                continue
            cwd = record["agent.session.cwd"] if "agent.session.cwd" in texts else ""
            place = self._places.locate(cwd)
            seen = _observation(texts, place)
            if kind == "tool":
                self._describe_call(seen, record, texts, place)
            else:
                seen.mark = mark
            self._harvest.observations.append(seen)

    def _describe_call(
        self, seen: Observation, record: dict[str, Any], texts: dict[str, str], place: Place
    ) -> None:
        action, targets = texts.get("agent.tool.action", ""), record.get("agent.targets")
        seen.tool, seen.action = texts.get("agent.tool.name", ""), action if action in ACTIONS else "other"
        if record.get("agent.tool.is_error") is True:
            seen.result = "failed"
        elif action == "verify":
            # With no output to read, only a command that passes on its runner's status shows a pass.
            command = _WHOLE_COMMAND.fullmatch(texts.get("body", ""))
            passed = command and self._classifier.shell(command[1], place, "").zero_passes
            seen.result = "ok" if passed else "unknown"
        else:
            seen.result = "ok"
        if action in ("read", "edit", "verify") and isinstance(targets, list):
            touches = Touches(place)
            seen.paths = listed(
                path
                for each in targets
                if isinstance(each, str)
                for path in (
                    touches.edit(each, place.cwd, "") if action == "edit" else touches.read(each, place.cwd)
                )
            )
            seen.flags = tuple(touches.flags & {"code-edit"})


def _observation(texts: dict[str, str], place: Place) -> Observation:
    for key in ("harness.name", "agent.session.id", "agent.item.id"):
        if not texts.get(key):
            raise BadLineError(f'a telemetry line needs "{key}"')
    if not (at := read_time(texts.get("time", ""))):
        raise BadLineError('a telemetry line needs a time under "time"')
    session = texts["agent.session.id"]
    return Observation(
        id=f"telemetry:{session[:100]}:{texts['agent.item.id'][:100]}",
        type=texts["agent.item.kind"],
        at_us=at,
        adapter=texts.get("agent.adapter", ""),
        session=session,
        project=texts["harness.name"],
        repo=place.repo,
    )
