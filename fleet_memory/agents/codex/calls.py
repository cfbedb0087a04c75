"""The half of the Codex reader that follows tool calls from request to result."""

import posixpath
from functools import partial

import msgspec

from fleet_memory.agents.base import LATEST, BaseReader
from fleet_memory.agents.codex.jobs import Command, Job, joined, key_of
from fleet_memory.agents.codex.lines import (
    EndReport,
    Line,
    Output,
    Payload,
    denial_in,
    inner_outputs,
    is_answer,
    read_output,
    reported_code,
    texts_of,
)
from fleet_memory.agents.codex.requests import (
    classify,
    classify_typed,
    command_text,
    folder_of,
    request_of,
    typed_text,
)
from fleet_memory.agents.limits import MAX_REMEMBERED, branch_name, clipped, remember
from fleet_memory.agents.observation import BadLineError, instance_of
from fleet_memory.agents.state import Origin, Reply, State, Waiting
from fleet_memory.calls.call import Call, ToolCall, is_flagged
from fleet_memory.calls.classify import Locate
from fleet_memory.calls.missing import program_not_found
from fleet_memory.calls.places import Place, switched_branch, with_slashes
from fleet_memory.calls.verdict import signs_in
from harness_policy.times import MINUTE

_POLLING_REPORT = MINUTE
"""How long the tokens of a loop of polls may wait for an event."""


class CodexState(State):
    """What the reader of a rollout remembers between lines."""

    identified: bool = False
    paginated: bool = False
    origin: Origin = Origin()
    start: str = ""
    cwd: str = ""
    remote: str = ""
    jobs: dict[str, Job] = msgspec.field(default_factory=dict)
    """For each waiting call, how far it has come."""
    polls: dict[str, tuple[str, str]] = msgspec.field(default_factory=dict)
    """For each unanswered poll, the call that it asks after and the process, if any."""
    copying: bool = False
    """Whether the lines are a fork's copy of its parent's history."""
    turn_id: str = ""
    marks: dict[str, int] = msgspec.field(default_factory=dict)
    """How many marks of each sort the turn has had."""
    usage: tuple[int, int, int] = (0, 0, 0)
    """The thread's last totals: input, cached input and output."""
    branch_named_at: int = 0
    service_tier: str = ""
    spawned: bool = False
    """Whether it is a spawned thread that has had no turn yet. It may begin with its parent's history."""


class CallFollower(BaseReader[CodexState, Line]):
    """Follows a rollout's tool calls through their outputs, polls and reports."""

    def _locate(self, workdir: str, at: int, told: str | None = None) -> tuple[Place, str]:
        """With the branch at that time, which only a hook tells.

        A rollout names its branch at its start, and that says nothing of a later switch or another checkout.
        """
        state = self._state
        workdir = with_slashes(workdir)
        folder = workdir if workdir.startswith("/") else posixpath.join(state.cwd, workdir)
        home = self._places.locate(state.start, state.remote, state.start)
        place = self._places.locate(folder, state.remote, state.start, state.worktrees)
        named, since = (state.origin.branch, state.branch_named_at) if place.root == home.root else ("", 0)
        is_told = (
            told is not None and place.root == self._places.locate(state.cwd, state.remote, state.start).root
        )
        branch = told if is_told else switched_branch(place.root, since, at if told is None else LATEST)
        return place, state.branches.get(place.root, named) if branch is None else branch_name(branch)

    def _read_call(self, payload: Payload, at: int) -> None:
        state = self._state
        call_id, request = clipped(payload.call_id or ""), request_of(payload)
        tool, arguments = request.tool, request.arguments
        if not call_id:
            raise BadLineError("a tool call has no call_id")
        if tool == "wait":
            remember(state.polls, call_id, (self._script_in(str(arguments.get("cell_id"))), ""))
            return
        if tool == "write_stdin":
            process = _process_of(request)
            remember(state.polls, call_id, (self._starter_of(process), process))
            if not typed_text(arguments.get("chars")):
                return
        else:
            state.polls.pop(call_id, None)
        call, job, origin = self._classify(request, partial(self._locate, at=at))
        instance = instance_of(at, f"{state.start} {state.turn_id}", [tool, arguments])
        if self._is_repeated_line(call_id, instance) and not state.jobs[call_id].returned:
            return
        unfolding = job.script and not is_flagged(call.flags)
        waiting = Waiting(tool, call, origin, at, instance=instance, unfolding=unfolding, model=state.model)
        self._begin_call(call_id, waiting)
        state.jobs[call_id] = job
        if tool == "spawn_agent":
            self._mark("subagent", call_id, at, origin, instance)
        if reply := state.early.pop(call_id, None):
            state.waiting[call_id].signs = reply.signs
            output = Output("", reply.exit_code, denied=reply.denied, refused=reply.refused)
            self._hear_return(call_id, output, [], reply.at)

    def _classify(self, request: ToolCall, ask_disk: Locate) -> tuple[Call, Job, Origin]:
        """For a hook's call as for a line's. What is typed depends on the process that it is typed into."""
        state = self._state
        located: dict[str, tuple[Place, str]] = {}

        def locate(folder: str) -> tuple[Place, str]:
            if folder not in located:
                located[folder] = ask_disk(folder)
            return located[folder]

        if request.tool == "write_stdin":
            shell = state.jobs.get(self._starter_of(_process_of(request))) or Job(takes_commands=True)
            text = typed_text(request.arguments.get("chars"))
            call = classify_typed(self._classifier, text, *locate(shell.workdir), shell.takes_commands)
            job, workdir = Job([Command()]), shell.workdir
        else:
            call, job, workdir = classify(self._classifier, locate, request)
        job.workdir = workdir[:4096]
        place, branch = locate(workdir)
        return (
            call,
            job,
            msgspec.structs.replace(state.origin, repo=place.repo, branch=branch, checkout=place.checkout),
        )

    def _starter_of(self, process: str) -> str:
        for call_id, job in reversed(self._state.jobs.items()):
            if any(command.process == process for command in job.commands):
                return call_id
        return ""

    def _script_in(self, cell: str) -> str:
        """The script that runs in that cell, else the latest that runs in any."""
        running = {job.cell: call_id for call_id, job in self._state.jobs.items() if job.cell}
        return running.get(cell) or next(reversed(running.values()), "")

    def _read_output(self, payload: Payload, at: int) -> None:
        state = self._state
        first, *more = texts_of(payload)
        output, call_id = read_output(first), clipped(payload.call_id or "")
        if call_id in state.polls:
            starter, process = state.polls.pop(call_id)
            if call_id in state.jobs and state.waiting[call_id].tool == "write_stdin":
                self._hear_return(call_id, Output(output.text, denied=output.denied), [], at)
            if process:
                self._hear_poll(starter, process, output, at)
            elif starter in state.jobs and not output.denied:
                self._hear_return(starter, output, more, at)
            if (state.tokens or state.cost.nanos) and at - state.last_event >= _POLLING_REPORT:
                polled = state.waiting.get(starter)
                self._mark(
                    "",
                    f"{state.origin.session}:{at}:{call_id}",
                    at,
                    polled.origin if polled else state.origin,
                )
        elif call_id in state.jobs:
            waiting = state.waiting[call_id]
            self._hear_return(call_id, output, more, at)
            if waiting.tool == "request_user_input" and not state.subagent and is_answer(first):
                self._mark_answer(call_id, waiting)
        else:
            reply = Reply(at, output.exit_code, output.denied, signs_in(output.text), output.refused)
            remember(state.early, call_id, reply)

    def _hear_return(self, call_id: str, output: Output, more: list[str], at: int) -> None:
        job, texts = self._state.jobs[call_id], [output.text, *more]
        waiting = self._state.waiting[call_id]
        denial = denial_in(texts) if job.script and output.exit_code else None
        waiting.denied |= (
            bool(output.denied or (denial and job.began_with(denial.text))) and not job.has_run()
        )
        waiting.refused |= (denial or output).refused
        job.cell, job.returned = output.cell, not output.cell
        if job.script:
            # A denial is no failure of the commands that ran before it.
            job.exit_code = job.exit_code or (None if denial else output.exit_code)
            texts = self._hear_printed(job, texts, at)
        elif job.commands:
            job.commands[0].hear(output)
        elif job.exit_code is None:
            job.exit_code = output.exit_code or 0
        self._settle(call_id, "\n".join(texts), at)

    def _hear_printed(self, job: Job, texts: list[str], at: int) -> list[str]:
        """Share out what a script printed, and return the text that is its own commands'."""
        results: list[Output] = []
        plain: list[str] = []
        for text in texts:
            inner = inner_outputs(text)
            results += inner
            plain += [result.text for result in inner] or [text]
        if job.commands:
            job.hear_printed(results)
            return plain
        if len(job.polled) == 1 and not results:
            results = [Output("\n".join(plain))]
        if len(results) == len(job.polled):
            for process, result in zip(job.polled, results, strict=True):
                self._hear_poll(self._starter_of(process), process, result, at)
        return []

    def _hear_poll(self, call_id: str, process: str, output: Output, at: int) -> None:
        job = self._state.jobs.get(call_id)
        if job is None:
            return
        for command in job.commands:
            if command.process == process and output.exit_code is not None:
                command.hear(output)
        self._settle(call_id, output.text, at)

    def _read_report(self, call_id: str, report: EndReport, at: int) -> None:
        """A report repeats a call, or tells of something that a script did. It is never an event itself."""
        state = self._state
        text = command_text(report.command)
        if call_id not in state.jobs:
            call_id = "" if call_id.startswith("call_") else self._script_behind(text)
            if not call_id:
                return
        job, output = state.jobs[call_id], report.aggregated_output or ""
        if job.script and report.changes:
            self._add_edit(call_id, list(report.changes))
        if report.status == "declined":
            state.waiting[call_id].denied |= len(job.commands) <= 1 and not job.has_run()
        elif job.commands and (text or not job.script):
            command = self._command_in(call_id, text, report) if job.script else job.commands[0]
            command.hear(Output(exit_code=reported_code(report)))
            output = output if command.verifies else ""
        else:
            job.exit_code = job.exit_code or reported_code(report)
        self._settle(call_id, output, at)

    def _script_behind(self, command: str) -> str:
        """The script that holds this command, else the latest unfinished one that could have done it."""
        scripts = [(call_id, job) for call_id, job in reversed(self._state.jobs.items()) if job.script]
        holders = (call_id for call_id, job in scripts if command and job.unreported(key_of(command)))
        others = (call_id for call_id, job in scripts if not job.returned and (job.computes or not command))
        return next(holders, "") or next(others, "")

    def _command_in(self, call_id: str, text: str, report: EndReport) -> Command:
        job, waiting = self._state.jobs[call_id], self._state.waiting[call_id]
        command = job.unreported(key_of(text))
        if command is None:
            call = self._classifier.shell(text, *self._locate(folder_of(report.cwd), waiting.at))
            # The first report stands for a command whose text the script did not give.
            known = not job.commands[0].key
            command = Command(key_of(text), call.action == "verify")
            job.commands = [command] if known else [*job.commands[-MAX_REMEMBERED:], command]
            self._revise(call_id, call if known and not waiting.call.paths else joined([waiting.call, call]))
        return command

    def _add_edit(self, call_id: str, paths: list[str]) -> None:
        before = self._state.waiting[call_id].call
        edit = self._classifier.edit(paths, self._locate("", 0)[0], "")
        self._revise(call_id, msgspec.structs.replace(joined([before, edit]), digest=before.digest))

    def _revise(self, call_id: str, call: Call) -> None:
        waiting = self._state.waiting[call_id]
        waiting.call = call
        if waiting.unfolding and is_flagged(call.flags):
            self._attempt(call_id, waiting)

    def _settle(self, call_id: str, text: str, at: int) -> None:
        waiting, job = self._state.waiting[call_id], self._state.jobs[call_id]
        waiting.at, waiting.line = max(waiting.at, at), self._line
        waiting.not_found = waiting.not_found or program_not_found(text, waiting.call)
        if waiting.call.checks or self._exit_code(call_id):
            waiting.signs += signs_in(text, waiting.call)
        # A paginated file reports each command when it ends, which may be after its script has.
        is_told = waiting.signs.has_summary or waiting.denied
        report_due = self._state.paginated and job.lacks_check() and not is_told
        if job.is_over() and not report_due:
            self._end_call(call_id)

    def _exit_code(self, call_id: str) -> int | None:
        return self._state.jobs[call_id].overall_code(self._state.waiting[call_id].call)

    def _forget(self, call_id: str) -> None:
        del self._state.jobs[call_id]
        super()._forget(call_id)


def _process_of(request: ToolCall) -> str:
    return clipped(str(request.arguments.get("session_id")))
