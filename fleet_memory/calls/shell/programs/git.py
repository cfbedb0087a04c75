"""The flags that a git command earns."""

import re
from collections.abc import Callable, Mapping, Sequence

from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation

_COMMIT = names(
    "-m -F -C -c -t --message --file --author --date --reuse-message --reedit-message --fixup --squash"
    " --template --trailer --cleanup"
)
_PUSH = names("-o --push-option --repo --receive-pack --exec")
_NEW_BRANCH = names("-b -B -c -C --orphan --create")
_HOOKS_OFF = {"HUSKY": "0", "LEFTHOOK": "0", "HUSKY_SKIP_HOOKS": "1", "OVERCOMMIT_DISABLE": "1"}
_NO_HOOKS_FOLDER = re.compile(r"core\.hookspath=(?:/dev/null)?", re.I)
# `git checkout NAME` takes a branch or a file, and only the name can tell which.
_FILE_LIKE = re.compile(r"\.|\.\.?/.*|.*[/*]|.*\*.*|.*\.[A-Za-z]{2,5}|.*[A-Za-z]\.[ch]|.*(?:Make|Docker)file")


def git_flags(
    git: Invocation, environment: Mapping[str, str], branch: str, defaults: Sequence[str]
) -> set[str]:
    """`branch` is the one checked out, if known."""
    subcommand, arguments = git.subcommand, git.arguments
    if arguments[-1:] in (["--help"], ["-h"]):
        return set()
    if subcommand in _DISCARDS:
        return {"discards-work"} if _DISCARDS[subcommand](arguments) else set()
    if subcommand == "rm":
        options = split_options(arguments)[0].keys()
        return (
            {"recursive-delete"}
            if "-r" in options and not options & {"--cached", "-n", "--dry-run"}
            else set()
        )
    if subcommand == "commit":
        flags = _commit(arguments)
    elif subcommand == "push":
        flags = _push(arguments, branch, defaults)
    else:
        return set()
    settings = git.layers[-1][: -len(arguments) - 1]
    turned_off = environment.get("SKIP") or any(
        environment.get(name) == off for name, off in _HOOKS_OFF.items()
    )
    if flags and (turned_off or any(map(_NO_HOOKS_FOLDER.fullmatch, settings))):
        flags.add("skips-hooks")
    return flags


def branch_after(git: Invocation, branch: str) -> str:
    if git.subcommand not in ("checkout", "switch"):
        return branch
    options, operands = split_options(git.arguments, _NEW_BRANCH)
    for name in options:
        if name in _NEW_BRANCH:
            return options[name]
    if "--" in options or len(operands) != 1 or _FILE_LIKE.fullmatch(operands[0][-200:]):
        return branch
    return "" if "--detach" in options else operands[0]


def _commit(arguments: list[str]) -> set[str]:
    # The values of -S and -u are optional and attached: `-uno` holds no `-n`.
    options, _ = split_options(
        [word[:2] if word[:2] in ("-S", "-u") else word for word in arguments], _COMMIT
    )
    if "--dry-run" in options:
        return set()
    return {"commit", "skips-hooks"} if "-n" in options or "--no-verify" in options else {"commit"}


def _push(arguments: list[str], branch: str, defaults: Sequence[str]) -> set[str]:
    options, operands = split_options(arguments, _PUSH)
    if "-n" in options or "--dry-run" in options:
        return set()
    flags = {"push"}
    refspecs = operands[1:]
    # --force and a leading + both override a lease.
    if options.keys() & {"-f", "--force", "--mirror"} or any(refspec.startswith("+") for refspec in refspecs):
        flags.add("force-push")
    if "--no-verify" in options:
        flags.add("skips-hooks")
    targets = [refspec.lstrip("+").rpartition(":")[2].removeprefix("refs/heads/") for refspec in refspecs]
    if not targets and "--tags" not in options:
        targets = ["HEAD"]
    if options.keys() & {"--all", "--branches", "--mirror"} or any(
        (branch if target in _CURRENT_BRANCH else target) in defaults for target in targets
    ):
        flags.add("pushes-default")
    return flags


def _reset(arguments: list[str]) -> bool:
    return "--hard" in split_options(arguments)[0]


def _clean(arguments: list[str]) -> bool:
    options = split_options(arguments, ("-e", "--exclude"))[0].keys()
    return bool(options & {"-f", "--force"}) and not options & {"-n", "--dry-run"}


def _checkout(arguments: list[str]) -> bool:
    options, operands = split_options(arguments, _NEW_BRANCH)
    if options.keys() & {"-f", "--force"}:
        return True
    if not operands or options.keys() & _NEW_BRANCH or arguments[-1] == "--":
        return False
    return (
        bool(options.keys() & {"--", "--ours", "--theirs"})
        or len(operands) > 1
        or bool(_FILE_LIKE.fullmatch(operands[0][-200:]))
    )


def _switch(arguments: list[str]) -> bool:
    return bool(split_options(arguments, _NEW_BRANCH)[0].keys() & {"-f", "--force", "--discard-changes"})


def _restore(arguments: list[str]) -> bool:
    options = split_options(arguments, ("-s", "--source"))[0].keys()
    return bool(options & {"-W", "--worktree"}) or not options & {"-S", "--staged"}


_CURRENT_BRANCH = ("HEAD", "@", "$(git branch --show-current)", "$(git rev-parse --abbrev-ref HEAD)")
_DISCARDS: dict[str, Callable[[list[str]], bool]] = {
    "reset": _reset,
    "clean": _clean,
    "checkout": _checkout,
    "switch": _switch,
    "restore": _restore,
}
