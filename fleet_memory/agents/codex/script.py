"""Finding the tool calls in the JavaScript of an `exec` wrapper. The script is scanned, never run."""

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z)
      | \btools\.(?P<tool>\w+)
      | (?:["']?\b(?P<key>cmd|workdir|session_id|chars)["']?\s*+[:=]\s*+)?
        (?P<value> "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'? | `(?:[^`\\]++|\\.)*+`? | \d++)
      | (?P<brace>[{}])""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


@dataclass
class Script:
    """The tool calls found in one script."""

    tools: list[str] = field(default_factory=list)
    commands: list[tuple[str, str]] = field(default_factory=list)
    """Each command that is written out, with its working folder or ""."""
    patches: list[str] = field(default_factory=list)
    polled: list[str] = field(default_factory=list)
    """The session numbers given to `write_stdin`."""
    typed: list[str] = field(default_factory=list)
    """The texts given to it."""
    computes: bool = False
    """Whether it runs commands whose text is put together as it runs."""


def scan(source: str) -> Script:
    script = Script()
    objects: list[dict[str, str]] = [{}]
    for token in _TOKEN.finditer(source):
        if token["tool"]:
            script.tools.append(token["tool"])
        elif token["value"]:
            _take_value(script, objects[-1], token["key"], token["value"])
        elif token["brace"] == "{":
            objects.append({})
        elif token["brace"] and len(objects) > 1:
            _take_command(script, objects.pop())
    for keys in objects:
        _take_command(script, keys)
    runs = script.tools.count("exec_command")
    script.computes = runs > 0 and (script.computes or runs > len(script.commands))
    if not runs:
        script.commands.clear()
    if "apply_patch" not in script.tools:
        script.patches.clear()
    if "write_stdin" not in script.tools:
        script.typed.clear()
    return script


def _take_value(script: Script, keys: dict[str, str], key: str | None, literal: str) -> None:
    if key == "session_id":
        script.polled.append(literal.strip("\"'`"))
    elif key == "chars":
        script.typed.append(_unquote(literal))
    elif key:
        if key == "cmd":
            _take_command(script, keys)
            script.computes |= literal[0] == "`" and "${" in literal
        keys[key] = _unquote(literal)
    elif "*** Begin Patch" in literal:
        script.patches.append(_unquote(literal))


def _take_command(script: Script, keys: dict[str, str]) -> None:
    if "cmd" in keys:
        workdir = keys.get("workdir", "")
        script.commands.append((keys.pop("cmd"), "" if "${" in workdir else workdir))


def _unquote(literal: str) -> str:
    text = _ESCAPE.sub(_unescape, literal[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else _ESCAPED.get(escape[3], escape[3])
