"""Showing text that came from an agent, a rule or a file."""

import shlex


def printable(text: str) -> str:
    """`text` on one line, with control and invisible characters spelt out, so it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 fire`, `1,200 fires`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def clipped(text: str, most: int) -> str:
    """At most `most` characters. The middle goes, since ids and paths differ at their ends."""
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"


def shell_word(text: str) -> str:
    """`text` as one printable word for bash or zsh."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\'!" else f"\\x{byte:02x}"
        for byte in text.encode(errors="surrogateescape")
    )
    return f"$'{''.join(escaped)}'"


def storable(argument: str) -> str:
    """A command's argument, which need not be UTF-8, as text that the store takes."""
    return argument.encode(errors="backslashreplace").decode()
