"""The `commands` of a shell call: each simple command as the text that is stored."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.calls.scrub import CUT, LEFT_OUT, SECRET, visible
from fleet_memory.calls.shell.parsing.syntax import UNREAD, ShellStep, parse
from fleet_memory.calls.shell.programs.options import names
from fleet_memory.calls.shell.programs.private import public_words
from fleet_memory.calls.shell.programs.utilities import use_of
from fleet_memory.calls.shell.programs.wrappers import SHELLS, Invocation, unwrap
from harness_policy.credentials import is_known_program, is_known_subcommand

_PRINTERS = names("echo printf print yes Write-Output Set-Content Add-Content Out-File")
_DATABASES = names("psql mysql mariadb sqlite3 duckdb sqlcmd mongosh clickhouse-client")
_EDITORS = names("sed gsed perl yq awk gawk")
_RUNS_PACKAGES = names("pnpm yarn bun")
_REMOTE = names("ssh watch tmux screen")
"""A word of theirs with a space in it is a script."""
_PLAIN = re.compile(rf"""(?:[^\s'"\\;&|<>()`#]|{SECRET}|{LEFT_OUT}|{CUT}|(?<=.)\#)++""")
_SUBSTITUTION = re.compile(r"(?:[$<>]\(|`).*", re.S)
_STORED_WORD = re.compile(r"""(?:[^ ';"]++|'[^']*+'|"'")++""")
_STORED_COMMAND = re.compile(r"""(?:[^';"]++|'[^']*+'|"'")++""")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_CMDLET = re.compile(r"[A-Z][a-z]+-[A-Za-z]+")
_VERSIONED = re.compile(r"@(?:latest|next|[v^~]?\d[\d.]*)$|^@|/@")
_MAY_BE_IN_PLACE = re.compile(r"-.*i", re.S).match
_MAX_WORDS = 512
_MAX_NESTING = 2
_ROOM = MAX_STRING_BYTES - len(CUT) - 1


def commands_of(invocation: Invocation, step: ShellStep, hides_output: bool, nesting: int = 0) -> list[str]:
    """The command, after the one that runs it in a container. Variables stay as they are written.

    With `hides_output`, what it prints goes to a file or to another program.
    """
    written = step.words
    if step.substitutions:  # Their commands are listed on their own.
        written = [_SUBSTITUTION.sub(_elided, word) for word in written]
    layers, found = invocation.layers, []
    for outer, inner in pairwise(layers):
        if outer[0] == "docker":
            found.append(_line(public_words(written[-len(outer) : -len(inner)][:_MAX_WORDS])))
    words = written[-len(layers[-1]) :]
    if step.may_be_text:
        known = invocation.programs[-1:] if is_known_program(invocation.program) else []
        return [f"{name} {CUT}" if len(words) > len(name.split()) else name for name in known]
    is_cut = len(words) > _MAX_WORDS
    words = _without_text(invocation, words[:_MAX_WORDS], hides_output, bool(step.outputs), nesting)
    if "$" in words[0] and is_known_program(invocation.program):
        words[0] = invocation.program
    kept = public_words(words)
    if _may_be_password(invocation, words[0]):
        kept[0], is_cut = SECRET, is_cut or " " in words[0]
    found.append(_line(kept, is_cut))
    # `pnpm prisma migrate` runs prisma, but the text does not tell such a program from a package's script.
    if (
        invocation.program in _RUNS_PACKAGES
        and kept[1:]
        and is_known_program(kept[1])
        and not is_known_subcommand(kept[1])
    ):
        found.append(_line(kept[1:], is_cut))
    return found


def commands_in(text: str) -> list[str]:
    """Of a script, or of a command that was stored before, whose `<secret>` is no redirection."""
    return stored_commands(text) or _listed(parse(text), False, 0)


def stored_commands(text: str) -> list[str]:
    """Cleaned word by word, if it has our marks and is written as we write commands. Else empty."""
    if not any(mark in text for mark in (SECRET, LEFT_OUT, CUT, "$(...)")):
        return []
    commands = [_STORED_WORD.findall(each) for each in _STORED_COMMAND.findall(text)]
    commands = [[_unquoted(word) for word in words] for words in commands if words]
    if "; ".join(" ".join(map(_quoted, words)) for words in commands) != text:
        return []
    if any(_ASSIGNMENT.match(words[0]) for words in commands):
        return []
    found = []
    for words in commands:
        kept = words[:-1] if words[-1] == CUT else words
        found.append(_line(public_words(kept), kept is not words) if kept else CUT)
    return found


def hides_output(steps: Sequence[ShellStep], index: int) -> bool:
    """Whether a step's output goes to a file or a pipe. What a database is given is a command, and stays."""
    step = steps[index]
    if step.then != "|" or index + 1 == len(steps):
        return bool(step.outputs) and any(not path.startswith("/dev/") for path in step.outputs)
    return _DATABASES.isdisjoint(steps[index + 1].words)


def _may_be_password(invocation: Invocation, first: str) -> bool:
    """As after `TOKEN= `, or when it is typed at a prompt."""
    if is_known_program(first) or first[:1] == "$" or _CMDLET.fullmatch(first):
        return False
    if invocation.program not in invocation.programs:
        return first not in (".", ":", "[")
    return "@" in first and not _VERSIONED.search(first)


def _elided(substitution: re.Match[str]) -> str:
    text = substitution[0]
    end = text.rfind("`" if text[0] == "`" else ")")
    return "$(...)" + (text[end + 1 :] if end > 0 and "`" not in text[end + 1 :] else "")


def _without_text(
    invocation: Invocation, words: list[str], hides_output: bool, step_writes: bool, nesting: int
) -> list[str]:
    program = invocation.program
    if program in ("apply_patch", "applypatch") or (
        program in _PRINTERS and (hides_output or program[0] < "a")
    ):
        return [words[0], *[LEFT_OUT][: len(words) - 1]]
    may_edit = program in _EDITORS and (step_writes or any(map(_MAY_BE_IN_PLACE, invocation.arguments)))
    if may_edit and ((use := use_of(invocation)).action == "edit" or step_writes):
        kept = [word if word in use.files or _is_switch(word) else LEFT_OUT for word in words[1:]]
        return [words[0], *kept]
    for index, word in enumerate(words):
        if " " in word and index and (program in _REMOTE or _follows_shell(words, index)):
            words[index] = cleaned_script(word, nesting + 1)
    return words


def _is_switch(word: str) -> bool:
    return not word or (
        word[0] == "-" and len(word) < 20 and word.replace("-", "").replace(".", "").isalnum()
    )


def _follows_shell(words: list[str], index: int) -> bool:
    before = [word.rpartition("/")[2] for word in words[max(index - 4, 0) : index]]
    return (
        before[-1][:1] == "-" and before[-1][-1] == "c" and ("su" in before or not SHELLS.isdisjoint(before))
    )


def cleaned_script(script: str, nesting: int = 1) -> str:
    """A script that runs elsewhere stays one word, and is cleaned as one that runs here."""
    if nesting > _MAX_NESTING:
        return CUT
    return "; ".join(dict.fromkeys(_listed(parse(script), False, nesting)))


def _listed(steps: list[ShellStep], hides: bool, nesting: int) -> list[str]:
    found = []
    for index, step in enumerate(steps):
        step_hides = hides or hides_output(steps, index)
        for inner in step.substitutions:
            found += _listed(inner, True, nesting)
        if step.body is not None:
            found += _listed(step.body, step_hides, nesting)
        elif step.words and step.words != [UNREAD]:
            invocation = unwrap(step.words, step.assignments, is_sure=not step.may_be_text)
            found += commands_of(invocation, step, step_hides, nesting)
        found += [CUT] * step.is_cut
    return found


def _line(words: list[str], is_cut: bool = False) -> str:
    """Past the limit the longest words are shortened first, so that one long word hides no other."""
    line = " ".join(map(_quoted, words))
    is_cut = is_cut or CUT in line
    if len(line.encode()) > _ROOM:
        is_cut = True
        for limit in (800, 400, 200, 100):
            quoted = [_quoted(word if len(word) <= limit else word[:limit] + CUT) for word in words]
            if len((line := " ".join(quoted)).encode()) <= _ROOM:
                break
        else:
            line = _first_words(quoted)
    return f"{line} {CUT}" if is_cut else line


def _first_words(words: list[str]) -> str:
    """As many as fit, options before the later operands."""
    room, kept = _ROOM, set()
    for index in sorted(range(len(words)), key=lambda n: n > 7 and words[n][0] != "-"):
        room -= len(words[index].encode()) + 1
        if room < 0:
            break
        kept.add(index)
    return " ".join(words[index] for index in sorted(kept))


@lru_cache(4096)
def _quoted(word: str) -> str:
    """Only what would split or end the word is quoted, so `~`, `$HOME` and `*` read as they were written."""
    word = visible(word)
    return word if _PLAIN.fullmatch(word) else "'" + word.replace("'", "'\"'\"'") + "'"


def _unquoted(word: str) -> str:
    return word[1:-1].replace("'\"'\"'", "'") if word[0] == "'" else word
