"""tree-sitter-bash with its misreadings put right, here-documents, and a quick split of plain scripts.

tree-sitter-bash ends one at any line that starts with its delimiter, even an indented one, and reads the rest
of the text as commands. It also loses what follows `<<EOF;`. Text must never earn a flag, so the shell's own
rule is applied here: the body ends at the first line that is exactly the delimiter.

A plain script is one line of commands whose words are literal, and which redirect nothing but their errors.
"""

import re
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_MAX_REPAIRS = 3
_MAX_COMPARISONS = 8
_OPEN_REDIRECTION = re.compile(rb"[<>][ \t]*+\n")

_START = re.compile(
    r"""(?<!<)<<(?P<tabs>-?)[ \t]*(?P<escape>\\?)(?P<quote>['"]?)(?P<name>[\w.-]{1,64})(?P=quote)"""
)
_LINE_END = re.compile(r"(?<!\\)\n")
_MAX_HEREDOCS = 64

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


def tree_of(script: str) -> Node:
    # A line that starts with a backslash would be joined to the line before.
    source = script.replace("\0", "").replace("\n\\", "\n \\").encode(errors="replace")
    parser = Parser(_language())  # It costs little, and must not be shared between threads.
    root = parser.parse(source).root_node
    # To a shell, a `[` that is never closed is an ordinary command. The parser reads on in search of `]`.
    if root.has_error and b"[" in source and (starts := _unclosed_tests(root)):
        source = b"''".join(source[start:end] for start, end in pairwise((0, *starts, len(source))))
        root = parser.parse(source).root_node
    # After a word `==`, as in `echo == done ==`, the next commands would be read as its operand.
    for _ in range(_MAX_COMPARISONS if b"==" in source or b"=~" in source else 0):
        signs = QueryCursor(_comparisons()).captures(root).get("sign", ())
        if not (starts := sorted(sign.start_byte for sign in signs)):
            break
        source = b"''".join(source[start:end] for start, end in pairwise((0, *starts, len(source))))
        root = parser.parse(source).root_node
    # After a pipeline of three commands, the next lines are sometimes read as arguments of the last.
    # So is the line after a redirection that lacks its file.
    if b"\n" in source and (source.count(b"|") > 1 or _OPEN_REDIRECTION.search(source)):
        for _ in range(_MAX_REPAIRS):
            ends = _missed_ends(root, source)
            if not ends:
                break
            source = b";".join(source[start:end] for start, end in pairwise((0, *ends, len(source))))
            root = parser.parse(source).root_node
    return root


def _unclosed_tests(root: Node) -> list[int]:
    """Where a bracket starts a test that the parser could not read."""
    starts, pending = [], [root]
    while pending:
        node = pending.pop()
        if node.type in ("test_command", "ERROR"):
            starts += [child.start_byte for child in node.children if child.type in ("[", "[[")]
        pending += [child for child in node.children if child.has_error]
    return sorted(starts)


def _missed_ends(root: Node, source: bytes) -> list[int]:
    """Where a command ends with its line although the tree has it go on."""
    ends = set()
    for node in QueryCursor(_commands()).captures(root).get("command", ()):
        if source.find(b"\n", node.start_byte, node.end_byte) < 0:
            continue
        for before, after in pairwise(child for child in node.children if child.type != "comment"):
            if b"\n" in source[before.end_byte : after.start_byte].replace(b"\\\n", b""):
                ends.add(before.end_byte)
                break
    return sorted(ends)


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


@cache
def _commands() -> Query:
    return Query(_language(), "[(command) (file_redirect)] @command")


@cache
def _comparisons() -> Query:
    return Query(_language(), '(command ["==" "=~"] @sign) (ERROR ["==" "=~"] @sign)')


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


def plain_commands(script: str) -> list[tuple[list[str], bool, str]] | None:
    """Each command's words, whether it drops its errors, and the operator after it. None if not plain."""
    commands, position = [], 0
    while position < len(script):
        command = _COMMAND.match(script, position)
        if not command:
            return None
        hides_errors = script.find("2>/", command.end("words"), command.end()) >= 0
        commands.append((_words(command["words"]), hides_errors, command["then"] or ";"))
        position = command.end()
    return commands


def _words(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return text.split()
    words = _WORD.findall(text)
    if '"' not in text:
        return [word.replace("'", "") for word in words]
    return [
        _IN_QUOTES.sub(lambda quoted: quoted[0][1:-1], word) if '"' in word or "'" in word else word
        for word in words
    ]
