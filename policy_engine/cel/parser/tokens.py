"""Splitting an expression into tokens, and the values of literals.

cel-python's own token patterns take exponential time on an unclosed string of backslashes and misread raw
strings, so its parser is fed these tokens instead.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from policy_engine.cel.errors import SPELLINGS, WRITE, Fault

_QUOTES = ('"""', "'''", '"', "'")
_TOKEN = re.compile(
    r"""(?P<blank> [\t\n\f\r ]+ | //[^\n]* )
      | (?P<quote> (?: [rR][bB]? | [bB][rR]? )? (?: "{3} | '{3} | " | ' ) )
      | (?P<FLOAT_LIT> [0-9]*\.[0-9]+ (?:[eE][+-]?[0-9]+)? | [0-9]+[eE][+-]?[0-9]+ )
      | (?P<UINT_LIT> (?: 0[xX][0-9a-fA-F]+ | [0-9]+ ) [uU] )
      | (?P<INT_LIT> 0[xX][0-9a-fA-F]+ | [0-9]+ )
      | (?P<IDENT> [_a-zA-Z][_a-zA-Z0-9]* )
      | (?P<foreign> [=!]== | <> | =[<>~] )
      | (?P<sign> && | \|\| | [<>=!]= | [-+*/%!<>?:.,()\[\]{}] )
      | (?P<other> . )""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = {"true": "BOOL_LIT", "false": "BOOL_LIT", "null": "NULL_LIT", "in": "sign"}
_ESCAPE = re.compile(r"\\(?:[0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_SURROGATE = re.compile("[\ud800-\udfff]")


class Token(NamedTuple):
    """`sort` is "sign" or the name of a terminal in cel-python's grammar."""

    sort: str
    text: str
    start: int
    end: int


def tokens(source: str) -> Iterator[Token]:
    if half := _SURROGATE.search(source):
        raise Fault.BAD_CHARACTER.at(Token("other", half[0], *half.span()), found=half[0])
    position = 0
    while found := _TOKEN.match(source, position):
        token = Token(_KEYWORDS.get(found[0], str(found.lastgroup)), found[0], *found.span())
        if token.sort in ("foreign", "other"):
            hint = WRITE.format(SPELLINGS[token.text]) if token.text in SPELLINGS else ""
            raise Fault.BAD_CHARACTER.at(token, found=token.text, hint=hint)
        if token.sort == "quote":
            token = _whole_string(source, token)
        if token.sort != "blank":
            yield token
        position = token.end


def string_value(token: Token) -> str | bytes:
    prefix, quote = _opening(token.text)
    offset = len(prefix) + len(quote)
    body = token.text[offset : -len(quote)]
    value, position = b"", 0
    for escape in () if "r" in prefix else _ESCAPE.finditer(body):
        meaning = _unescaped(escape[0], as_bytes="b" in prefix)
        if meaning is None:
            start = token.start + offset + escape.start()
            raise Fault.BAD_ESCAPE.at(
                token._replace(start=start, end=start + len(escape[0])), found=escape[0]
            )
        value += _plain(body[position : escape.start()]) + meaning
        position = escape.end()
    value += _plain(body[position:])
    return value if "b" in prefix else value.decode()


def _opening(text: str) -> tuple[str, str]:
    rest = text.lstrip("rRbB")
    return text[: len(text) - len(rest)].lower(), next(quote for quote in _QUOTES if rest.startswith(quote))


def _whole_string(source: str, opening: Token) -> Token:
    prefix, quote = _opening(opening.text)
    character = r"[\s\S]" if len(quote) == 3 else r"[^\r\n]"
    step = character if "r" in prefix else rf"(?>\\?{character})"
    rest = re.compile(f"{step}*?{quote}").match(source, opening.end)
    if not rest:
        raise Fault.OPEN_STRING.at(opening, quote=quote)
    return Token("STRING_LIT", source[opening.start : rest.end()], opening.start, rest.end())


def _plain(text: str) -> bytes:
    return re.sub(r"\r\n?", "\n", text).encode()


def _unescaped(escape: str, *, as_bytes: bool) -> bytes | None:
    if len(escape) == 2:
        return _SIMPLE_ESCAPES[escape[1]].encode() if escape[1] in _SIMPLE_ESCAPES else None
    code = int(escape[1:], 8) if escape[1].isdigit() else int(escape[2:], 16)
    if as_bytes:
        return None if escape[1] in "uU" else bytes([code])
    return None if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF else chr(code).encode()
