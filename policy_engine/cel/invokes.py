"""What `invokes("docker compose down -v")` asks of a command, as RE2 patterns that must all match it."""

import re
import shlex
from functools import lru_cache

from policy_engine.cel.errors import Fault
from policy_engine.cel.tree import Literal, Node

_MAX_WORDS = 16
_MAX_CHARACTERS = 400
_OPERATOR = re.compile(r"[|&;<>()]+")
_WORD = r"""(?:[^ '"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_SKIP = f"(?: +{_WORD})* +"
_END = "(?: |$)"
_CLUSTER = re.compile(r"-[A-Za-z0-9]+")
_WITHOUT_CLUSTERS = ("find", "go", "terraform", "tofu", "java", "openssl", "ffmpeg", "xcodebuild")
"""Their long options have one dash: `find -delete`."""


def check_invoked(node: Node) -> None:
    if not isinstance(node, Literal):
        raise Fault.NOT_LITERAL.at(node, what="command")
    text = str(node.value)
    try:
        words = shlex.split(text[: _MAX_CHARACTERS + 1])
    except ValueError:
        raise Fault.COMMAND_QUOTE.at(node) from None
    if len(words) > _MAX_WORDS or len(text) > _MAX_CHARACTERS:
        raise Fault.COMMAND_LENGTH.at(node, words=_MAX_WORDS, characters=_MAX_CHARACTERS)
    if not words or not words[0].rpartition("/")[2] or words[0][0] == "-" or "=" in words[0]:
        raise Fault.COMMAND_PROGRAM.at(node, found=text)
    if operator := next(filter(_OPERATOR.fullmatch, words), None):
        raise Fault.COMMAND_OPERATOR.at(node, found=operator)


@lru_cache(1024)
def patterns_of(text: str) -> tuple[str, ...]:
    """A word after an option may be an operand, or that option's value, which moves with it."""
    program, *words = shlex.split(text)
    program = program.rpartition("/")[2]
    name = _escaped(program)
    start = rf"""(?s)^(?:(?:[^ '"]*/)?{name}(?:@[^ /]*)?|'(?:[^']*/)?{name}'|"(?:[^"]*/)?{name}")"""
    follows_option = [
        n > 0 and _is_option(words[n - 1]) and "=" not in words[n - 1] for n in range(len(words))
    ]

    def in_order(also: int | None = None) -> str:
        chosen = (
            w for n, w in enumerate(words) if not _is_option(w) and (n == also or not follows_option[n])
        )
        return "".join(_SKIP + _whole(word) for word in chosen) + _END

    tails = [in_order()]
    for n, word in enumerate(words):
        if _is_option(word):
            tails += [_SKIP + form for form in _option(word, program not in _WITHOUT_CLUSTERS)]
        elif follows_option[n]:
            tails.append(f"(?:{in_order(n)}|{_SKIP}{_valued(words[n - 1], word)})")
    return tuple(dict.fromkeys(start + tail for tail in tails))


def _is_option(word: str) -> bool:
    return word[:1] == "-" and word not in ("-", "--")


def _option(word: str, has_clusters: bool) -> list[str]:
    name, equals, value = word.partition("=")
    if equals:
        return [_valued(name, value)]
    if has_clusters and _CLUSTER.fullmatch(word):
        return [f"""(?:-[A-Za-z0-9]*{letter}[A-Za-z0-9]*{_END}|['"]?-{letter})""" for letter in word[1:]]
    # Programs whose long options have one dash take them with two as well.
    dashes = "" if word[1] == "-" else "-?"
    alone = f"(?:{dashes}{_escaped(word)}|{_whole(word)}){_END}"
    return [f"""(?:{alone}|['"]?{dashes}{_escaped(word)}=)"""]


def _valued(option: str, value: str) -> str:
    forms = [f"{_escaped(option)}(?: +|=){_whole(value)}", _whole(f"{option}={value}")]
    if len(option) == 2:
        forms.append(_whole(option + value))
    return f"(?:{'|'.join(forms)}){_END}"


def _whole(word: str) -> str:
    forms = [shlex.quote(word), f"'{word}'", f'"{word}"', *([word] if word and " " not in word else [])]
    return f"(?:{'|'.join(map(_escaped, dict.fromkeys(forms)))})"


def _escaped(text: str) -> str:
    return "".join(char if char.isascii() and char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)
