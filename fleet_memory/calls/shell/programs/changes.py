"""The files that a command makes, moves or removes."""

import posixpath
from itertools import takewhile

from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation

_VALUED = names("-t -S --target-directory --suffix")
_OF_EACH_OPERAND = {
    **dict.fromkeys(names("rm rmdir unlink rimraf trash tee"), frozenset[str]()),
    "touch": names("-d -r -t"),
    "truncate": names("-s -r"),
}
_OF_THE_LAST = {
    **dict.fromkeys(names("cp mv ln"), _VALUED),
    "install": _VALUED | names("-m -o -g"),
    "rsync": names("-e --exclude --include --filter"),
}
_REMOVING = names("-delete rm")


def changed_by(invocation: Invocation) -> list[str]:
    program, subcommand, arguments = invocation[:3]
    if program == "git" and subcommand in ("rm", "mv"):
        if not split_options(arguments)[0].keys().isdisjoint(("-n", "--dry-run")):
            return []
        program = subcommand
    if program in _OF_EACH_OPERAND:
        return split_options(arguments, _OF_EACH_OPERAND[program])[1]
    if program in _OF_THE_LAST:
        return _transferred(program, *split_options(arguments, _OF_THE_LAST[program]))
    if program == "find" and not _REMOVING.isdisjoint(arguments):
        return [f"{start}/" for start in takewhile(lambda word: word[:1] not in "-(!", arguments)]
    return [word[3:] for word in arguments if word.startswith("of=")] if program == "dd" else []


def _transferred(program: str, options: dict[str, str], sources: list[str]) -> list[str]:
    """A copy changes only its target. The text tells that a target is a folder, or it counts as a file."""
    folder = options.get("-t") or options.get("--target-directory")
    if not folder and len(sources) < 2:
        return []
    target = folder or sources.pop()
    targets = [target]
    if folder or len(sources) > 1 or target.endswith("/") or target in (".", ".."):
        targets = [posixpath.join(target, posixpath.basename(source.rstrip("/"))) for source in sources]
    return [*sources, *targets] if program == "mv" else targets
