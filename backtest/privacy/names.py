"""Finding the fleet's names in a text that is about to be published."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from aggregates.schema import FIELDS
from harness_policy.store.sql import Database, run
from policy_engine.levels import RULE_NAME

WORD = "[a-z0-9]+"
"""In lower-case text. Python and DuckDB read it alike."""

_ANY_WORD = re.compile(r"[^\W_]+")
_LONGEST_ABBREVIATION = 2


def identifying_names(sort: str, name: str) -> set[str]:
    """`name` and those of its parts that stand for it, without the ones that any fleet could have."""
    if sort == "harness" and (on_its_machine := name.rpartition("@")[0]):
        return {name} | identifying_names(sort, on_its_machine)
    parts = name.split("/")
    if sort not in ("repo", "harness") or len(parts) == 1:
        return {name} if is_distinctive(name) else set()
    # What comes first is a host or an agent, and what lies between is a repo's owner.
    return {name, "/".join(parts[-2:])} | set(filter(is_distinctive, parts[1:]))


def is_distinctive(name: str) -> bool:
    words = _ANY_WORD.findall(name.lower())
    if len(words) == 1 and words[0] in _listed("report-words.txt"):
        return False
    return not all(map(_is_common, words))


def whole_occurrences(name: str, text: str) -> Iterator[int]:
    """Where `name` starts in `text`, other than inside a longer word."""
    for start in occurrences(name, text):
        end = start + len(name)
        if not _joins(text[start - 1 : start], name[0]) and not _joins(name[-1], text[end : end + 1]):
            yield start


def occurrences(name: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(name, start + 1)) >= 0:
        yield start


def replace_spans(text: str, spans: Iterable[tuple[int, int, str]]) -> str:
    """Each span is a start, an end and a label. Where spans overlap, no part of either is left."""
    pieces, done = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > done:
            pieces += [text[done:start], label]
            done = end
    return "".join([*pieces, text[done:]])


def _joins(left: str, right: str) -> bool:
    return all(char.isascii() and char.isalnum() for char in (left, right))


def _is_common(word: str) -> bool:
    stem = word.rstrip("0123456789")
    return (stem.isascii() and len(stem) <= _LONGEST_ABBREVIATION) or stem in _common_words()


@cache
def _common_words() -> frozenset[str]:
    schema = " ".join(f"{name} {' '.join(field.values)}" for name, field in FIELDS.items())
    return _listed("common-words.txt") | frozenset(re.findall(WORD, schema))


@cache
def _listed(file: str) -> frozenset[str]:
    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())


_ESCAPE = re.compile(
    r"\\(?:(?P<octal>[0-3][0-7]{2})|[xX](?P<x>[0-9a-fA-F]{2})|x\{(?P<braced>[0-9a-fA-F]{1,5})\}"
    r"|u(?P<u>[0-9a-fA-F]{4})|U(?P<long>000[0-9a-fA-F]{5})|(?P<fold>[ \t]*\r?\n\s*)|(?P<char>.))"
)
_JOINT = re.compile(r"""["']\s*\+\s*["']|\N{ZERO WIDTH SPACE}""")
_LAYERS = 3
"""TOML, around a CEL string, around a regular expression."""

# A policy repo's own files are paths of the fleet too, as soon as an agent writes a rule.
_POLICY_FILE = f"(^|/)((rules|tests)/{RULE_NAME}\\.toml$|evidence/{RULE_NAME}/(packet-|artifacts/))"

# Paths, runs and sessions can number millions, so only those whose every word is in the text leave SQL.
_CANDIDATES = """
    WITH nodes AS MATERIALIZED (
        SELECT regexp_extract(node, '^([a-z]+):([^:@]*)[:@]?(.*)', ['sort', 'owner', 'own']) AS n
        FROM (SELECT "from" AS node FROM journal UNION SELECT "to" FROM journal
              UNION SELECT subject FROM journal UNION SELECT scope FROM journal)
    ),
    named AS MATERIALIZED (
        SELECT n.sort AS sort, try(url_decode(n.owner)) AS owner, try(url_decode(n.own)) AS own FROM nodes
    ),
    files AS MATERIALIZED (
        SELECT name FROM (
            SELECT path AS name FROM journal UNION SELECT unnest(paths) FROM journal WHERE len(paths) > 1
            UNION SELECT unnest(changed_paths) FROM journal WHERE len(changed_paths) > 0
            UNION SELECT unnest(written_tests) FROM journal WHERE len(written_tests) > 0
            UNION SELECT weakened_test FROM journal UNION SELECT check_folder FROM journal
            UNION SELECT own FROM named WHERE sort = 'file'
        ) WHERE NOT regexp_matches(name, $policy_file)
    ),
    folders AS (SELECT DISTINCT string_split(regexp_extract(name, '(?s)^(.*)/', 1), '/') AS parts FROM files),
    runs AS MATERIALIZED (
        SELECT run AS name FROM journal UNION SELECT unnest(runs) FROM journal WHERE len(runs) > 0
        UNION SELECT owner FROM named WHERE sort = 'run'
    ),
    plain AS MATERIALIZED (
        SELECT name FROM files
        UNION SELECT regexp_extract(name, '[^/]+\\.[^/]+$') FROM files
        UNION SELECT array_to_string(parts[:depth], '/')
            FROM (SELECT parts, unnest(generate_series(2, len(parts))) AS depth FROM folders)
        UNION SELECT branch FROM journal UNION SELECT own FROM named WHERE sort = 'branch'
        UNION SELECT "session" FROM journal UNION SELECT name FROM runs
        UNION SELECT unnest([machine, replace(run, '@' || machine, ''), replace(own, '@' || machine, '')])
            FROM (SELECT DISTINCT machine, run, "session" AS own FROM journal WHERE machine <> '')
    )
    SELECT 'plain', name FROM plain ANTI JOIN (
        SELECT name FROM (SELECT name, unnest(regexp_extract_all(lower(name), $word)) AS word FROM plain)
        WHERE word NOT IN (SELECT unnest($words::JSON::VARCHAR[]))
    ) USING (name)
    UNION SELECT 'repo', repo FROM journal
    UNION SELECT 'repo', owner FROM named WHERE sort IN ('file', 'branch', 'repo')
    UNION SELECT 'harness', harness FROM journal
    UNION SELECT 'harness', unnest(harnesses) FROM journal WHERE len(harnesses) > 0
    UNION SELECT 'harness', owner FROM named WHERE sort = 'harness'
    UNION SELECT 'harness', regexp_extract(name, '(?s)^(.*)#', 1) FROM runs"""


def names_of_fleet_in(db: Database, text: str) -> list[str]:
    """The identifying names of the whole journal that `text` spells, in any case and under any escapes.

    A name that is only part of another one found is left out. Each call reads the journal, so join texts.
    """
    spelt = "\n".join(_readings(text)).lower()
    values = {
        "word": WORD,
        "words": json.dumps(list(set(re.findall(WORD, spelt)))),
        "policy_file": _POLICY_FILE,
    }
    names = {
        each
        for sort, name in run(db, _CANDIDATES, values).fetchall()
        if name
        for each in identifying_names(sort, name)
    }
    spans = sorted(
        (start, -len(name), name) for name in names for start in whole_occurrences(name.lower(), spelt)
    )
    found, done = set(), 0
    for start, _, name in spans:
        if start + len(name) > done:
            found.add(name)
            done = start + len(name)
    return sorted(found)


def _readings(text: str) -> set[str]:
    """`text` as written, and as it reads once each layer of escapes is undone."""
    readings = {text}
    for _ in range(_LAYERS):
        text = _JOINT.sub("", _ESCAPE.sub(_unescaped, text))
        readings |= {text, unquote(html.unescape(text))}
    return readings


def _unescaped(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "fold":
            return ""
        case "char":
            return " " if escape["char"].isalpha() else escape["char"]
        case sort:
            return chr(int(escape[str(sort)], 8 if sort == "octal" else 16))
