"""Splitting the plainest scripts, which most are, several times faster than the parser does.

A plain script is one line of commands whose words are literal, and which redirect nothing but their errors.
"""

import re

_QUOTED = r"""'[ -&(-~]*+'|"[ !#%-\[\]-_a-~]*+\""""  # Printable ASCII; in double quotes no $, ` or backslash.
_KEYWORDS = (
    "if|then|elif|else|fi|case|esac|for|select|while|until|in|do|done|function|time|coproc"
    "|declare|typeset|export|readonly|local|unset|unsetenv"
)
# The parser has its own reading of a word that starts with `=`, and of `-` before a redirection.
_COMMAND = re.compile(
    rf"""(?!(?:{_KEYWORDS})\b)
    (?P<words> [A-Za-z./][\w./-]*+ (?:\ ++(?!=|(?:-\ +)?2>)(?:[\w./:,=*+@-]++|{_QUOTED})++)*+ )
    (?:\ ++2>(?:&1|/dev/null))?
    \ *+(?: (?P<then>&&|\|\||\||;)\ *+(?!\Z) | \Z )""",
    re.X | re.A,
)
_WORD = re.compile(rf"""(?:[^ '"]++|{_QUOTED})++""")
_IN_QUOTES = re.compile(_QUOTED)


def plain_commands(script: str) -> list[tuple[list[str], str]] | None:
    """Each command's words and the operator after it; None if the script is not plain."""
    commands, position = [], 0
    while position < len(script):
        command = _COMMAND.match(script, position)
        if not command:
            return None
        commands.append((_words(command["words"]), command["then"] or ";"))
        position = command.end()
    return commands


def _words(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return text.split()
    return [_IN_QUOTES.sub(lambda quoted: quoted[0][1:-1], word) for word in _WORD.findall(text)]
