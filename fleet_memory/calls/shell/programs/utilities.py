"""What the everyday command-line utilities do to files."""

import re
from itertools import pairwise
from typing import NamedTuple

from fleet_memory.calls.files import is_secret
from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation
from harness_policy.credentials import is_known_file

WRITERS = names("cat echo printf")
"""Their output is text that the agent wrote, so sending it to a file is an edit. Other output is a log."""
_ANSWERING = names("grep egrep fgrep zgrep rg ag ack diff cmp test which pgrep command type lsof")
"""They exit 1 to say "no"."""

_NEUTRAL = names(
    "cd pushd popd pwd echo printf true export local declare readonly set unset sleep test exit read wc"
    " sort uniq cut tr column paste rev tee dirname basename realpath readlink date xargs"
)
_LOOKUPS = frozenset({("go", "env"), ("git", "rev-parse")})
_GIT_LOOKS = names("status diff log show")
_SEARCHERS = names("grep egrep fgrep zgrep rg ag ack")
_LISTERS = names("find fd fdfind ls tree eza locate which du stat file")
_READERS = {
    **dict.fromkeys(names("cat zcat"), frozenset[str]()),
    **dict.fromkeys(names("less more"), names("-p -P -t -x")),
    "bat": names("-l -r -H -m"),
    "tac": names("-s"),
    "strings": names("-n -t -e"),
    **dict.fromkeys(names("head tail"), names("-n -c --lines --bytes")),
    **dict.fromkeys(names("xxd od hexdump"), names("-l -s -n -N -j -t -A")),
    "nl": names("-b -w -s -v -n -i"),
    "wc": frozenset[str](),
}
_SCRIPTED = {
    **dict.fromkeys(names("sed gsed"), names("-e -f --expression --file")),
    **dict.fromkeys(names("awk gawk"), names("-F -v -f -e --assign --field-separator")),
    "jq": names("-f -L --indent"),
    "yq": names("-f -o -p -I --indent"),
    "perl": names("-e -E"),
}
"""Their first operand is a script, unless an option gives it."""
_YQ_COMMANDS = names("e eval ea eval-all")
_NAMED_VALUES = names("--arg --argjson --slurpfile --rawfile")
_IN_PLACE = re.compile(r"-[nErs]*[iI]|--in-place")
_SUFFIX = re.compile(r"[._~][\w.~-]*|-?(?:bak|backup|orig|old|tmp|inplace)")
_SWITCHES = names(
    "-- --in-place --quiet --silent --regexp-extended --raw-output --compact-output --slurp --sort-keys"
    " --exit-status --number --follow --plain"
)
_SCRIPT_OPTIONS = names("-e -E -f --expression --file --regexp")
_SEARCH_OPTIONS = names(
    "-e -f -A -B -C -m -g -t -T --regexp --file --glob --iglob --type --include --exclude --exclude-dir"
    " --context --max-count"
)
_GLOBS = ("-g", "--glob", "--iglob", "--include")
_NOT_OPENED = names("-i -e --exclude")
"""A key to log in with, and what is left out."""
_FILE_TAKERS = names(
    "Get-Content gc cp mv rm ln scp rsync source touch chmod base64 tar zip diff cmp openssl ssh-add sort"
    " cut uniq"
)


class Use(NamedTuple):
    """What one command of a utility does, and to which files."""

    action: str
    """Empty for a command that only serves others."""
    files: list[str]
    """What it reads, or for an edit what it writes."""
    mentions: list[str]
    """Other files that it opens."""


def use_of(invocation: Invocation) -> Use:
    program, subcommand, arguments = invocation[:3]
    if program in _READERS:
        operands = [name for name in split_options(arguments, _READERS[program])[1] if name[:1] not in "-+"]
        files = _files(operands, arguments, _READERS[program], skipped=False)
        return Use("read" if files else "", files, [])
    if program in _SCRIPTED:
        return _scripted(program, arguments)
    if program in _SEARCHERS:
        options, operands = split_options(arguments, _SEARCH_OPTIONS)
        searched = operands if options.keys() & {"-e", "-f", "--regexp"} else operands[1:]
        return Use("search", [], [*searched, *(options[name] for name in _GLOBS if name in options)])
    if program in _LISTERS or (program == "git" and subcommand in ("grep", "ls-files", "ls-tree")):
        return Use("exec" if program == "find" and "-delete" in arguments else "search", [], [])
    if (program, subcommand) in _LOOKUPS:
        return Use("", [], [])
    takes_files = program in _FILE_TAKERS or invocation.layers[-1][0] == "." or subcommand == "add"
    skipped = _NOT_OPENED if program in ("scp", "rsync", "tar") else ()
    given = pairwise(["", *arguments] if takes_files else [])
    mentions = [word for before, word in given if word[:1] != "-" and before not in skipped]
    return Use("" if program in _NEUTRAL else "exec", [], mentions)


def role_in_status(invocation: Invocation, action: str) -> str:
    """Whether a non-zero status of this command is an `answer`, a failed `look` or failed `work`.

    Empty for a command that hardly ever fails.
    """
    program, subcommand = invocation[:2]
    if program in _ANSWERING or (program, subcommand) == ("git", "grep"):
        return "answer"
    if program == "git" and subcommand in _GIT_LOOKS:
        return "" if {"--quiet", "--exit-code"}.isdisjoint(invocation.arguments) else "answer"
    return "look" if action in ("read", "search") else "work" if action else ""


def deletes_recursively(program: str, arguments: list[str]) -> bool:
    if program == "rm":
        return bool(split_options(arguments)[0].keys() & {"-r", "-R", "--recursive"})
    return program == "rimraf" or (program == "find" and "-delete" in arguments)


def run_by_find(arguments: list[str]) -> list[list[str]]:
    """The command after each `-exec`."""
    commands: list[list[str]] = []
    is_open = False
    for word in arguments:
        if is_open and word not in (";", "+"):
            commands[-1].append(word)
        elif is_open := word in ("-exec", "-execdir", "-ok", "-okdir"):
            commands.append([])
    return [words for words in commands if words]


def _scripted(program: str, arguments: list[str]) -> Use:
    valued = _SCRIPTED[program]
    options, operands = split_options(_without_extras(program, arguments), valued)
    if program == "yq" and operands[:1] and operands[0] in _YQ_COMMANDS:
        del operands[0]
    has_script = options.keys() & _SCRIPT_OPTIONS & valued
    files = _files(operands if has_script else operands[1:], arguments, valued, skipped=not has_script)
    if "-i" in options or "--in-place" in options:
        return Use("edit", files, [])
    if program == "perl":
        return Use("exec", [], files)
    return Use("read" if files else "", files, [])


def _without_extras(program: str, arguments: list[str]) -> list[str]:
    """Without backup suffixes, variables and the like, which would shift the script into a file's place."""
    words: list[str] = []
    skip = 0
    for before, word in pairwise(["", *arguments]):
        if skip or not word:
            skip = max(skip - 1, 0)
        elif word in ("--args", "--jsonargs"):
            break
        elif word in _NAMED_VALUES:
            skip = 2
        # BSD sed takes the suffix as a word of its own.
        elif (
            before[:1] == "-"
            and _IN_PLACE.fullmatch(before)
            and program != "perl"
            and _SUFFIX.fullmatch(word)
        ):
            continue
        elif program != "perl" or word[:2] not in ("-M", "-m", "-I"):
            words.append(word.partition(".")[0] if word[:2] in ("-i", "-p") else word)
    return words


def _files(operands: list[str], arguments: list[str], valued: frozenset[str], *, skipped: bool) -> list[str]:
    """An unknown long option's value would be taken for a file, or for the `skipped` script."""
    if not operands or "--" not in "".join(arguments):
        return operands
    values = [
        word
        for option, word in pairwise(arguments)
        if option[:2] == "--" and "=" not in option and option not in valued and option not in _SWITCHES
    ]
    doubted = {*values, *(operands[:1] if values and skipped else ())}
    return [word for word in operands if word not in doubted or is_known_file(word) or is_secret(word)]
