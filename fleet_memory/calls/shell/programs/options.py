"""Telling a program's options from its operands."""

from collections.abc import Container, Sequence


def names(text: str) -> frozenset[str]:
    """A set of words, written as one string so that tables stay short."""
    return frozenset(text.split())


def split_options(
    words: Sequence[str], valued: Container[str] = (), *, leading: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Options with their values, and operands. `-ab` gives `-a` and `-b`; `valued` options take a value.

    With `leading`, options end at the first operand, as they do for a program that runs another.
    """
    options: dict[str, str] = {}
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            options["--"] = ""
            break
        if len(word) < 2 or word[0] != "-":
            operands.append(word)
            if leading:
                break
        elif word[1] == "-" or word in valued:
            name, equals, value = word.partition("=")
            options[name] = next(rest, "") if name in valued and not equals else value
        else:
            for position, letter in enumerate(word[1:32], 2):
                name = "-" + letter
                if name in valued:
                    options[name] = word[position:] or next(rest, "")
                    break
                options[name] = ""
    operands += rest
    return options, operands
