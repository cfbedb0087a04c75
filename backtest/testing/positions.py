"""Where each key, table and array entry of a TOML text stands. `tomllib` keeps no positions."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator

KeyPath = tuple[str | int, ...]

_TOKEN = re.compile(
    r"""\#[^\n]* | "{3}(?:\\.|[^\\])*?"{3,5} | '{3}.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
        | [\[\]{}=,.\n] | [^\s\[\]{}=,.\#"']+""",
    re.VERBOSE | re.DOTALL,
)
_Tokens = Iterator[re.Match[str]]


class Positions:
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
