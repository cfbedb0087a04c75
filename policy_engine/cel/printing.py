"""The normal form of an expression, which is hashed. Hashes are stored: the output must never change."""

from policy_engine.cel.overloads import METHODS
from policy_engine.cel.tree import (
    Aggregate,
    Call,
    Comprehension,
    Field,
    Literal,
    Node,
    Selector,
    Variable,
    children,
)

_INFIX = ("&&", "||", "==", "!=", "<", "<=", ">", ">=", "in", "+", "-", "*", "/", "%")


def normalised(node: Node) -> str:
    """ASCII text with every operation in brackets, times in microseconds and variables numbered."""
    match node:
        case Literal():
            return _literal(node)
        case Field():
            return f"event.{node.name}"
        case Variable():
            return f"v{node.level}"
        case Call():
            return _call(node.function, [normalised(argument) for argument in node.arguments])
        case Comprehension():
            over, *bodies = map(normalised, children(node))
            return f"{over}.{node.macro}(v{node.level}, {', '.join(bodies)})"
        case Aggregate():
            field = [f'"{node.field}"'] if node.field else []
            selectors = [_selector(selector) for selector in (node.selector, node.reset) if selector]
            return _call(node.function, [*field, *selectors, f'duration("{node.window}us")'])
    return "now"


def _call(function: str, parts: list[str]) -> str:
    if function in _INFIX:
        return "(" + f" {function} ".join(parts) + ")"
    match function:
        case "!" | "neg":
            return f"({'!' if function == '!' else '-'}{parts[0]})"
        case "?:":
            return f"({parts[0]} ? {parts[1]} : {parts[2]})"
        case "[]":
            return f"{parts[0]}[{parts[1]}]"
        case "invokes":
            return f"invokes({parts[1]})"
        case "list":
            return f"[{', '.join(parts)}]"
        case "map":
            return "{" + ", ".join(sorted(map("{}: {}".format, parts[::2], parts[1::2]))) + "}"
    if function in METHODS:
        return f"{parts[0]}.{function}({', '.join(parts[1:])})"
    return f"{function}({', '.join(parts)})"


def _selector(selector: Selector) -> str:
    return _call("map", [text for key, value in selector for text in (f'"{key}"', normalised(value))])


def _literal(node: Literal) -> str:
    match node.value:
        case None:
            return "null"
        case bool(truth):
            return "true" if truth else "false"
        case str(text):
            return '"' + "".join(_character(ord(char), "\\U{:08x}") for char in text) + '"'
        case bytes(data):
            return 'b"' + "".join(_character(byte, "\\x{:02x}") for byte in data) + '"'
    forms = {"uint": "{}u", "duration": 'duration("{}us")', "timestamp": "timestamp({}us)"}
    return forms.get(node.type.name, "{!r}").format(node.value)


def _character(code: int, escape: str) -> str:
    return chr(code) if 32 <= code < 127 and chr(code) not in '"\\' else escape.format(code)
