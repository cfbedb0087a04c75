"""Follows a script step by step, and sums up what it does."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import structs

from fleet_memory.calls.call import (
    NO_ONE_FOLDER,
    PUBLISHING,
    Call,
    digest_of,
    in_order,
    listed,
    listed_changes,
    listed_commands,
    one_folder,
    with_changed,
)
from fleet_memory.calls.files import (
    UNKNOWN_FOLDER,
    Touches,
    in_repo,
    is_temporary,
    resolve,
)
from fleet_memory.calls.places import Place
from fleet_memory.calls.scrub import CUT, scrubbed
from fleet_memory.calls.shell.checking import ScriptChecks
from fleet_memory.calls.shell.commands import commands_of, hides_output
from fleet_memory.calls.shell.hazards import FROM_ELSEWHERE, Hazards
from fleet_memory.calls.shell.parsing.syntax import MAX_DEPTH, UNREAD, ShellStep, parse
from fleet_memory.calls.shell.programs.checks import Checks, checked_files, work_of
from fleet_memory.calls.shell.programs.git import branch_after, git_flags, restored_files, worktree_of
from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.utilities import (
    deletes_recursively,
    role_in_status,
    run_by_find,
)
from fleet_memory.calls.shell.programs.wrappers import Invocation, inner_script, unwrap
from fleet_memory.calls.shell.scope import Scope
from fleet_memory.calls.shell.status import deciding, guards_last
from fleet_memory.calls.shell.touching import ScriptFiles, is_file

_DECLARATIONS = names("export local declare readonly")
_NO_BRANCH = re.compile(r"[$`~^\s]|@\{|^(?:-|HEAD|origin/.*|[0-9a-f]{7,40})$")
_PREPARING = names("mkdir mktemp rm cp mv touch chmod source")
_MAX_MODE_CHANGES = 8
_INNER_SCRIPT_DEPTH = 4
"""A script inside a script is parsed anew, so it counts as several levels of nesting."""


class Outcome(NamedTuple):
    """A script's call, and the folder of the command that matters most in it."""

    call: Call
    folder: str


def classify_script(script: str, folder: str, place: Place, branch: str, checks: Checks) -> Outcome:
    """`folder` is where the script starts, and `branch` is that of `place`."""
    run = _Run(place, branch, checks)
    run.follow(parse(script), Scope(folder), True, 0)
    call = run.call(digest_of(_spelling(folder, place), script.strip()))
    _, acts_in, acts_on = run.main_act
    switches = ((place.root, run.branch),) if run.branch != branch else ()
    if acts_on != branch or switches or run.worktrees:
        call = structs.replace(
            call,
            branch=None if acts_on == branch else acts_on,
            switches=switches,
            worktrees=tuple(run.worktrees[:8]),
        )
    return Outcome(call, acts_in or folder)


def _spelling(folder: str, place: Place) -> str:
    """The same for one folder in every checkout."""
    relative = in_repo(folder, place)
    return folder if relative is None else relative


def _check_folder(folder: str, place: Place) -> str:
    relative = in_repo(folder, place)
    if relative in ("", "."):
        return ""
    return relative if relative and len(relative) <= 200 and is_file(relative) else NO_ONE_FOLDER


@lru_cache(256)
def _is_branch(name: str) -> bool:
    return name.isprintable() and not _NO_BRANCH.search(name) and scrubbed(name) == name


def _weight(invocation: Invocation, role: str) -> int:
    """How much a command says of where its call acts. Looking and making ready say least."""
    if invocation.program == "git" and invocation.subcommand in PUBLISHING:
        return 4
    if invocation.program == "git" and invocation.subcommand in (
        "checkout",
        "switch",
        "fetch",
        "clone",
        "worktree",
    ):
        return 2
    return 1 if role != "work" or invocation.program in _PREPARING else 3


class _Run:
    def __init__(self, place: Place, branch: str, checks: Checks, is_remote: bool = False) -> None:
        self._place = place
        self.branch = branch
        self.worktrees: list[tuple[str, str]] = []
        self._copied: set[str] = set()
        """Files that the script has saved a copy of."""
        self.main_act = (0, "", branch)
        """The weight, the folder and the branch of the first among the weightiest commands."""
        self._checks = checks
        self._touches = Touches(place)
        self._files = ScriptFiles(self._touches)
        self._hazards = Hazards(place, self._touches, is_remote)
        self._actions: set[str] = set()
        self._programs: list[str] = []
        self._commands: list[str] = []
        self._verified = ScriptChecks()
        self._verifies_first = False
        self._check_folders: list[str] = []
        self._publishing = ""
        """Once it commits or pushes, `guarded` if a check must pass first, and else `unguarded`."""
        self._after_failure = False
        self._deciders: list[str] = []
        """What can set the exit status, in order: `check`, or a role from `role_in_status`."""

    def call(self, digest: str) -> Call:
        return self._touches.with_tests(self._verified.onto(self._summed_up(digest)))

    def _summed_up(self, digest: str) -> Call:
        action = self._action()
        changed = listed_changes(self._files.changed) if self._files.changed else ()
        # What a call only reads is not named beside what it changes.
        own = self._files.paths.get(action, [] if changed else self._files.paths["read"])
        paths = with_changed(own, changed)
        programs, flags, deciders = listed(self._programs), in_order(self._touches.flags), self._deciders
        if action != "verify":
            answers, works = "answer" in deciders, "work" in deciders or "check" in deciders
            unclear = works and deciders[-1] == "answer"
            return Call(
                action,
                digest,
                paths,
                programs,
                flags,
                nonzero_unclear=unclear,
                one_is_answer=answers and not works,
                changed_paths=changed,
                commands=listed_commands(self._commands),
            )
        return Call(
            action,
            self._verified.digest,
            paths,
            programs,
            flags,
            nonzero_fails=deciders[-1:] == ["check"],
            nonzero_unclear="check" in deciders and len(self._verified.checks) > 1,
            check_folder=one_folder(self._check_folders),
            changed_paths=changed,
            commands=listed_commands(self._commands),
        )

    def _action(self) -> str:
        actions = self._actions
        if self._verifies_first and self._publishing != "unguarded":
            return "verify"
        if (
            self._files.paths["edit"]
            or self._files.edits_repo
            or ("edit" in actions and "exec" not in actions)
        ):
            return "edit"
        if "exec" in actions or self._files.changed:
            return "exec"
        return "search" if "search" in actions else "read" if "read" in actions else "exec"

    def follow(self, steps: list[ShellStep], scope: Scope, decides: bool, depth: int) -> None:
        """`decides` says whether a failure of these steps becomes the script's exit status."""
        modes, changes, piped = None, 0, None
        checking: list[int] = []
        for index, step in enumerate(steps):
            if modes != (scope.errexit, scope.pipefail):
                modes, changes = (scope.errexit, scope.pipefail), changes + 1
                if changes <= _MAX_MODE_CHANGES:
                    statuses = deciding(steps, errexit=scope.errexit, pipefail=scope.pipefail)
            step_decides = decides and statuses[index] and changes <= _MAX_MODE_CHANGES
            checks_before = len(self._verified.checks)
            had_published = not PUBLISHING.isdisjoint(self._touches.flags)
            self._after_failure = index > 0 and steps[index - 1].then == "||"
            hid = scope.hides_output
            scope.hides_output = hid or hides_output(steps, index)
            self._step(step, piped, scope, step_decides, depth)
            scope.hides_output = hid
            if not (had_published or PUBLISHING.isdisjoint(self._touches.flags)):
                self._publish(steps[: index + 1], checking, scope)
            if len(self._verified.checks) > checks_before:
                self._verified.place(steps, index, checks_before)
                checking.append(index)
            piped = step if step.then == "|" else None

    def _publish(self, steps: list[ShellStep], checking: list[int], scope: Scope) -> None:
        """The last step holds the first commit or push. A branch is taken to test the checks' status."""
        is_guarded = guards_last(steps, checking, errexit=scope.errexit, pipefail=scope.pipefail) or (
            steps[-1].group == "control" and self._verifies_first
        )
        self._publishing = "guarded" if is_guarded else self._publishing or "unguarded"

    def _step(
        self, step: ShellStep, piped: ShellStep | None, scope: Scope, decides: bool, depth: int
    ) -> None:
        if step.is_cut:
            self._commands.append(CUT)
        if step.outputs:
            self._files.change([scope.expand(path) for path in step.outputs], scope.folder)
        for inner in step.substitutions:
            first = len(self._verified.checks)
            self.follow(inner, structs.replace(scope.subshell(), hides_output=True), False, depth + 1)
            self._verified.hide(first)
        if step.body is not None:
            inner_scope = scope.subshell() if step.group == "subshell" else scope
            outer_loops = scope.loops
            if step.loop:
                scope.enter_loop(*step.loop)
            self.follow(step.body, inner_scope, decides and step.group != "control", depth + 1)
            scope.loops = outer_loops
        elif not step.words or step.words[0] in _DECLARATIONS:
            scope.assign(step)
        else:
            self._command(step, piped, scope, decides, depth)

    def _command(
        self, step: ShellStep, piped: ShellStep | None, scope: Scope, decides: bool, depth: int
    ) -> None:
        words = [scope.expand(word) if "$" in word else word for word in step.words]
        invocation = unwrap(words, step.assignments, is_sure=not step.may_be_text)
        self._programs += invocation.programs
        folder = scope.folder
        for target in invocation.folders:
            folder = self._enter(target, folder)
        script = inner_script(invocation, step)
        piped_script = self._hazards.piped_script(invocation) if script is None else None
        is_check = invocation in self._checks
        if not (is_check or step.may_be_text) and (
            remote := self._hazards.note(invocation, step, scope, folder)
        ):
            self._follow_elsewhere(remote, depth)
        if words != [UNREAD]:
            commands = commands_of(invocation, scope.as_written(step), scope.hides_output)
            self._commands += commands if script is None else commands[:-1]
        if is_check:
            self._verify(invocation, folder, decides)
            self._note_act(3, folder)
            return
        depth += _INNER_SCRIPT_DEPTH
        script = piped_script or script
        if script is not None:
            environment = scope.environment(invocation.assignments)
            inner = Scope(folder, environment, frozenset(environment))
            inner.hides_output, inner.filled_in = scope.hides_output, scope.used_in(step.words)
            inner.set_modes(invocation.arguments)
            steps = parse(script, depth) if depth < MAX_DEPTH else [ShellStep(is_cut=True)]
            self.follow(steps, inner, decides, depth)
            return
        self._steer(invocation, scope, folder)
        action = self._files.use(invocation, step, piped, scope, folder)
        self._actions.add(action)
        self._verified.note(invocation, self._after_failure)
        self._files.note_changes(invocation, folder)
        role = role_in_status(invocation, action)
        if action and invocation.program != "cd":
            self._note_act(_weight(invocation, role), folder)
        if decides and role:
            self._deciders.append(role)
        if invocation.program == "find" and depth < MAX_DEPTH:
            for words in run_by_find(step.words):
                found = ShellStep(words, substitutions=step.substitutions)
                self._command(found, None, scope.subshell(), False, depth)

    def _follow_elsewhere(self, script: str, depth: int) -> None:
        if (depth := depth + _INNER_SCRIPT_DEPTH) < MAX_DEPTH:
            there = _Run(Place("", "", "", ""), "", self._checks, is_remote=True)
            there.follow(parse(script, depth), Scope(UNKNOWN_FOLDER), False, depth)
            self._touches.flags |= there._touches.flags & FROM_ELSEWHERE

    def _note_act(self, weight: int, folder: str) -> None:
        if weight > self.main_act[0]:
            self.main_act = (weight, folder, self.branch)

    def _verify(self, invocation: Invocation, folder: str, decides: bool) -> None:
        self._actions.add("exec")  # What the call is if a commit or a push came first.
        self._verifies_first = self._verifies_first or PUBLISHING.isdisjoint(self._touches.flags)
        digest = digest_of(_spelling(folder, self._place), *work_of(invocation))
        self._verified.add(invocation, digest, decides)
        if decides:
            self._deciders.append("check")
        self._files.read(checked_files(invocation), folder, "verify")
        self._check_folders.append(_check_folder(folder, self._place))

    def _steer(self, invocation: Invocation, scope: Scope, folder: str) -> None:
        """Follows changes of folder, shell mode and branch, and notes the flags that depend on them."""
        program, arguments = invocation.program, invocation.arguments
        if program in ("cd", "pushd", "popd"):
            targets = split_options(arguments)[1] or ["~" if program == "cd" else "-"]
            scope.folder = self._enter(targets[0], folder)
        elif program == "set":
            scope.set_modes(arguments)
        elif program == "git":
            here = in_repo(folder, self._place) is not None
            branch = self.branch if here else ""
            environment = scope.environment(invocation.assignments)
            flags = git_flags(invocation, environment, branch, self._place.default_branches, folder)
            self._note_git(invocation, flags, folder)
            if here:
                after = branch_after(invocation, branch, folder)
                self.branch = after if len(after) <= 200 and _is_branch(after) else ""
        elif program == "cp":
            self._copied.update(self._enter(path, folder) for path in split_options(arguments)[1][:-1])
        elif deletes_recursively(program, arguments):
            self._touches.flags.add("recursive-delete")

    def _note_git(self, git: Invocation, flags: set[str], folder: str) -> None:
        """No work is lost in a scratch checkout, nor in a file that has just been copied."""
        known, before = self._touches.flags, len(self._files.changed)
        restored, (verb, worktree) = restored_files(git, folder), worktree_of(git)
        target = self._enter(worktree, folder) if worktree else folder
        if verb == "add" and target[:1] == folder[:1] == "/":
            self.worktrees.append((target, folder))
        is_scratch = is_temporary(target) and not is_temporary(self._place.root)
        is_saved = restored and self._copied.issuperset(self._enter(path, folder) for path in restored)
        if is_scratch or is_saved or (verb == "remove" and target in dict(self.worktrees)):
            flags.discard("discards-work")
        self._files.change(restored, folder)
        if "discards-work" in flags:
            is_named = 0 < len(restored) == len(self._files.changed) - before
            if is_named and ("discards-work" not in known or "restores-files" in known):
                known.add("restores-files")
            else:
                known.discard("restores-files")
        known |= flags

    def _enter(self, target: str, folder: str) -> str:
        if target == "$(git rev-parse --show-toplevel)":
            return self._place.root
        if target == "-" or "$" in target or "`" in target or len(folder) + len(target) > 1024:
            return UNKNOWN_FOLDER
        return resolve(target, folder, self._place)
