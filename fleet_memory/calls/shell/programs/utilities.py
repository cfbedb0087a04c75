"""What the everyday command-line utilities do to files."""

from typing import NamedTuple

from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation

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
    **dict.fromkeys(names("cat bat less more tac zcat strings"), frozenset[str]()),
    **dict.fromkeys(names("head tail"), names("-n -c --lines --bytes")),
    **dict.fromkeys(names("xxd od hexdump"), names("-l -s -n -N -j -t -A")),
    "nl": names("-b -w -s -v -n -i"),
    "wc": frozenset[str](),
}
_SCRIPTED = {
    **dict.fromkeys(names("sed gsed"), names("-e -f --expression --file")),
    **dict.fromkeys(names("awk gawk"), names("-F -v -f")),
    **dict.fromkeys(names("jq yq"), names("-f --arg --argjson")),
    "perl": names("-e -E"),
}
"""Their first operand is a script, unless an option gives it."""
_SCRIPT_OPTIONS = names("-e -E -f --expression --file --regexp")
_SEARCH_OPTIONS = names(
    "-e -f -A -B -C -m -g -t -T --regexp --file --glob --iglob --type --include --exclude --exclude-dir"
    " --context --max-count"
)
_FILE_TAKERS = names(
    "cp mv rm ln scp rsync source touch chmod base64 tar zip diff cmp openssl ssh-add sort cut uniq"
)


class Use(NamedTuple):
    action: str
    """Empty for a command that only serves others."""
    files: list[str]
    """What it reads, or for an edit what it writes."""
    mentions: list[str]
    """Other files that it opens."""


def use_of(invocation: Invocation) -> Use:
    program, subcommand, arguments = invocation[:3]
    if program in _READERS:
        files = [name for name in split_options(arguments, _READERS[program])[1] if name[:1] not in "-+"]
        return Use("read" if files else "", files, [])
    if program in _SCRIPTED:
        return _scripted(program, arguments)
    if program in _SEARCHERS:
        options, operands = split_options(arguments, _SEARCH_OPTIONS)
        return Use("search", [], operands if options.keys() & {"-e", "-f", "--regexp"} else operands[1:])
    if program in _LISTERS or (program == "git" and subcommand in ("grep", "ls-files", "ls-tree")):
        return Use("exec" if program == "find" and "-delete" in arguments else "search", [], [])
    if (program, subcommand) in _LOOKUPS:
        return Use("", [], [])
    takes_files = program in _FILE_TAKERS or invocation.layers[-1][0] == "." or subcommand == "add"
    return Use("" if program in _NEUTRAL else "exec", [], split_options(arguments)[1] if takes_files else [])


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


def run_by_find(arguments: list[str]) -> list[str]:
    """The command after `-exec`, if any."""
    for start, word in enumerate(arguments, 1):
        if word in ("-exec", "-execdir"):
            rest = arguments[start:]
            return rest[: next((end for end, last in enumerate(rest) if last in (";", "+")), None)]
    return []


def _scripted(program: str, arguments: list[str]) -> Use:
    # BSD sed takes the backup suffix as a word of its own, which is usually empty.
    words = [word.partition(".")[0] if word[:2] in ("-i", "-p") else word for word in arguments if word]
    valued = _SCRIPTED[program]
    options, operands = split_options(words, valued)
    files = operands if options.keys() & _SCRIPT_OPTIONS & valued else operands[1:]
    if "-i" in options or "--in-place" in options:
        return Use("edit", files, [])
    if program == "perl":
        return Use("exec", [], files)
    if "--arg" in options or "--argjson" in options:  # Each takes two words.
        files = []
    return Use("read" if files else "", files, [])
