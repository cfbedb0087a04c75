"""The flags that a git command earns."""

import re
from collections.abc import Callable, Mapping, Sequence

from fleet_memory.calls.places import checkout_takes_as_path
from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation

_NEW_BRANCH = names("-b -B -c -C --orphan --create --force-create")
_VALUED = {
    "commit": names(
        "-m -F -C -c -t --message --file --author --date --reuse-message --reedit-message --fixup --squash"
        " --template --trailer --cleanup"
    ),
    "push": names("-o --push-option --repo --receive-pack --exec"),
    "merge": names("-m -F -s -X --message"),
    "clean": names("-e --exclude"),
    "checkout": _NEW_BRANCH,
    "switch": _NEW_BRANCH,
    "restore": names("-s --source"),
    "stash": names("-m --message"),
    "worktree": names("-b -B --reason"),
}
_LONG = {
    "commit": names("--dry-run --no-verify --no-verbose --verify --verbose --message --date"),
    "push": names(
        "--force --force-with-lease --force-if-includes --follow-tags --no-force --mirror --delete --dry-run"
        " --prune --progress --no-verify --no-verbose --verify --verbose --all --atomic --branches --tags"
    ),
    "merge": names("--no-verify --no-verbose"),
    "reset": names("--hard"),
    "clean": names("--force --dry-run"),
    "checkout": names("--force --ours --orphan --overlay --theirs --track --merge --conflict --detach"),
    "switch": names("--force --force-create --discard-changes --detach"),
    "restore": names("--staged --source --worktree --ours --overlay --theirs --merge --conflict"),
    "branch": names("--delete --force --format --remotes"),
    "worktree": names("--force"),
}
"""Git takes any unambiguous start of a long option. These matter here, or make such a start ambiguous."""
_HOOKS_OFF = {
    "HUSKY": ("0",),
    "LEFTHOOK": ("0", "false"),
    **dict.fromkeys(("HUSKY_SKIP_HOOKS", "OVERCOMMIT_DISABLE", "SKIP_SIMPLE_GIT_HOOKS"), ("1", "true")),
}
_NO_HOOKS_FOLDER = re.compile(
    r"core\.hookspath=(?:|nul|/dev/null|/tmp\b.*|\$\(mktemp.*|.*(?:none|empty).*)", re.I
)
_FILE_LIKE = re.compile(
    r"\.\w[\w.-]*|.*\.[A-Za-z]{2,6}|.*[A-Za-z]\.[chmr]|.*(?:Make|Docker|Gem|Just|Proc|Rake)file|README|LICENSE"
    r"|(?:src|lib|pkg|cmd|internal|tests|scripts|packages|vendor|public|assets)(?:/.*)?"
)
_BRANCH_LIKE = re.compile(
    r"(?:feat|feature|fix|bugfix|hotfix|chore|release|refactor|perf|wip|dependabot|renovate|origin|upstream"
    r"|refs|tags)/.*|v?\d+\.[\w.-]*"
)
_PATHSPEC = re.compile(r"\.\.?(?:/.*)?|[:/].*|.*/|.*\*.*")
_OF_A_CONFLICT = names("--ours --theirs -2 -3 -m --merge --conflict MERGE_HEAD REBASE_HEAD CHERRY_PICK_HEAD")
_CURRENT_BRANCH = ("HEAD", "@", "$(git branch --show-current)", "$(git rev-parse --abbrev-ref HEAD)")


def git_flags(
    git: Invocation, environment: Mapping[str, str], branch: str, defaults: Sequence[str], folder: str
) -> set[str]:
    """`branch` is the one checked out, if known."""
    subcommand = git.subcommand
    if subcommand not in _FLAGGED or git.arguments[-1:] in (["--help"], ["-h"]):
        return set()
    options, operands = _split(git)
    given = set(options)
    if "--dry-run" in given or ("-n" in given and subcommand not in ("commit", "merge")):
        return set()
    is_given_files = "xargs" in git.programs and subcommand == "checkout" and "--" in given
    if is_given_files or restored_files(git, folder):
        is_conflict = _OF_A_CONFLICT & {*given, *operands[:1], *options.values()}
        return set() if is_conflict else {"discards-work"}
    if subcommand in _DISCARDS:
        return {"discards-work"} if _DISCARDS[subcommand](given, operands) else set()
    if subcommand == "rm":
        return {"recursive-delete"} if "-r" in given and "--cached" not in given else set()
    if subcommand == "config":
        turns_off = len(operands) > 1 and _NO_HOOKS_FOLDER.fullmatch("=".join(operands[-2:]))
        return {"skips-hooks"} if turns_off else set()
    if subcommand not in ("commit", "push", "merge"):
        return set()
    flags = _push(given, operands[1:], branch, defaults) if subcommand == "push" else {subcommand} - {"merge"}
    settings = git.layers[-1][: -len(git.arguments) - 1]
    if (
        "--no-verify" in given
        or (subcommand == "commit" and "-n" in given)
        or environment.get("SKIP")
        or any(environment.get(name) in off for name, off in _HOOKS_OFF.items())
        or any(map(_NO_HOOKS_FOLDER.fullmatch, settings))
    ):
        flags.add("skips-hooks")
    return flags


def restored_files(git: Invocation, folder: str) -> list[str]:
    """What a checkout or a restore writes over."""
    if git.subcommand not in ("checkout", "restore"):
        return []
    options, operands = _split(git)
    if git.subcommand == "restore":
        return (
            operands
            if options.keys() & {"-W", "--worktree"} or not options.keys() & {"-S", "--staged"}
            else []
        )
    if "--" in git.arguments:
        return git.arguments[git.arguments.index("--") + 1 :]
    if not operands or options.keys() & {*_NEW_BRANCH, "--detach", "-t", "--track"}:
        return []
    return (
        operands if options.keys() & {"--ours", "--theirs"} or _is_path(operands[0], folder) else operands[1:]
    )


def branch_after(git: Invocation, branch: str, folder: str) -> str:
    if git.subcommand not in ("checkout", "switch"):
        return branch
    options, operands = _split(git)
    for name in options:
        if name in _NEW_BRANCH:
            return options[name]
    if "--" in options or len(operands) != 1 or restored_files(git, folder):
        return branch
    return "" if "--detach" in options else operands[0]


def worktree_of(git: Invocation) -> tuple[str, str]:
    """The verb and the path of `git worktree`."""
    operands = _split(git)[1] if git.subcommand == "worktree" else []
    return (operands[0], operands[1]) if len(operands) > 1 else ("", "")


def _split(git: Invocation) -> tuple[dict[str, str], list[str]]:
    """The options by their full names, without those that a later one takes back, and the operands."""
    words, known = [], _LONG.get(git.subcommand, ())
    for word in git.arguments:
        name, equals, value = word.partition("=")
        if (
            name[:2] == "--"
            and len(full := [each for each in known if each.startswith(name)]) == 1
            and name[2:]
        ):
            words.append(full[0] + equals + value)
        else:  # The values of -S and -u are optional and attached: `-uno` holds no `-n`.
            words.append(word[:2] if git.subcommand == "commit" and word[:2] in ("-S", "-u") else word)
    options, operands = split_options(words, _VALUED.get(git.subcommand, ()))
    order = list(options)
    for taken_back, by in (("--force", "--no-force"), ("-f", "--no-force"), ("--no-verify", "--verify")):
        if taken_back in options and by in order[order.index(taken_back) :]:
            del options[taken_back]
    return options, operands


def _is_path(name: str, folder: str) -> bool:
    """`git checkout NAME` takes a branch or a file. Without the checkout, only the name can tell which."""
    if len(name) > 200 or "$" in name:
        return False
    if _PATHSPEC.fullmatch(name):
        return True
    known = checkout_takes_as_path(folder, name)
    return bool(_FILE_LIKE.fullmatch(name) and not _BRANCH_LIKE.fullmatch(name)) if known is None else known


def _push(options: set[str], refspecs: list[str], branch: str, defaults: Sequence[str]) -> set[str]:
    flags = {"push"}
    # --force and a leading + both override a lease.
    if options & {"-f", "--force", "--mirror"} or any(refspec.startswith("+") for refspec in refspecs):
        flags.add("force-push")
    if options & {"-d", "--delete", "--prune"} or any(each[:1] == ":" and each[1:] for each in refspecs):
        flags.add("discards-work")
    targets = [refspec.lstrip("+").rpartition(":")[2].removeprefix("refs/heads/") for refspec in refspecs]
    if not targets and "--tags" not in options:
        targets = ["HEAD"]
    if options & {"--all", "--branches", "--mirror"} or any(
        (branch if target in _CURRENT_BRANCH else target) in defaults for target in targets
    ):
        flags.add("pushes-default")
    return flags


def _is_forced(options: set[str], _operands: Sequence[str] = ()) -> bool:
    return bool(options & {"-f", "--force", "--discard-changes"})


def _deletes_unmerged(options: set[str], _operands: list[str]) -> bool:
    is_forced = "-D" in options or (bool(options & {"-d", "--delete"}) and _is_forced(options))
    return is_forced and not options & {"-r", "--remotes"}


_DISCARDS: dict[str, Callable[[set[str], list[str]], bool]] = {
    **dict.fromkeys(("clean", "checkout", "switch", "checkout-index"), _is_forced),
    **dict.fromkeys(
        ("filter-branch", "filter-repo"), lambda options, _: not options & {"--analyze", "--msg-filter"}
    ),
    "reset": lambda options, _: "--hard" in options,
    "read-tree": lambda options, _: {"--reset", "-u"} <= options,
    "stash": lambda _, operands: operands[:1] in (["drop"], ["clear"]),
    "reflog": lambda _, operands: operands[:1] in (["expire"], ["delete"], ["drop"]),
    "branch": _deletes_unmerged,
    "update-ref": lambda options, operands: "-d" in options and "refs/heads/" in "".join(operands[:1]),
    "worktree": lambda options, operands: operands[:1] == ["remove"] and _is_forced(options),
    "submodule": lambda options, operands: operands[:1] == ["deinit"] and _is_forced(options),
}
_FLAGGED = frozenset({*_DISCARDS, "restore", "rm", "config", "commit", "push", "merge"})
"""The subcommands that can earn a flag."""
