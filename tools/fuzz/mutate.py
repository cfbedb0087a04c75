"""Changes that keep an input's form. Most of libFuzzer's own, to single bytes, end at the first parser."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Any

Mutator = Callable[[Random, bytes, Sequence[bytes]], bytes]
"""Makes an input from an earlier one, which is not blank, and the seeds."""

_TOKEN = re.compile(rb"\w+|\s+|.", re.DOTALL)
_LITERALS = tuple(
    map(
        re.compile,
        (rb'"[^"\n]*"', rb"(?<== )\S+", rb"\b\d+\b", rb"event\.\w+", rb"[<>=!]=|[<>+*/%-]", rb"\b\w+(?=\()"),
    )
)
_NUMBERS = (0, 1, -1, 255, 65536, 10**9, 2**31, 2**53 - 1, 2**63 - 1, 2**63, -(2**63), 2**64, 10**40, 10**400)
_TIMES = (
    "0001-01-01T00:00:00+23:59", "1969-12-31T23:59:59Z", "1970-01-01T00:00:00Z", "1970-01-01T00:00:01Z",
    "2026-02-30T00:00:00Z", "2026-03-02T23:59:60Z", "2026-03-02T00:00:00.123456789012+14:00", "2026-03-02",
    "9998-12-31T00:00:00Z", "9999-12-31T23:59:59-23:59", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z",
)  # fmt: skip
_TEXTS = (
    "", " ", "\0", "a\0b", "\ud800", "\udc80", "\ufeff", "\u2028", "\x85", "\x1b[2J", "\r", "\n",
    "İß", "²", "٣", "😀" * 300, "a" * 5000, "/", "..", "~", "~nobody/x", "/a\0b",
    "/" + "a" * 300, "/a" * 3000, "%", "%00", "%ff",
    "#", "@", ":", "'", '"', "\\", "$p0", "{0}", "{{", "[", "(", "*", "http://[", "file://", "file:///%00",
    "https://h:99999/a", "0s", "999999d", "999999d" * 200, "9" * 5000, *_TIMES,
)  # fmt: skip
_VALUES: tuple[object, ...] = (
    None,
    True,
    [],
    {},
    [None],
    [[]],
    [{}],
    {"": None},
    0.5,
    1e308,
    float("nan"),
    float("inf"),
)
_RAW = (
    b"\xff", b"\xed\xa0\x80", b"\\u0000", b"\\ud800", b"\\U00110000", b"NaN", b"1e999", b"-0", b"0x",
    b"0x" + b"f" * 9000, b"a." * 30_000, b"\r\n",
    *(text.encode(errors="replace") for text in _TEXTS), *(str(number).encode() for number in _NUMBERS),
)  # fmt: skip
_BRACKETS = (b"()", b"[]", b"{}", b"$()", b'{"a":}', b"{a=}", b"!()", b"- ", b"eval  ", b"a. ")


def literals(random: Random, data: bytes, seeds: Sequence[bytes]) -> bytes:
    """Mostly still TOML or CEL, so that the checks behind the parser are reached."""
    pattern = random.choice(_LITERALS)
    if not (places := list(pattern.finditer(data))) or random.random() < 0.25:
        return words(random, data, seeds)
    place = random.choice(places)
    alike = pattern.findall(b" ".join(random.choices(seeds, k=8))) or [place[0]]
    odd = json.dumps(_odd_value(random), ensure_ascii=False).encode(errors="replace")
    spelling = random.choice((odd, *random.choices(alike, k=2), words(random, place[0], seeds)))
    return data[: place.start()] + spelling + data[place.end() :]


def json_lines(random: Random, data: bytes, seeds: Sequence[bytes]) -> bytes:
    """With a few values changed, or lines repeated, swapped or taken from a seed."""
    lines, donors = data.splitlines(), random.choice(seeds).splitlines()
    for _ in range(random.choice((1, 2, 4, 8))):
        at, other, roll = random.randrange(len(lines)), random.randrange(len(lines)), random.random()
        if roll < 0.8:
            with suppress(ValueError, RecursionError):
                _change_value(random, record := json.loads(lines[at]), json.loads(random.choice(donors)))
                lines[at] = json.dumps(record).encode()
        elif roll < 0.87:
            lines[at] = words(random, lines[at], donors)
        elif roll < 0.93:
            lines[at] = random.choice(donors)
        else:
            lines[at], lines[other] = lines[other], random.choice((lines[at], lines[other]))
    return b"\n".join(lines) + b"\n"


def words(random: Random, data: bytes, donors: Sequence[bytes]) -> bytes:
    """With a few words dropped, repeated, nested, or taken from a donor."""
    tokens = _TOKEN.findall(data)
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        start = random.randint(0, len(tokens))
        span = slice(start, start + random.choice((0, 1, 1, 1, 2, 5)))
        old, times = b"".join(tokens[span]), random.choice((2, 2, 2, 3, 3, 30, 30, 300, 3000))
        donor = _TOKEN.findall(random.choice(donors))
        given = b"".join(donor[random.randint(0, len(donor)) :][: random.choice((1, 1, 3, 8, 50))])
        pair = random.choice(_BRACKETS)
        nested = pair[:-1] * times + old + pair[-1:] * times
        tokens[span] = [
            random.choice((b"", given, given, given, random.choice(_RAW), old[:200] * times, nested))
        ]
    return b"".join(tokens)


def _odd_value(random: Random) -> Any:
    return json.loads(json.dumps(random.choice(random.choice((_TEXTS, _TEXTS, _NUMBERS, _VALUES)))))


def _change_value(random: Random, record: Any, donor: Any) -> None:
    if not (places := list(_places(record))):
        return
    holder, key = random.choice(places)
    old, roll = holder[key], random.random()
    if roll < 0.1:
        del holder[key]
    elif roll < 0.25:
        source, name = random.choice(list(_places(donor)) or places)
        holder[name if isinstance(holder, dict) and isinstance(name, str) else key] = json.loads(
            json.dumps(source[name])
        )
    elif roll < 0.7 and isinstance(old, str):
        holder[key] = _changed_text(random, old)
    elif roll < 0.7 and isinstance(old, int):
        holder[key] = random.choice(_NUMBERS)
    else:
        holder[key] = _odd_value(random)


def _changed_text(random: Random, text: str) -> str:
    if re.match(r"\d{4}-\d\d-", text):
        return random.choice(_TIMES)
    data = text.encode(errors="replace")
    reworded = words(random, data, [data]).decode(errors="surrogateescape")
    return random.choice((reworded, reworded, text + random.choice(_TEXTS), random.choice(_TEXTS)))


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in `value` with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
