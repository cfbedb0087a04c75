"""A tool call as it is asked for, and what is kept of it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import msgspec

from aggregates.schema import CHECK_SORTS, FLAGS, MAX_LIST_LENGTH
from fleet_memory.calls.scrub import CUT

_PRECEDENCE = ("verify", "edit", "exec", "search", "read", "other")
PUBLISHING = frozenset({"commit", "push"})
NO_ONE_FOLDER = "?"


class ToolCall(msgspec.Struct, frozen=True, gc=False):
    """What an agent asks a tool to do. Hooks and readers both build it, and the classifier takes it."""

    tool: str
    arguments: Mapping[str, object]
    """A model's raw output, so the values may have any shape."""


class Check(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One verify command of a call."""

    name: str
    sorts: tuple[str, ...]
    """Several for a task such as `make check`."""
    decides: bool = False
    """The call's exit status is 0 only if this passed."""
    is_silent: bool = False
    """It prints nothing when it passes, and whatever it prints is seen."""


class Call(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A classified tool call. It never holds content or output, and commands only once cleaned."""

    action: str
    digest: str = ""
    paths: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    zero_passes: bool = False
    """Exit status 0 proves that every verify command passed."""
    nonzero_fails: bool = False
    """Any other exit status is that of a verify command, or of a step that it needed."""
    nonzero_unclear: bool = False
    """Any other exit status may come from either of two commands, and the output need not tell which."""
    one_is_answer: bool = False
    """Exit status 1 means "no match" or "they differ", which is no failure."""
    echoes_status: bool = False
    """The script prints the exit status of each verify command."""
    line_limit: int = 0
    """Output of this many lines was cut off by `head`, so a failure may have followed."""
    commands: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    changed_paths: tuple[str, ...] = ()
    repo: str = ""
    """Set if it acts in another checkout than the one that it starts in."""
    branch: str | None = None
    """Set if it acts on another branch than the one that it starts on."""
    switches: tuple[tuple[str, str], ...] = ()
    """The root of each checkout whose branch it switches, with the new branch."""
    worktrees: tuple[tuple[str, str], ...] = ()
    """The root of each worktree that it adds, with the folder that it is added from."""
    check_folder: str = ""
    checkout: str = ""
    """Set like `repo`, or if the text does not give the folder."""
    checks: tuple[Check, ...] = ()
    hides_failures: bool = False
    """A filter may let through the lines of a pass and drop those of a failure."""
    echoed: tuple[str, ...] = ()
    """Digests of the lines that the script prints itself."""
    stash: str = ""
    """`push` or `pop` before any checks, or `around` if they run before the `pop`."""
    written_tests: tuple[str, ...] = ()
    weakened_test: str = ""

    @property
    def check_sorts(self) -> tuple[str, ...]:
        return _sorts_among(self.checks) if self.checks else ()


@lru_cache(256)
def _sorts_among(checks: tuple[Check, ...]) -> tuple[str, ...]:
    return tuple(sort for sort in CHECK_SORTS if any(sort in check.sorts for check in checks))


def digest_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:16]


def stash_after(stash: str, step: str, has_checked: bool) -> str:
    """A call's `stash` after one more step."""
    if not step or stash == "around":
        return stash
    if step == "pop" and has_checked:
        return "around"
    return "" if (stash, step) == ("push", "pop") else step


def listed(entries: Iterable[str]) -> tuple[str, ...]:
    """The first distinct entries, as many as an event's list holds."""
    return tuple(dict.fromkeys(entries))[:MAX_LIST_LENGTH]


def with_changed(paths: Iterable[str], changed: tuple[str, ...]) -> tuple[str, ...]:
    """Where there is no room for all, those that are changed stay."""
    distinct = tuple(dict.fromkeys((*paths, *changed)))
    return distinct if len(distinct) <= MAX_LIST_LENGTH else listed((*changed, *distinct))


def listed_changes(paths: Iterable[str]) -> tuple[str, ...]:
    """Of too many, one of each folder comes first, so that many files in one hide no other."""
    distinct = tuple(dict.fromkeys(paths))
    if len(distinct) <= MAX_LIST_LENGTH:
        return distinct
    return listed((*{path.rpartition("/")[0]: path for path in distinct}.values(), *distinct))


def listed_commands(commands: Iterable[str]) -> tuple[str, ...]:
    """Of too many, those of the rarest sorts are kept, so that padding hides none, and `<cut>` comes last."""
    distinct = dict.fromkeys(commands)
    if len(distinct) <= MAX_LIST_LENGTH and CUT not in distinct:
        return tuple(distinct)
    distinct.pop(CUT, None)
    seen: Counter[tuple[str, ...]] = Counter()
    ranks = {}
    for command in distinct:
        words = tuple(command.split(" ", 2)[:2])
        seen.update({words, words[:1]})
        ranks[command] = seen[words[:1]] if seen[words] == 1 else MAX_LIST_LENGTH + seen[words]
    kept = set(sorted(distinct, key=ranks.__getitem__)[: MAX_LIST_LENGTH - 1])
    return (*filter(kept.__contains__, distinct), CUT)


def one_folder(folders: Iterable[str]) -> str:
    """The `check_folder` of a call whose checks run in these."""
    distinct = set(folders) or {""}
    return distinct.pop() if len(distinct) == 1 else NO_ONE_FOLDER


def in_order(flags: set[str]) -> tuple[str, ...]:
    return tuple(filter(flags.__contains__, FLAGS)) if flags else ()


def is_flagged(flags: tuple[str, ...]) -> bool:
    return flags not in ((), ("code-edit",))


def merge(calls: Sequence[Call]) -> Call:
    """One call for several that ran in this order. No single exit status can pass all of them."""
    if len(calls) == 1:
        return calls[0]
    actions = {call.action for call in calls}
    if not _verifies_first(calls) and "verify" in actions:
        actions = actions - {"verify"} | {"exec"}
    action = min(actions, key=_PRECEDENCE.index, default="other")
    leading = [call for call in calls if call.action == action]
    # Paths become `edited` and `verified` edges by the action, so files that were only read stay out.
    touching = leading if action in ("verify", "edit") else calls
    changed = listed_changes(path for call in calls for path in call.changed_paths)
    acting = next(
        (call for call in calls if PUBLISHING.intersection(call.flags)), calls[0] if calls else Call("")
    )
    stash, checks = "", list[Check]()
    for call in calls:
        stash = stash_after(stash, call.stash, bool(checks))
        # Only where the whole verifies is it judged by the exit statuses of its checks.
        checks += [
            msgspec.structs.replace(check, decides=check.decides and call.action == action == "verify")
            for check in call.checks
        ]
    written = listed(path for call in calls for path in call.written_tests)
    return Call(
        action,
        _joint_digest(leading if action == "verify" else calls),
        with_changed((path for call in touching for path in call.paths), changed),
        listed(program for call in calls for program in call.programs),
        in_order(_joint_flags(calls)),
        nonzero_fails=all(call.nonzero_fails for call in calls) and action == "verify",
        nonzero_unclear=action == "verify" and len(leading) > 1,
        one_is_answer=any(call.one_is_answer for call in calls),
        line_limit=max((call.line_limit for call in leading), default=0),
        commands=listed_commands(command for call in calls for command in call.commands),
        args=listed(entry for call in calls for entry in call.args),
        changed_paths=changed,
        check_folder=one_folder(call.check_folder for call in leading),
        repo=acting.repo,
        branch=acting.branch,
        worktrees=tuple(each for call in calls for each in call.worktrees),
        switches=tuple(dict(each for call in calls for each in call.switches).items()),
        checkout=acting.checkout,
        checks=tuple(checks[:MAX_LIST_LENGTH]),
        hides_failures=any(call.hides_failures for call in calls),
        stash=stash,
        written_tests=written,
        weakened_test=next((c.weakened_test for c in calls if c.weakened_test not in ("", *written)), ""),
    )


def _joint_flags(calls: Sequence[Call]) -> set[str]:
    flags = {flag for call in calls for flag in call.flags}
    if any("discards-work" in call.flags and "restores-files" not in call.flags for call in calls):
        flags.discard("restores-files")
    return flags


def _verifies_first(calls: Sequence[Call]) -> bool:
    for call in calls:
        if call.action == "verify":
            return True
        if PUBLISHING.intersection(call.flags):
            break
    return False


def _joint_digest(calls: Sequence[Call]) -> str:
    return calls[0].digest if len(calls) == 1 else digest_of(*(call.digest for call in calls))
