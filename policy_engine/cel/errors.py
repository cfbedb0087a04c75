"""Why an expression does not load. The wording of every error and warning is here."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal, Protocol

from harness_policy.text import printable

Reason = Literal["compile", "cost_estimate"]


class CelError(Exception):
    """An expression does not load. `start` and `end` are character offsets in it."""

    def __init__(self, reason: Reason, message: str, start: int, end: int) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.start = start
        self.end = end


@dataclass(frozen=True)
class CelWarning:
    """A warning: the expression loads, but part of it can hardly be what was meant."""

    message: str
    start: int
    end: int


class Located(Protocol):
    """Anything with a start and an end in the expression's text."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


class _Wording(Enum):
    def _text(self, details: dict[str, object]) -> str:
        shown = {name: str(detail) for name, detail in details.items()}
        short = {name: text if len(text) <= 400 else text[:60] + "…" for name, text in shown.items()}
        return printable(self.value.format(**short))


class Fault(_Wording):
    """The message of each error that keeps an expression from loading."""

    TOO_LONG = "expected at most {limit} characters, found {found}; split the rule in two"
    TOO_DEEP = "the expression is nested more than {limit} levels deep; flatten it or split the rule"
    TOO_INTRICATE = "too many macros and operations that can fail are nested in one another; flatten them"
    BAD_CHARACTER = "expected a name, a value or an operator, found `{found}`{hint}"
    OPEN_STRING = "expected a closing {quote} for this string, found the end of the line"
    BAD_ESCAPE = 'expected an escape such as \\n, found `{found}`; in a pattern write \\\\ or use r"…"'
    OPEN_BRACKET = "this `{found}` is never closed"
    UNEXPECTED = "expected {expected}, found `{found}`{hint}"
    EARLY_END = "expected {expected}, found the end of the expression"
    NO_MESSAGES = "expected an operator before `{{`; rules have no message types to construct"
    NUMBER_RANGE = "this number does not fit in a 64-bit {type}"

    NOT_BOOL = "expected a condition (a bool), found {found}{hint}"
    UNKNOWN_NAME = 'unknown name "{found}"; expected `event`, `now` or a macro\'s variable{hint}'
    BARE_EVENT = "expected a field after `event`, such as `event.type`"
    UNKNOWN_FIELD = 'a {kind} has no field "{found}"{hint}'
    NO_CLOCK = 'an event has no field "{found}"; use `now`, the time at which the journal holds the event'
    NO_FIELDS = 'expected `event` or a map with string keys before ".{name}", found {found}{hint}'
    UNKNOWN_FUNCTION = 'unknown function "{found}"{hint}'
    NO_OVERLOAD = "expected {expected}, found {found}{hint}"
    MIXED_TYPES = "expected {expected} like the {others}, found {found}"
    MAP_KEY = "expected a string, int, uint or bool as a map's key, found {found}"
    REPEATED_KEY = "the key {found} is given twice"
    ALWAYS_EMPTY = "expected a list or map with entries, found one that is always empty"
    HAS_SHAPE = "expected a field, as in has(event.path)"
    MACRO_SHAPE = "expected a variable and an expression, as in event.paths.{macro}(p, …)"
    MACRO_RANGE = 'expected a list or a map before ".{macro}", found {found}'
    MAP_ORDER = 'expected a list before ".{macro}", found a map, whose order CEL leaves open'
    DYNAMIC = "{found}() is not supported: every type in a rule is known when it loads"
    DOUBLE_TEXT = "string(double) is not supported: CEL implementations print doubles differently"
    NOT_LITERAL = "expected a string literal as the {what}, found a computed value"
    BAD_DURATION = 'expected a duration such as "90s", "1h30m" or "7d", found "{found}"'
    DURATION_RANGE = 'expected a duration of at most 292 years, found "{found}"'
    BAD_TIMESTAMP = 'expected a time such as "2026-10-01T03:00:00Z", found "{found}"'
    TOO_FINE = 'expected whole microseconds, which is what the journal keeps, found "{found}"'
    BAD_ZONE = 'expected a time zone such as "Europe/Berlin", "UTC" or "+05:30", found "{found}"{hint}'
    BAD_PATTERN = "expected a regular expression in RE2 syntax, found a faulty one: {cause}"
    COMMAND_QUOTE = "expected a command as a shell would read it, found a quote that is never closed"
    COMMAND_LENGTH = "expected a command of at most {words} words and {characters} characters; name fewer"
    COMMAND_PROGRAM = 'expected a program first, as in invokes("git push -f"), found "{found}"'
    COMMAND_OPERATOR = "expected one simple command, found `{found}`; join two invokes() with && or ||"
    NO_COMMANDS = 'a {kind} has no commands; invokes() needs on = "call" or on = "run_event"'

    AGGREGATE_SHAPE = "expected {expected}, found {found}"
    AGGREGATE_PLACE = "an aggregate cannot stand inside a {place}; move it out"
    TOO_MANY_AGGREGATES = "expected at most {limit} aggregate calls, found more; split the rule in two"
    AGGREGATE_FIELD = "expected the quoted name of {expected}, found {found}{hint}"
    SELECTOR_SHAPE = 'expected a selector, which is a map literal such as {{"run": event.run}}'
    SELECTOR_KEY_SHAPE = 'expected a quoted field name as a selector\'s key, such as "run"'
    SELECTOR_KEY = 'expected a string or bool field of a {kind} as a selector\'s key, found "{found}"{hint}'
    SELECTOR_VALUE = 'expected {expected} for "{key}", found {found}{hint}'
    SELECTOR_KIND = (
        'expected "run_event", "call", "graph_event" or "fact_event" as the kind, found {found}{hint}'
    )
    CALL_TYPE = 'the kind "call" already selects the start of every call, so leave out "type"'
    TICK_SELECTOR = 'ticks cannot be counted, so name the kind to look at, as in {{"kind": "run_event"}}'
    BARE_WINDOW = 'expected a duration as the window, found a string; write duration("{found}")'
    COMPUTED_WINDOW = 'expected a literal window such as duration("6h"), found {found}'
    WINDOW_RANGE = "expected a window from 1m to 7d, found {found}"

    COST = "expected a cost of at most {limit}, found {found}; a macro costs its body times its list's length"
    VALUE_SIZE = "this value could grow to {found} bytes, and the limit is {limit}"

    def at(self, span: Located, /, **details: object) -> CelError:
        reason: Reason = "cost_estimate" if self in (Fault.COST, Fault.VALUE_SIZE) else "compile"
        return CelError(reason, self._text({"hint": "", **details}), span.start, span.end)


class Doubt(_Wording):
    """The message of each warning about an expression that loads."""

    UNKNOWN_VALUE = '"{found}" is not a known value of {field}{hint}'
    NEVER_SET = 'an event of type {types} never sets "{field}", so it is always {empty}'
    CLOSED_COST = 'a "closed" event has only the cost that transcripts have not given; leave "type" out'
    CONTRADICTION = "this can never hold together with the earlier condition on {field}"
    ABSOLUTE_PATH = 'paths are relative to the repository\'s root, so none starts like "{found}"'
    GLOB = '"{found}" is compared letter for letter; for a pattern use matches(), startsWith() or endsWith()'
    COUNTED_TWICE = 'a flagged call counts twice, as its attempt and as its tool event; add "type": "tool"'
    CALLS_UNEVENLY = (
        'this counts a flagged call twice, and any other only once it has ended; add "kind": "call" to count '
        'starts, or "type": "tool" to count ends'
    )
    ONLY_FLAGGED = (
        'only a flagged call has an attempt; to count every call, write "kind": "call" in its place'
    )
    UNFLAGGED_ATTEMPT = 'only a flagged call has an attempt, and this tests no such flag; use on = "call"'
    ALWAYS_SHOWN = 'in a rule on {kind}, event.{field} is always "{value}"; remove this condition'
    STOPS_LATE = 'this stops the run only after the call has run; to refuse the call, use on = "call"'
    QUOTED_FIELD = '"{found}" in quotes is that text itself; for the field, remove the quotes'
    TOOL_CASE = 'tool names are compared letter for letter, and Claude Code spells "{found}" as "{spelling}"'
    WRAPPER = 'commands are stored without "{found}"; name the program that it runs, or test event.programs'
    ARGUMENTS = 'programs holds names such as "git push" and no arguments, so never "{found}"; see invokes()'

    def at(self, span: Located, /, **details: object) -> CelWarning:
        return CelWarning(self._text(details), span.start, span.end)


SPELLINGS = {
    "=": "==", "===": "==", "!==": "!=", "<>": "!=", "=>": ">=", "=<": "<=", "&": "&&", "|": "||",
    "and": "&&", "or": "||", "not": "!", "True": "true", "False": "false", "#": "//", "=~": ".matches(…)",
    "“": '"', "”": '"', "\u2018": "'", "\u2019": "'", "AND": "&&", "OR": "||", "NOT": "!", "IN": "in",
    "len": "size", "length": "size", "any": "exists", "some": "exists", "every": "all", "str": "string",
    "includes": "contains",
}  # fmt: skip
"""How CEL writes what other languages write otherwise."""

WRITE = "; write `{}`"
QUOTE = '; a string needs quotes: "{}"'
ONE_OF = "; expected one of {}"
OTHER_KIND = "; that is a field of a {}"
OTHER_TYPE = " for a {}; it needs the kind {}"
NO_RESULT_YET = '; it has not run yet, so count earlier results, as with {"type": "tool", "result": "failed"}'
NOT_IN = "; write `!(x in list)`"
USE_IN = "; to test a list, write `x in list`"
COMPARE = "; compare it with something, as in `{}`"
CONVERT = "; convert one side with int(), uint() or double()"
NO_NULL = '; no field is null: one that is not set reads as "", 0, false or []'
USE_DURATION = '; write a length of time as duration("1h") and a time as timestamp("2026-10-01T00:00:00Z")'
ONE_VALUE = "; a selector takes one value, so add up one count for each"
