"""Running cel-python's parser, and saying what is wrong with the syntax.

Importing `celpy` loads an interpreter that is not used, so only its grammar is read. Building the parser's
tables would be most of a backtest's start, so they are kept beside this module's bytecode, which
whoever could tamper with them could change as well.
"""

import os
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import Any

import lark

from policy_engine.cel.errors import NOT_IN, SPELLINGS, USE_DURATION, WRITE, CelError, Fault
from policy_engine.cel.parser.tokens import Token, tokens

_BYTECODE_FOLDER = Path(cache_from_source(__file__)).parent
_OPTIONS: dict[str, Any] = {
    "parser": "lalr",
    "lexer": "basic",
    "start": "expr",
    "keep_all_tokens": True,
    "maybe_placeholders": False,
}


@cache
def cel_parser(folder: Path = _BYTECODE_FOLDER) -> lark.Lark:
    package = find_spec("celpy")
    assert package and package.origin
    grammar = Path(package.origin).with_name("cel.lark").read_text(encoding="utf-8")
    saved = folder / f"cel-{lark.__version__}-{zlib.crc32(f'{grammar}{_OPTIONS}'.encode()):08x}.tables"
    with suppress(Exception), saved.open("rb") as file:  # missing or damaged: build them again
        return lark.Lark.load(file)
    parser = lark.Lark(grammar, **_OPTIONS)
    draft = saved.with_suffix(f".{os.getpid()}")
    with suppress(OSError):  # a read-only installation builds them each time
        folder.mkdir(exist_ok=True)
        with draft.open("wb") as file:
            parser.save(file)
        draft.replace(saved)
    return parser


MAX_LENGTH = 4096
MAX_DEPTH = 32

ParseTree = lark.Tree[lark.Token]

_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def parse_tree(source: str) -> ParseTree:
    """The parse tree, with every token in it. It may be too deep to walk by recursion."""
    if len(source) > MAX_LENGTH:
        excess = Token("other", "", MAX_LENGTH, len(source))
        raise Fault.TOO_LONG.at(excess, limit=f"{MAX_LENGTH:,}", found=f"{len(source):,}")
    grammar = cel_parser()
    signs = {terminal.pattern.value: terminal.name for terminal in grammar.terminals}
    parser = grammar.parse_interactive("")
    stream = _without_trailing_commas(list(tokens(source)))
    opened: list[Token] = []
    for index, token in enumerate(stream):
        terminal = signs[token.text] if token.sort == "sign" else token.sort
        try:
            parser.feed_token(lark.Token(terminal, token.text, start_pos=token.start, end_pos=token.end))
        except lark.UnexpectedToken:
            raise _unexpected(stream, index, opened) from None
        if token.text in _CLOSERS:
            opened.append(token)
        elif token.text in _CLOSERS.values():
            opened.pop()
        if len(opened) > MAX_DEPTH:
            raise Fault.TOO_DEEP.at(token, limit=MAX_DEPTH)
    try:
        tree: ParseTree = parser.feed_token(lark.Token("$END", ""))
    except lark.UnexpectedToken:
        if opened:
            raise Fault.OPEN_BRACKET.at(opened[-1], found=opened[-1].text) from None
        last = stream[-1] if stream else Token("other", "", 0, 0)
        raise Fault.EARLY_END.at(last, expected=_expected(stream, opened)) from None
    return tree


def _without_trailing_commas(stream: list[Token]) -> list[Token]:
    """CEL allows one in a list or a map, and cel-python's grammar does not."""
    texts = ["", *(token.text for token in stream), ""]
    return [
        token
        for before, token, after in zip(texts, stream, texts[2:], strict=False)
        if not (
            token.text == ","
            and after in ("]", "}")
            and before not in ("[", "{", ",")
            and _in_literal(stream, token)
        )
    ]


def _in_literal(stream: list[Token], comma: Token) -> bool:
    """Whether the bracket around `comma` opens a literal, not an index."""
    depth = 0
    for index in reversed(range(stream.index(comma))):
        depth += (stream[index].text in _CLOSERS.values()) - (stream[index].text in _CLOSERS)
        if depth < 0:
            return not _ends_in_value(stream[:index])
    return False


def _ends_in_value(before: list[Token]) -> bool:
    return bool(before) and (before[-1].sort != "sign" or before[-1].text in _CLOSERS.values())


def _expected(before: list[Token], opened: list[Token]) -> str:
    if not _ends_in_value(before):
        return "a field or function name" if before and before[-1].text == "." else "a value"
    inside = [token.text for token in before if not opened or token.start > opened[-1].start]
    in_map = bool(opened) and opened[-1].text == "{"
    if inside.count("?") + (inside.count(",") + 1 if in_map else 0) > inside.count(":"):
        return "an operator or `:`"
    return f"an operator or `{_CLOSERS[opened[-1].text]}`" if opened else "an operator"


def _unexpected(stream: list[Token], index: int, opened: list[Token]) -> CelError:
    token, previous = stream[index], stream[max(index - 1, 0)]
    hint = ""
    if token.text in ("not", "!") and [after.text for after in stream[index + 1 : index + 2]] == ["in"]:
        hint = NOT_IN
    elif previous.sort == "INT_LIT" and token.sort == "IDENT" and previous.end == token.start:
        hint = USE_DURATION
    elif word := next(
        (near.text for near in (token, previous) if near.text.lower() in ("and", "or", "not")), ""
    ):
        hint = WRITE.format(SPELLINGS[word.lower()])
    return Fault.UNEXPECTED.at(token, expected=_expected(stream[:index], opened), found=token.text, hint=hint)
