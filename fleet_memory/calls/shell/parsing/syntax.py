"""From a script to its steps, by tree-sitter. Nothing is run."""

import re
from itertools import pairwise, takewhile

from msgspec import Struct
from tree_sitter import Node

from fleet_memory.calls.shell.parsing.grammar import plain_commands, tree_of, without_heredocs

MAX_DEPTH = 16
_MAX_WITH_HEREDOCS = 2_000_000
_MAX_CHARACTERS = 32_000
# The parser's time grows with the square of the number of pipes and unmatched brackets.
_MAX_PUNCTUATION = 1_000
_UP_TO_MAX_PUNCTUATION = re.compile(rf"(?:[^|(){{}}]*+[|(){{}}]){{{_MAX_PUNCTUATION}}}")
# After a fault, its time may double with each pipe up to the next `;`, and nothing can interrupt it.
_MAX_PIPES = 11
_PIPE = re.compile(r"(?<![|\\>])\|(?!\|)&?")
_MANY_PIPES = re.compile(rf"((?:{_PIPE.pattern}(?:\|\|++|[\\>][|;]|[^|;])*+){{{_MAX_PIPES}}}){_PIPE.pattern}")
_MASK = {ord(char): 0xFDD0 + number for number, char in enumerate("|(){}")}  # Unicode's noncharacters
_UNMASK = {masked: plain for plain, masked in _MASK.items()}
UNREAD = "$unread"
_MAX_PIECES = 8
_MAX_FAULTS = 16
_LEXEME = re.compile(
    r"""\\. | '[^']*+' | "(?:[^"\\]++|\\.)*+" | (?<!\S)\#[^\n]*+
      | (?<!<)<<-?[ \t]*+['"\\]?([\w.-]++).*?(?:\n\t*\1(?=\n)|\Z) | [\n'"]""",
    re.X | re.S,
)
"""What hides a line end from a shell, and the line ends and quotes that are left."""

_ENDS = re.compile(rf"(?P<end>[\n;]|&&) | {_LEXEME.pattern}", re.X | re.S)
_APOSTROPHE = re.compile(r"['\"]\w|(?<=s)'")

_OPERATORS = {"&&": "&&", "||": "||", "|": "|", "|&": "|", "&": "&"}
# The grammar binds a redirection to the whole list before it, which is not how a shell reads it. So lists and
# pipelines are flattened, and only the order of commands and operators is used.
_FLATTENED = frozenset(
    {
        "list",
        "pipeline",
        "redirected_statement",
        "do_group",
        "else_clause",
        "elif_clause",
        "case_item",
        "ERROR",
    }
    | {"variable_assignments"}
)
_GROUPS = {
    "subshell": "subshell",
    "compound_statement": "braces",
    "function_definition": "control",
    **dict.fromkeys(("for_statement", "c_style_for_statement", "while_statement"), "control"),
    **dict.fromkeys(("if_statement", "case_statement"), "control"),
}
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})
_ESCAPE = re.compile(r"\\(?:\n|(.))")
_QUOTED_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')


class ShellStep(Struct):
    """A simple command, or a group of steps."""

    words: list[str] = []
    """Without quotes. Variables and substitutions stay as they are written."""
    assignments: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Files that its standard output goes to."""
    hides_errors: bool = False
    """Its standard error goes to a file."""
    inputs: tuple[str, ...] = ()
    stdin: str = ""
    substitutions: tuple[list["ShellStep"], ...] = ()
    group: str = ""
    """`subshell`, `braces` or `control` (a loop, a branch or a function), if it has a body."""
    body: list["ShellStep"] | None = None
    loop: tuple[str, ...] = ()
    """The variable of a `for` loop, and then the words that it goes through."""
    negated: bool = False
    then: str = ";"
    """The operator after it."""
    may_be_text: bool = False
    """Its author may have meant no command: it stands in backticks in a message, or after a stray quote."""
    is_cut: bool = False
    """Some of the script, here or nearby, could not be read."""


def parse(script: str, depth: int = 0) -> list[ShellStep]:
    """What lies below MAX_DEPTH is left out. A long script is read in pieces, up to a limit."""
    is_huge = len(script) > _MAX_WITH_HEREDOCS
    script, bodies = without_heredocs(script[:_MAX_WITH_HEREDOCS]) if "<<" in script else (script, {})
    steps: list[ShellStep] = []
    for left in range(_MAX_PIECES if depth == 0 else 1, 0, -1):
        head = _head(script)
        if len(head) == len(script) or left == 1:
            steps += _piece(head, depth, is_cut=is_huge or len(head) < len(script))
            break
        ends = (found.end() for found in _ENDS.finditer(script) if found["end"])
        end = next(ends, len(script))
        for later in takewhile(len(head).__ge__, ends):
            end = later
        steps += _piece(head[:end].rstrip("&|; "), depth, is_cut=end > len(head))
        steps.append(ShellStep([UNREAD], is_cut=True))  # A group may have been split.
        script = script[end:]
    if bodies:
        _restore_heredocs(steps, bodies)
    return steps


def _head(script: str) -> str:
    """As much as the parser takes at once."""
    head = script[:_MAX_CHARACTERS]
    if len(head) > _MAX_PUNCTUATION and _UP_TO_MAX_PUNCTUATION.match(head):
        head = _LEXEME.sub(_masked, head)
        head = enough[0] if (enough := _UP_TO_MAX_PUNCTUATION.match(head)) else head
    return head


def _piece(head: str, depth: int, *, is_cut: bool) -> list[ShellStep]:
    if is_cut:
        head += UNREAD
    if depth < MAX_DEPTH and (commands := plain_commands(head)):
        steps = [ShellStep(words, hides_errors=hides, then=then) for words, hides, then in commands]
    elif broken_up := _with_fewer_pipes(head):
        steps = _parsed(broken_up, depth)
        steps += [] if is_cut else [ShellStep([UNREAD], is_cut=True)]
    else:
        steps = _parsed(head, depth)
    if is_cut:
        # Half a command may mean something else than the whole: `--force` of `--force-with-lease`.
        if steps and UNREAD in "".join(steps[-1].words):
            steps.pop()
        steps.append(ShellStep([UNREAD], is_cut=True))
    return steps


def _with_fewer_pipes(script: str) -> str:
    """With `;` for some, if it has many and is malformed. Else empty. A list in their place parses safely."""
    if script.count("|") <= _MAX_PIPES:
        return ""
    masked = _LEXEME.sub(_masked, script)
    fewer, changes = _MANY_PIPES.subn(r"\1;", masked)
    return fewer if changes and tree_of(_PIPE.sub("||", masked)).has_error else ""


def _masked(lexeme: re.Match[str]) -> str:
    """Punctuation in quotes is text, which must not count against the limit. `_text` gives it back."""
    text = lexeme[0]
    is_literal = text[0] == "'" or (
        text[0] == '"' and "$(" not in text and "${" not in text and "`" not in text
    )
    return text.translate(_MASK) if is_literal else text


def _parsed(script: str, depth: int) -> list[ShellStep]:
    """The parser reads on past a fault in search of its end, so what follows the line is parsed anew."""
    steps: list[ShellStep] = []
    in_quote = False
    for tries in range(_MAX_FAULTS, -1, -1):
        root = tree_of(script)
        if not root.has_error:
            return steps + _doubted(_steps(root, depth), wholly=in_quote, lone=bool(steps))
        end, has_stray_quote = _end_of_command(script, _first_fault(root))
        if has_stray_quote and not in_quote and (sure := _before_odd_quotes(script)):
            steps += _parsed(script[:sure], depth)
            script = script[sure:]
            continue
        rest = script[end:] if tries else ""
        found = _steps(tree_of(script[:end]) if rest else root, depth)
        in_quote = in_quote or has_stray_quote
        steps += _doubted(found, wholly=in_quote, lone=True)
        steps = steps or [ShellStep()]
        steps[-1].is_cut = True
        if not rest:
            break
        script = rest
    return steps


def _first_fault(node: Node) -> int:
    """The number of its line, from 0."""
    while not node.is_error and (inner := next((each for each in node.children if each.has_error), None)):
        if inner.is_missing:  # It is missed where the parser gave up, which may be lines later.
            break
        node = inner
    return node.start_point[0]


def _end_of_command(script: str, line: int) -> tuple[int, bool]:
    """The first line end outside quotes from that line on, and whether a quote is never closed."""
    start = len(script) - len(script.split("\n", line)[-1])
    marks = [found for found in _LEXEME.finditer(script) if found[0] in ("\n", "'", '"')]
    end = next((mark.end() for mark in marks if mark[0] == "\n" and mark.start() >= start), len(script))
    return end, any(mark[0] != "\n" for mark in marks)


def _before_odd_quotes(script: str) -> int:
    """The end of the lines before the first quote that is never closed, or is closed by an apostrophe."""
    end = 0
    for found in _LEXEME.finditer(script):
        if found[0] == "\n":
            end = found.end()
        elif found[0] in ("'", '"') or (found[0][0] in "'\"" and _APOSTROPHE.match(script, found.end() - 1)):
            break
    return end


def _doubted(steps: list[ShellStep], *, wholly: bool, lone: bool) -> list[ShellStep]:
    """Marks all steps as possible text, or those that are a `lone` word."""
    for step in steps if wholly or lone else ():
        step.may_be_text = step.may_be_text or wholly or len(step.words) == 1
        for inner in (*step.substitutions, step.body or []):
            _doubted(inner, wholly=wholly, lone=lone)
    return steps


def _restore_heredocs(steps: list[ShellStep], bodies: dict[str, str]) -> None:
    for step in steps:
        if step.inputs and step.inputs[-1] in bodies:
            step.stdin, step.inputs = bodies[step.inputs[-1]], ()
        for inner in (*step.substitutions, step.body or []):
            _restore_heredocs(inner, bodies)


def _steps(parent: Node, depth: int) -> list[ShellStep]:
    if depth >= MAX_DEPTH:
        return [ShellStep(is_cut=True)]
    steps: list[ShellStep] = []
    pending = parent.children[::-1]
    negated = False
    while pending:
        node = pending.pop()
        kind = node.type
        if kind in _FLATTENED or kind == "negated_command":
            negated = negated or kind == "negated_command"
            pending += node.children[::-1]
        elif kind in _OPERATORS:
            if steps:
                steps[-1].then = _OPERATORS[kind]
        elif kind.endswith("_redirect"):
            if not steps:
                steps.append(ShellStep())
            pending += _redirect(node, steps[-1], depth)[::-1]
        elif step := _step(node, kind, depth):
            step.negated, negated = negated, False
            steps.append(step)
    return steps


def _step(node: Node, kind: str, depth: int) -> ShellStep | None:
    if kind in ("command", "declaration_command"):
        return _command(node, depth)
    if kind in _GROUPS:
        loop = (*node.children_by_field_name("variable"), *node.children_by_field_name("value"))
        words = [_word(each, ShellStep(), MAX_DEPTH) for each in loop if kind == "for_statement"]
        return ShellStep(group=_GROUPS[kind], body=_steps(node, depth + 1), loop=tuple(words))
    if not node.is_named or kind == "comment":
        return None
    step = ShellStep(["test"] if kind == "test_command" else [])
    if kind == "variable_assignment":
        step.assignments = (_word(node, step, depth),)
    else:
        _find_substitutions(node, step, depth)
    return step


def _command(node: Node, depth: int) -> ShellStep:
    step = ShellStep()
    words = step.words
    for before, child in pairwise((node, *node.children)):
        kind = child.type
        if _is_split(before, child):
            if before.type == "variable_assignment" or not words:
                *others, last = step.assignments or ("",)
                step.assignments = (*others, last + _word(child, step, depth))
            else:
                words[-1] += _word(child, step, depth)
        elif kind == "variable_assignment":
            step.assignments += (_word(child, step, depth),)
        elif kind.endswith("_redirect"):
            _redirect(child, step, depth)
        elif kind == "subshell":  # time (make test)
            step.substitutions += (_steps(child, depth + 1),)
        elif kind != "comment":
            words.append(_word(child, step, depth))
    return step


def _is_split(before: Node, after: Node) -> bool:
    """The grammar ends a word at the second `$` of `$a/$b.c`."""
    return (
        before.end_byte == after.start_byte
        and after.type in ("word", "concatenation", "command_name", "number")
        and (before.text or b"").endswith(b"$")
    )


def _redirect(node: Node, step: ShellStep, depth: int) -> list[Node]:
    """Returns what the grammar files under a here-document although it belongs to the list around it."""
    if node.type == "heredoc_redirect":
        return _heredoc(node, step, depth)
    operator, targets = "", list[str]()
    for before, child in pairwise((node, *node.children)):
        if child.type == "file_descriptor" or not child.is_named:
            operator += _text(child)
        elif targets and _is_split(before, child):
            targets[-1] += _word(child, step, depth)
        else:
            targets.append(_word(child, step, depth))
    if operator in (">", ">>", ">|", "1>", "1>>", "&>", "&>>"):
        step.outputs += tuple(targets[:1])
    elif operator in ("2>", "2>>"):
        step.hides_errors = True
    elif operator == "<":
        step.inputs += tuple(targets[:1])
    elif operator == "<<<":
        step.stdin = "".join(targets[:1])
    step.words += targets[1:]  # Arguments that follow a redirection.
    return []


def _heredoc(node: Node, step: ShellStep, depth: int) -> list[Node]:
    rest = []
    for child in node.children:
        if child.type == "heredoc_body":
            step.stdin = _text(child)
            _find_substitutions(child, step, depth)
        elif child.type in ("word", "string", "raw_string", "concatenation"):
            step.words.append(_word(child, step, depth))
        elif not child.type.startswith("heredoc_"):
            rest.append(child)
    return rest


def _text(node: Node) -> str:
    text = (node.text or b"").decode(errors="replace")
    return text if text.isascii() else text.translate(_UNMASK)


def _word(node: Node, step: ShellStep, depth: int) -> str:
    text = _text(node)
    if "'" not in text and '"' not in text and "(" not in text and "`" not in text:
        return _ESCAPE.sub(r"\1", text) if "\\" in text else text
    kind = node.type
    if kind == "raw_string":
        return text[1:-1]
    if kind == "ansi_c_string":
        return text[2:-1].replace("\\n", "\n").replace("\\'", "'")
    if kind in ("concatenation", "command_name", "variable_assignment"):
        return "".join([_word(child, step, depth) for child in node.children])
    if "(" in text or "`" in text:
        _find_substitutions(node, step, depth)
    if kind == "string":
        return _QUOTED_ESCAPE.sub(r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return _ESCAPE.sub(r"\1", text) if kind == "word" else text


def _find_substitutions(top: Node, step: ShellStep, depth: int) -> None:
    found = []
    pending = [top]
    while pending:
        node = pending.pop()
        if node.type in _SUBSTITUTIONS:
            quoted, ticks = top.type in ("string", "heredoc_body"), _text(node).lstrip().startswith("`")
            found.append(_doubted(_steps(node, depth + 1), wholly=quoted and ticks, lone=quoted or ticks))
        else:
            pending += node.named_children[::-1]
    step.substitutions += tuple(found)
