"""Reading a test file into cases. What an event's fields may hold is left to ingest's own checks."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictBool, StrictInt, ValidationError, field_validator

from aggregates.schema import FIELDS, KIND_OF_TYPE, SHOWN_AS, Kind, fields_of_type
from backtest.testing.files import MAX_TEST_BYTES
from fleet_memory.calls.call import is_flagged
from harness_policy.errors import did_you_mean
from harness_policy.models import Duration, Model, findings
from harness_policy.text import clipped
from harness_policy.times import DAY, MINUTE, to_micros
from harness_policy.toml import TomlError, line_and_column, parse_toml
from policy_engine.cel.errors import ONE_OF
from policy_engine.rules.load import Problem
from policy_engine.rules.source import RuleText

KeyPath = tuple[str | int, ...]

_TOKEN = re.compile(
    r"""\#[^\n]* | "{3}(?:\\.|[^\\])*?"{3,5} | '{3}.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
        | [\[\]{}=,.\n] | [^\s\[\]{}=,.\#"']+""",
    re.VERBOSE | re.DOTALL,
)
_Tokens = Iterator[re.Match[str]]


class Positions:
    """Finds where each key and value is in a test file's text."""

    def __init__(self, text: str) -> None:
        """`text` must be valid TOML."""
        self._offsets: dict[KeyPath, int] = {(): 0}
        self._lengths: Counter[KeyPath] = Counter()
        tokens = (token for token in _TOKEN.finditer(text) if not token[0].startswith("#"))
        table: KeyPath = ()
        for token in tokens:
            if token[0] == "[":
                table = self._header(tokens)
            elif token[0] not in ("\n", "]"):
                self._pair(table, token, tokens)

    def offset(self, path: KeyPath) -> int:
        """Of `path`, or of as much of it as is written."""
        while path not in self._offsets:
            path = path[:-1]
        return self._offsets[path]

    def _header(self, tokens: _Tokens) -> KeyPath:
        token = next(tokens)
        is_array = token[0] == "["
        path = self._key((), next(tokens) if is_array else token, tokens)
        if is_array:
            self._lengths[path] += 1
            path = (*path, self._lengths[path] - 1)
            self._offsets[path] = token.start() - 1
        return path

    def _key(self, path: KeyPath, token: re.Match[str], tokens: _Tokens) -> KeyPath:
        while token[0] not in ("=", "]"):
            if token[0] != ".":
                if path in self._lengths:
                    path = (*path, self._lengths[path] - 1)
                name = tomllib.loads(f"k = {token[0]}")["k"] if token[0][0] in "\"'" else token[0]
                path = (*path, name)
                self._offsets.setdefault(path, token.start())
            token = next(tokens)
        return path

    def _pair(self, table: KeyPath, token: re.Match[str], tokens: _Tokens) -> str:
        path = self._key(table, token, tokens)
        return self._value(path, next(tokens), tokens)

    def _value(self, path: KeyPath, token: re.Match[str], tokens: _Tokens) -> str:
        """Read a value, and return the token that ends it."""
        self._offsets.setdefault(path, token.start())
        if closer := {"[": "]", "{": "}"}.get(token[0]):
            index = 0
            while (inner := next(tokens))[0] != closer:
                if inner[0] in (",", "\n"):
                    continue
                if closer == "}":
                    end = self._pair(path, inner, tokens)
                else:
                    end = self._value((*path, index), inner, tokens)
                if end == closer:
                    break
                index += 1
        return next((each[0] for each in tokens if each[0] in (",", "\n", "]", "}")), "\n")


DEFAULT_START = datetime(2026, 1, 5, 12, tzinfo=UTC)
MAX_CASES = 500
MAX_EVENTS = 20_000
MAX_LENGTH = 30 * DAY
MAX_PROBLEMS = 10

_SAME_THING = {"result": "is_error", "is_error": "result", "path": "paths", "paths": "path"}


class CaseEntry(Model):
    """One item of `events`. Its other keys are the event's fields."""

    model_config = ConfigDict(extra="allow")

    at: Duration
    fires: StrictBool = False
    repeat: Annotated[StrictInt, Field(ge=1, le=MAX_EVENTS)] = 1
    every: Duration = 0

    @property
    def own_fields(self) -> dict[str, Any]:
        return {} if self.model_extra is None else self.model_extra

    @property
    def last(self) -> int:
        return self.at + (self.repeat - 1) * self.every

    def times(self) -> list[int]:
        return [self.at + step * self.every for step in range(self.repeat)]


class Case(Model):
    """One test case: a timeline of events."""

    name: str
    start: datetime = DEFAULT_START
    defaults: dict[str, Any] = {}
    events: list[CaseEntry]

    @field_validator("start", mode="before")
    @classmethod
    def _is_a_moment(cls, start: object) -> datetime:
        with suppress(ValueError):
            start = datetime.fromisoformat(start.upper()) if isinstance(start, str) else start
        if not isinstance(start, datetime) or start.tzinfo is None or not 1970 < start.year < 3000:
            raise ValueError("write a time after 1970 with its offset, such as 2026-03-07T22:00:00Z")
        return start

    @property
    def length(self) -> int:
        return max(entry.last for entry in self.events)

    def fields_of(self, entry: CaseEntry) -> dict[str, Any]:
        """The entry's own fields, over those defaults that its type has."""
        own = entry.own_fields
        event_type = str(own.get("type", self.defaults.get("type")))
        known = fields_of_type(event_type) if event_type in KIND_OF_TYPE else FIELDS
        inherited = {
            key: value
            for key, value in self.defaults.items()
            if key in known and _SAME_THING.get(key) not in own
        }
        return inherited | own

    def is_tick(self, entry: CaseEntry) -> bool:
        return bool(entry.own_fields.get("type", self.defaults.get("type")) == "tick")


class _File(Model):
    case: list[Case] = []


@dataclass
class Suite:
    """A test file. Its cases can be run only if it has no problems."""

    text: str
    cases: list[Case]
    problems: list[Problem]

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self.text)

    def line(self, *path: str | int) -> int:
        return line_and_column(self.text, self._positions.offset(path))[0]

    def complain(self, path: KeyPath, message: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            problem = Problem.at("schema", clipped(message, 500), self.text, self._positions.offset(path))
            if problem not in self.problems:
                self.problems.append(problem)

    def warnings(self) -> list[Problem]:
        """Values that no source gives. A case with such a typo can pass for the wrong reason."""
        found = (
            Problem.at("lint", said, self.text, self._positions.offset(("case", number, *path)))
            for number, case in enumerate(self.cases)
            for path, said in _unknown_values(case)
        )
        return list(islice(found, MAX_PROBLEMS))


def read_suite(origin: RuleText, kind: Kind) -> Suite:
    """The tests of a rule on `kind`. Never raises."""
    suite = Suite(origin.text, [], [])
    if origin.fault or len(origin.text.encode()) > MAX_TEST_BYTES:
        said = origin.fault or f"the file is larger than {MAX_TEST_BYTES:,} bytes"
        return Suite("", [], [Problem(reason="schema", message=said)])
    try:
        # Events are JSON, which has no dates or times: those become text.
        suite.cases = _File.model_validate(json.loads(json.dumps(parse_toml(origin.text), default=str))).case
    except RecursionError:
        suite.problems.append(Problem(reason="schema", message="the file is nested too deeply"))
    except TomlError as error:
        suite.problems.append(Problem.at("schema", str(error), origin.text, error.offset))
    except ValidationError as error:
        for (keys, said), fault in zip(findings(error, _File), error.errors(), strict=True):
            suite.complain(fault["loc"], _reworded(keys, said, fault))
    else:
        for case in suite.cases:
            _type_as_stored(case, kind)
        for path, said in _file_faults(suite.cases, kind):
            suite.complain(path, said)
    return suite


def _type_as_stored(case: Case, kind: Kind) -> None:
    """For a rule on calls or turn ends, give each entry the type that the journal would give that event.

    One without a type is what the rule is on.
    """
    if kind not in SHOWN_AS:
        return
    usual = case.defaults.pop("type", kind)
    for entry in case.events:
        fields = entry.own_fields
        written = fields.setdefault("type", usual)
        if written == "turn_end":
            fields.update(type="mark", mark=fields.get("mark", "turn-end"))
        elif written in ("call", "attempt"):
            flags = case.fields_of(entry).get("flags")
            fields["type"] = "attempt" if isinstance(flags, list) and is_flagged(tuple(flags)) else "call"


def _reworded(keys: list[str], said: str, fault: Mapping[str, Any]) -> str:
    if fault["loc"] == ("case",):
        return "start each case with [[case]], in double brackets"
    if fault["type"] == "extra_forbidden" and (keys[-1] in FIELDS or keys[-1] in CaseEntry.model_fields):
        return f'"{keys[-1]}" belongs in an entry of "events"'
    return said.replace(f'"{".".join(keys)}"', f'"{keys[-1]}"').replace("under [case]", "under [[case]]")


def _file_faults(cases: list[Case], kind: Kind) -> Iterator[tuple[KeyPath, str]]:
    if not cases:
        yield (), "the file has no case; add a [[case]] with a name and events"
    elif len(cases) > MAX_CASES:
        yield ("case", MAX_CASES), f"a file holds at most {MAX_CASES} cases"
    elif sum(entry.repeat for case in cases for entry in case.events) > MAX_EVENTS:
        yield (), f"a file holds at most {MAX_EVENTS:,} events, repeats included"
    else:
        for number, case in enumerate(cases):
            yield from ((("case", number, *path), said) for path, said in _case_faults(case, kind))


def _case_faults(case: Case, kind: Kind) -> Iterator[tuple[KeyPath, str]]:
    if not case.events:
        yield ("events",), 'the case has no events; add one such as { at = "0s", type = "tool" }'
        return
    types = {str(case.fields_of(entry).get("type")) for entry in case.events}
    for key in case.defaults:
        if key in CaseEntry.model_fields:
            yield ("defaults", key), f'"{key}" cannot have a default; give it in each event'
        elif said := _unknown(key, types):
            yield ("defaults", key), said
    ids: set[str] = set()
    for number, entry in enumerate(case.events):
        for key, said in _entry_faults(case, entry, kind, ids):
            yield ("events", number, key), said


def _entry_faults(case: Case, entry: CaseEntry, kind: Kind, ids: set[str]) -> Iterator[tuple[str, str]]:
    fields = case.fields_of(entry)
    for key in entry.own_fields:
        if said := _unknown(key, {str(fields.get("type"))}):
            yield key, said
    if entry.last > MAX_LENGTH:
        yield "at", f"a case lasts at most {MAX_LENGTH // DAY} days"
    if entry.every and entry.repeat == 1:
        yield "every", '"every" spaces out repeats; add "repeat", or remove it'
    if given := str(fields.get("id", "")):
        if given in ids or entry.repeat > 1:
            yield "id", 'two events of this case have the same "id"; change it, or leave it out'
        ids.add(given)
    if case.is_tick(entry):
        if kind != "tick":
            yield "type", f"the rule is on {kind}, so no tick can fire it; remove this entry"
        elif (to_micros(case.start) + entry.at) % MINUTE or entry.every % MINUTE:
            yield "at", 'ticks come at whole minutes; write a time such as "31m"'


def _unknown(key: str, types: set[str]) -> str:
    """What is wrong with `key` for events of these types, if anything. Ingest names a wrong type."""
    if key not in FIELDS:
        hint = did_you_mean(key, [*CaseEntry.model_fields, *FIELDS])
        return f'unknown key "{key}"{hint or "; give the fields of an event, and at, fires, repeat or every"}'
    if types <= KIND_OF_TYPE.keys() and not any(key in fields_of_type(each) for each in types):
        owners = ", ".join(each for each in KIND_OF_TYPE if key in fields_of_type(each))
        return f'an event of type {" or ".join(sorted(types))} has no "{key}"; it is a field of {owners}'
    return ""


def _unknown_values(case: Case) -> Iterator[tuple[KeyPath, str]]:
    tables: dict[KeyPath, dict[str, Any]] = {("defaults",): case.defaults}
    tables |= {("events", number): entry.own_fields for number, entry in enumerate(case.events)}
    for path, fields in tables.items():
        for key, given in fields.items():
            known = FIELDS[key].values
            for value in given if isinstance(given, list) else [given]:
                if known and value and value not in known:
                    hint = did_you_mean(str(value), known) or ONE_OF.format(", ".join(known))
                    yield (*path, key), f'"{clipped(str(value), 80)}" is not a known value of {key}{hint}'
