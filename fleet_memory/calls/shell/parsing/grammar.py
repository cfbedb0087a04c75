"""tree-sitter-bash, with its known misreadings put right."""

import re
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_MAX_REPAIRS = 3
_COMPARISON_ENDS_COMMAND = re.compile(rb" (=[=~][ \t]*[\n;&|])")
_OPEN_REDIRECTION = re.compile(rb"[<>][ \t]*+\n")


def tree_of(script: str) -> Node:
    # A line that starts with a backslash would be joined to the line before.
    source = script.replace("\0", "").replace("\n\\", "\n \\").encode(errors="replace")
    # After a last word `==`, as in `echo == done ==`, the next command would be read as its operand.
    source = _COMPARISON_ENDS_COMMAND.sub(rb" ''\1", source)
    parser = Parser(_language())  # It costs little, and must not be shared between threads.
    root = parser.parse(source).root_node
    # To a shell, a `[` that is never closed is an ordinary command. The parser reads on in search of `]`.
    if root.has_error and b"[" in source and (starts := _unclosed_tests(root)):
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
