"""The `args` of a tool that is no shell: its short inputs, without content, prompts or credentials."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from aggregates.schema import MAX_LIST_LENGTH
from fleet_memory.calls.scrub import CUT, SECRET, is_sentence, scrubbed, visible
from fleet_memory.calls.shell.commands import cleaned_script
from harness_policy.credentials import names_credential

SCRIPT_KEYS = ("command", "cmd")

_LONGEST_VALUE = 200
_MAX_DEPTH = 3
_KEY = re.compile(r"[\w.$@-]{1,64}", re.A)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PROSE = re.compile(
    r"(?:^|[_-])(?:contents?|text|body|prompt|description|message|msg|comment|title|subject|summary|note"
    r"|instruction|question|answer|reason|justification|explanation|thought|todo|edit|patch|diff|input|code"
    r"|script|html|markdown|data|value|chars|string|str|replacement|objective|args|form)s?$|^(?:old|new)$"
    r"|cell_source|new_source"
)
_NAME_OR_TEXT = re.compile(
    r"(?:^|[_-])(?:envs?|environ|environments?|variables|vars|source|function|expression|task|plan)$"
)
"""These are kept if they hold one name, as in `environment=production`."""
_NAME = re.compile(r"[\w./:@-]++")
_ASSIGNMENT = re.compile(r"[A-Z_][A-Z\d_]*+=")
"""An environment variable with its value, under whichever key."""
_ACTED_ON = re.compile(r"(?:^|[_-])(?:url|uri|sql|query|statement|path)$")
"""Too long a value of these is cut, not left out: padding must not hide it from a rule."""


def args_of(arguments: Mapping[str, object]) -> tuple[str, ...]:
    """`key=value`; for a nested input `outer.key=value`, and for a list one entry for each item."""
    found: dict[str, None] = {}
    for entry in _entries(arguments, "", 0):
        found[entry] = None
        if len(found) > MAX_LIST_LENGTH:
            return (*list(found)[: MAX_LIST_LENGTH - 1], CUT)
    return tuple(found)


def _entries(arguments: Mapping[str, object], prefix: str, depth: int) -> Iterator[str]:
    for key, given in arguments.items():
        sort = _sort_of(key)
        if not sort:
            continue
        for value in given[:MAX_LIST_LENGTH] if isinstance(given, list) else (given,):
            if sort == "credential":
                yield f"{prefix}{key}={SECRET}"
            elif isinstance(value, dict) and sort != "name":
                yield from _entries(value, f"{prefix}{key}.", depth + 1) if depth < _MAX_DEPTH else ()
            elif (text := _text(value, sort)) is not None:
                yield f"{prefix}{key}={text}"


@lru_cache(1024)
def _sort_of(key: str) -> str:
    """Empty for an input that is left out."""
    name = _HUMP.sub("_", key[:64]).lower()
    if not _KEY.fullmatch(key) or scrubbed(key) != key or _PROSE.search(name):
        return ""
    if names_credential(key):
        return "credential"
    if _NAME_OR_TEXT.search(name):
        return "name"
    if name in SCRIPT_KEYS:
        return "script"
    return "target" if _ACTED_ON.search(name) else "commit" if name.endswith(("sha", "ref")) else "plain"


def _text(value: object, sort: str) -> str | None:
    if isinstance(value, bool | int | float):
        return str(value).lower()[:_LONGEST_VALUE]
    if not isinstance(value, str) or (sort == "name" and not _NAME.fullmatch(value)):
        return None
    if sort not in ("target", "script") and (
        len(value) > _LONGEST_VALUE or "\n" in value or is_sentence(value) or _ASSIGNMENT.match(value)
    ):
        return None
    text = (
        cleaned_script(value) if sort == "script" else visible(scrubbed(value, keeps_hashes=sort == "commit"))
    )
    head = text.encode()[:750].decode(errors="ignore")
    return text if head == text else f"{head} {CUT}"
