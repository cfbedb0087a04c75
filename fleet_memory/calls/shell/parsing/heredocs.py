"""Takes here-documents out of a script before it is parsed.

tree-sitter-bash ends one at any line that starts with its delimiter, even an indented one, and reads the rest
of the text as commands. It also loses what follows `<<EOF;`. Text must never earn a flag, so the shell's own
rule is applied here: the body ends at the first line that is exactly the delimiter.
"""

import re

_START = re.compile(
    r"""(?<!<)<<(?P<tabs>-?)[ \t]*(?P<escape>\\?)(?P<quote>['"]?)(?P<name>[\w.-]{1,64})(?P=quote)"""
)
_LINE_END = re.compile(r"(?<!\\)\n")
_MAX_HEREDOCS = 64


def without_heredocs(script: str) -> tuple[str, dict[str, str]]:
    """The script with `<$NAME` for each here-document, and their bodies by `$NAME`.

    One that has no end, or that runs commands with `$(...)`, is left to the parser.
    """
    bodies: dict[str, str] = {}
    position = 0
    for number in range(_MAX_HEREDOCS):
        start = _START.search(script, position)
        line_end = start and _LINE_END.search(script, start.end())
        if not start or not line_end:
            break
        position = start.end()
        end = _last_line(start["name"], bool(start["tabs"])).search(script, line_end.start())
        if not end:
            continue
        body = script[line_end.end() : end.start() + 1]
        if "$(" in body and not start["quote"] and not start["escape"]:
            position = end.end()
            continue
        name = f"$__heredoc_{number}"
        bodies[name] = body
        position = start.start()
        script = f"{script[:position]}<{name} {script[start.end() : line_end.start()]}{script[end.end() :]}"
    return script, bodies


def _last_line(name: str, tabs: bool) -> re.Pattern[str]:
    return re.compile((r"\n\t*" if tabs else r"\n") + re.escape(name) + r"\r?$", re.M)
