"""Random well-typed expressions and synthetic events, rich in the values at which implementations differ."""

import json
import re
from datetime import UTC, datetime, timedelta

INTS = [
    0,
    0,
    1,
    1,
    -1,
    2,
    3,
    -7,
    64,
    2**31,
    2**53 + 1,
    2**62,
    2**63 - 1,
    -(2**63),
    253402300799,
    -62135596801,
]
STRINGS = [
    "",
    "a",
    "a",
    "b",
    "ab",
    "A",
    "a\nb",
    "ab\n",
    "a\0b",
    "\0",
    "é",
    "e\u0301",
    "\uffff",
    "😀",
    "%",
    "_",
    "a%",
    "'",
    "\\",
    "$p0",
    "{0}",
    "(",
    "a.",
    "src/a long path, well past twelve bytes.py",
    "1",
    "-1",
    "+5",
    " 7\t",
    "-0",
    "1.5",
    "1e3",
    ".5",
    "5.",
    "1_0",
    "1e999",
    "1e-999",
    "NaN",
    "-inf",
    "true",
    "T",
    "0",
    "9223372036854775808",
    "\u212a",
]
INPUT_STRINGS = [text for text in STRINGS if "\0" not in text]  # the oracle cuts an input short at a NUL
PATTERNS = [
    "",
    "a",
    "^a",
    "b$",
    "^ab$",
    "a.b",
    "^a.*b$",
    ".*",
    "^.$",
    "^.*$",
    "(?i)a",
    "(?i)k",
    "(?s)a.b",
    "(?m)^b",
    "(?m)a$",
    "a|b",
    "[a-c]+",
    r"\d",
    r"\.py$",
    r"\pL",
    "%",
    "^_",
    "a%",
    r"\\",
    r"\x00",
    "é",
    r"\bb",
    "^$",
    "^",
    "$",
    r"b\z",
]
CONSTANTS = {
    "bool": ["true", "false"],
    "int": [*(f"({number})" for number in INTS), "0x1F", "-0x10"],
    "uint": ["0u", "1u", "2u", "7U", "4294967296u", "9223372036854775808u", "0xFFFFFFFFFFFFFFFFu"],
    "double": [
        "0.0",
        "(-0.0)",
        "1.0",
        "(-0.5)",
        "2.5",
        ".1",
        "1e308",
        "5e-324",
        "9223372036854775808.0",
        "(0.0 / 0.0)",
        "(-9223372036854775808.0)",
        "18446744073709551616.0",
        "9007199254740993.0",
        "(1.0 / 0.0)",
    ],
    "string": [
        *(json.dumps(text, ensure_ascii=False) for text in STRINGS),
        r"r'\n'",
        r"'\xe9\141'",
        "'''a'b'''",
    ],
    "bytes": [
        'b""',
        'b"a"',
        'b"é"',
        r'b"\xff"',
        r'b"\x00"',
        r'b"\xc3"',
        r'b"\251"',
        r'b"\xed\xa0\x80"',
        r'b"\\x41"',
    ],
    "duration": [
        f'duration("{text}")'
        for text in (
            "0",
            "1us",
            "-1us",
            "1.5s",
            "-90m",
            "1h2m3.004s",
            "24h",
            "2562047h",
            "-2562047h",
            "1000ns",
        )
    ],
    "timestamp": [
        f'timestamp("{text}")'
        for text in (
            "0001-01-01T00:00:00Z",
            "9999-12-31T23:59:59.999999Z",
            "1969-12-31T23:59:59.5Z",
            "1970-01-01T00:00:00Z",
            "2024-02-29T23:30:00.120-02:00",
            "2026-10-25T01:00:00Z",
            "1500-03-01T12:00:00.000100Z",
        )
    ],
}
SCALARS = list(CONSTANTS)
KEYS = ["string", "int", "uint", "bool"]
FIELDS = {
    "tool": "string",
    "path": "string",
    "tokens": "int",
    "exit_code": "int",
    "is_error": "bool",
    "paths": ("list", "string"),
    "flags": ("list", "string"),
}
CLOCK = [
    "FullYear",
    "Month",
    "Date",
    "DayOfMonth",
    "DayOfWeek",
    "DayOfYear",
    "Hours",
    "Minutes",
    "Seconds",
    "Milliseconds",
]

# A word in angle brackets is an expression of that type. T, U, K and S are types chosen once per form.
# R is the wanted type, E its entries and J its keys. <again> repeats text, which DuckDB may compute once.
FORMS = {
    "bool": [
        *["<bool> && <bool>", "<bool> || <bool>", "<T> == <T>"] * 3,
        "<bool> || <bool> && <bool>",
        "!(<bool>)",
        "<T> != <T>",
        *(f"<S> {sign} <S>" for sign in ("<", "<=", ">", ">=")),
        "<T> in <list T>",
        "<T> in <list T>",
        "<K> in <map K T>",
        "<T> in []",
        "<list T> == []",
        "<map K T> != {}",
        "has(<map string T>.a)",
        *(f"<string>.{name}(<string>)" for name in ("contains", "startsWith", "endsWith", "matches")),
        "<string>.matches(<pattern>)",
        "matches(<string>, <pattern>)",
        "bool(<string>)",
        "null == null",
        "<T> == <again>",
        "<int> > 0 || <again> * 2 < 0",
        "<bool> || !(<again>)",
        "<int> + 1 > 2",
        "<int> * 0 == 0",
        "event.tool.matches(<pattern>)",
        "<timestamp> - duration('1h') < now",
        *(
            f"<{over}>.{macro}(<var>, <body bool>)"
            for macro in ("all", "exists", "exists_one")
            for over in ("list T", "list T", "map K U")
        ),
    ],
    "int": [
        *(f"<int> {sign} <int>" for sign in "+-*/%"),
        "<int> - <int> * <int>",
        "<int> - <again>",
        "-(<int>)",
        "size(<string>)",
        "<bytes>.size()",
        "size(<list T>)",
        "size(<map K T>)",
        "<timestamp>.get<clock>()",
        "<timestamp>.get<clock>(<zone>)",
        "<timestamp>.get<clock>(<offset>)",
        *(f"<duration>.get{part}()" for part in CLOCK[-4:]),
        *(f"int(<{source}>)" for source in ("int", "uint", "double", "string", "timestamp")),
    ],
    "uint": [
        *(f"<uint> {sign} <uint>" for sign in "+-*/%"),
        "uint(<int>)",
        "uint(<double>)",
        "uint(<string>)",
    ],
    "double": [
        *(f"<double> {sign} <double>" for sign in "+-*/"),
        "-(<double>)",
        "double(<int>)",
        "double(<uint>)",
        "double(<string>)",
    ],
    "string": ["<string> + <string>", *(f"string(<{source}>)" for source in SCALARS if source != "double")],
    "bytes": ["<bytes> + <bytes>", "bytes(<string>)"],
    "duration": ["<duration> + <duration>", "<duration> - <duration>", "<timestamp> - <timestamp>"],
    "timestamp": [
        "<timestamp> + <duration>",
        "<duration> + <timestamp>",
        "<timestamp> - <duration>",
        "timestamp(<int>)",
    ],
    "list": [
        "[<E>]",
        "[<E>, <E>]",
        "[<E>, <E>, <E>,]",
        "<R> + <R>",
        "[] + <R>",
        "<bool> ? [] : <R>",
        "<R>.filter(<var>, <body bool>)",
        "<list T>.map(<var>, <body E>)",
        "<list T>.map(<var>, <body bool>, <body E>)",
    ],
    "map": ["{<J>: <E>}", "{<J>: <E>, <J>: <E>}", "<bool> ? <R> : {}"],
}
ANY_TYPE = [
    "<bool> ? <R> : <R>",
    "<list R>[<int>]",
    "<list R>[0]",
    "<map K R>[<K>]",
    '{"a": <R>, "b": <R>}.a',
]
WORDS = {
    "pattern": [json.dumps(pattern, ensure_ascii=False) for pattern in PATTERNS],
    "clock": CLOCK,
    "zone": ['"UTC"', '"Europe/Berlin"', '"America/St_Johns"', '"Australia/Lord_Howe"'],
    "offset": ['"+05:30"', '"-08:00"', '"-00:30"', '"02:00"'],
}


def random_type(rng, depth=2):
    roll = rng.random()
    if depth and roll < 0.2:
        return ("list", random_type(rng, depth - 1))
    if depth and roll < 0.25:
        return ("map", rng.choice(KEYS), random_type(rng, depth - 1))
    return rng.choice([*SCALARS, "string", "string", "int", "int"])


def expression(rng, wanted, depth, variables=()):
    """Text of type `wanted`. `variables` holds the types of x0, x1, …"""
    name = wanted if isinstance(wanted, str) else wanted[0]
    inputs = [f"event.{field}" for field, held in FIELDS.items() if held == wanted]
    inputs += [f"x{level}" for level, held in enumerate(variables) if held == wanted] * 4
    inputs += ["now"] * (wanted == "timestamp")
    if depth <= 0 or rng.random() < 0.1:
        if inputs and rng.random() < 0.6:
            return rng.choice(inputs)
        if name in CONSTANTS:
            return rng.choice(CONSTANTS[name])
        form = rng.choice(FORMS[name][:2])
    else:
        form = rng.choice(ANY_TYPE if rng.random() < 0.15 else FORMS[name])
    return f"({_filled(rng, form, wanted, depth - 1, variables)})"


def _filled(rng, form, wanted, depth, variables):
    chosen = {"T": random_type(rng), "U": random_type(rng), "K": rng.choice(KEYS), "S": rng.choice(SCALARS)}
    chosen |= {"R": wanted, "E": wanted[-1], "J": wanted[1]}
    types, texts = [], []

    def fill(hole):
        words = [chosen.get(word, word) for word in hole[1].split()]
        if words[0] in list(WORDS):
            return rng.choice(WORDS[words[0]])
        if words[0] == "again":
            return texts[-1]
        if words[0] == "var":
            return f"x{len(variables)}"
        if words[0] == "body":
            return expression(rng, words[1], depth, (*variables, types[0][1]))
        types.append(words[0] if len(words) == 1 else tuple(words))
        texts.append(expression(rng, types[-1], depth, variables))
        return texts[-1]

    return re.sub(r"<(\w[\w ]*)>", fill, form)


def event(rng):
    """Field values by name, and `now`."""
    values = {"string": INPUT_STRINGS, "int": INTS, "bool": [True, False]}
    fields = {
        name: rng.choice(values[held])
        if held in values
        else rng.choices(INPUT_STRINGS, k=rng.choice([0, 1, 2, 5]))
        for name, held in FIELDS.items()
    }
    return {**fields, "now": datetime(2024, 1, 1, tzinfo=UTC) + timedelta(microseconds=rng.randrange(10**14))}
