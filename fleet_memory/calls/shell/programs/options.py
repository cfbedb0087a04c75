"""Telling a program's options from its operands."""

from collections.abc import Callable, Container, Sequence

from harness_policy.credentials import has_known_extension, names, names_credential

__all__ = ["EVERYDAY", "names", "split_command", "split_options"]

EVERYDAY = names("awk cat cd cut echo grep head jq ls nl printf pwd rg sed sort tail tr true uniq wc")
"""Most commands are of these, so they get short cuts. They run no other program, and reach no other host."""

_MAX_UNKNOWN_OPTIONS = 8


def split_options(
    words: Sequence[str], valued: Container[str] = (), *, leading: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Options with their values, and operands. `-ab` gives `-a` and `-b`; `valued` options take a value,
    and so do those named like a credential.

    With `leading`, options end at the first operand, as they do for a program that runs another.
    """
    options: dict[str, str] = {}
    operands: list[str] = []
    rest = iter(words)
    is_credential = False
    for word in rest:
        if (
            is_credential
            and word[:1] != "-"
            and not ("/" in word and has_known_extension(word) and ":" not in word)
        ):
            is_credential = False
            continue
        is_credential = len(word) > 3 and word[0] == "-" and word not in valued and _takes_credential(word)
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


def split_command(
    words: Sequence[str],
    valued: Container[str],
    switches: Container[str],
    is_known: Callable[[str], bool],
    operands: int = 0,
) -> tuple[dict[str, str], list[str], bool]:
    """Leading options, the (sub)command after them and `operands`, and whether it surely is one.

    The word after an option that is in neither table may be its value. If that word is not known and a
    later reading gives one that is, the later reading holds.
    """
    options, rest = split_options(words, valued, leading=True)
    first = rest[operands:]
    for _ in range(_MAX_UNKNOWN_OPTIONS):
        before = words[: len(words) - len(rest)]
        is_sure = not _may_want_value(before, valued, switches)
        command = rest[operands:]
        if not command or is_known(command[0]) or (is_sure and command == first):
            return options, command or first, bool(command)
        if is_sure:
            break
        words = rest[1:]
        later, rest = split_options(words, valued, leading=True)
        options |= later
    return options, first, False


def _may_want_value(options: Sequence[str], valued: Container[str], switches: Container[str]) -> bool:
    last = options[-1] if options else ""
    if last[:1] != "-" or last == "--" or "=" in last or last.startswith("--no-") or last in switches:
        return False
    if last[1:2] == "-":
        return True
    letters = [f"-{letter}" for letter in last[1:32]]
    return not any(each in valued for each in letters) and not all(each in switches for each in letters)


def _takes_credential(option: str) -> bool:
    return "=" not in option and names_credential(option)
