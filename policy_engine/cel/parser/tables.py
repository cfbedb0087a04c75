"""cel-python's parser, made quickly.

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
