"""`harness gate` and `harness exec`. Each call connects anew, as the service may come and go during a run."""

import errno
import math
import os
import secrets
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from fleet_memory.calls.cause import cause_digest
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.store.database import NO_ROOM
from harness_policy.times import clock
from policy_engine.live.holds import StandingHold
from policy_service.api.runs import Gate, GateRequest, OpenRequest, check_name
from policy_service.config.home import Home
from policy_service.processes.child import Child, Exit
from policy_service.processes.probe import SilentServiceError, service_answers
from policy_service.processes.registry import children_but_service, register_agent
from policy_service.processes.run_files import (
    TOKEN_VARIABLE,
    Ending,
    Grant,
    RunFile,
    RunFiles,
    Trigger,
    issue_token,
)
from policy_service.processes.tree import identify
from policy_service.rpc.connect import connect
from policy_service.runtime.last_holds import FILE_NAME, last_holds

Complain = Callable[[str, str], None]
"""Takes `error` or `warning`, and a message."""


def ask_gate(home: Home, harness: str, complain: Complain) -> Gate:
    """With the service down the store is read, and a failure to do so is raised."""
    is_served = service_answers(home)
    try:
        return connect(home=home).runs.gate(GateRequest(harness=harness))
    except RefusedError as error:
        if isinstance(error, UsageError) or not is_served:
            raise
        return last_known_gate(home, harness, error, complain)


def last_known_gate(home: Home, harness: str, fault: Exception, complain: Complain) -> Gate:
    complain("warning", f"going by the holds last known, since {fault}")
    known = last_holds(
        str(home.state_folder / FILE_NAME),
        lambda each: (each["hold"]["scope"], each["hold"]["harness"]) == ("harness", harness),
    )
    holds = [StandingHold.model_validate(each["hold"]) for each in known]
    return Gate(harness=harness, held=bool(holds), holds=holds)


BRIEFING_VARIABLE = "HARNESS_BRIEFING"


class FinishedRun(Model):
    """A run of `harness exec` that has ended."""

    harness: str
    run: str
    outcome: str
    exit_code: int
    duration_ms: int
    cause_digest: str
    stopped_by: str | None


def supervise(
    home: Home,
    harness: str,
    command: Sequence[str],
    complain: Complain,
    *,
    trigger: Trigger = "exec",
    timeout: float = math.inf,
    grant: Grant | None = None,
    before_start: Callable[[Mapping[str, str]], None] = lambda environment: None,
) -> FinishedRun | Gate:
    """Gives the gate if the harness is held, and then nothing has run. `timeout` is in seconds.

    With a `grant`, the command gets a token that proves it to `harness mcp`. `before_start` is
    given the command's environment, which holds that token and the run's id.
    """
    check_name(harness)
    files = RunFiles(home)
    # The file comes first, since a rule may stop the run as soon as it opens.
    run = f"{harness}#x{secrets.token_hex(6)}"
    file = RunFile(harness, run, clock(), identify(os.getpid()) or "", trigger=trigger)
    environment = {**os.environ, "HARNESS_NAME": harness, "HARNESS_RUN": file.run}
    environment.pop(TOKEN_VARIABLE, None)  # an outer run's
    if grant is not None:
        environment[TOKEN_VARIABLE] = issue_token(file, grant)
    with _unless_full(f"no stop can reach {file.run}, and the journal may miss it", complain):
        files.save(file)
    gate = None
    try:
        gate, answers = _open(home, file, complain)
    finally:
        if gate is None or gate.held:
            files.forget(file.run)
    if gate.held:
        return gate
    with _unless_full("", complain):  # Its processes are known by HARNESS_RUN too.
        register_agent(home, os.getpid(), file.run)
    environment.pop(BRIEFING_VARIABLE, None)  # an outer run's
    if answers and (briefing := _briefing(home, environment.get(TOKEN_VARIABLE, ""), complain)):
        environment[BRIEFING_VARIABLE] = briefing

    def save() -> None:
        try:
            files.save(file)
        except OSError as error:
            complain("warning", f"cannot keep the record of {file.run}: {error.strerror}")

    started = time.monotonic()
    try:
        before_start(environment)
        child = Child(command, environment, lambda: children_but_service(home))
    except OSError as error:
        missing = error.errno == errno.ENOENT
        cause = f"{command[0]}: {'command not found' if missing else error.strerror}"
        complain("error", cause)
        ended = Exit(127 if missing else 126, cause, False, None)
    else:
        file.leader = identify(child.pid)
        save()
        ended = child.wait(lambda: files.stopped_by(file.run), timeout=timeout)
    file.ending = ending = _ending(ended, round((time.monotonic() - started) * 1000))
    save()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # the close is safe in its file
    if answers:  # Otherwise the service takes the file in when it wakes.
        _settle(home, file.run, complain)
    return FinishedRun(
        harness=harness,
        run=file.run,
        outcome=ending.outcome,
        exit_code=ending.exit_code,
        duration_ms=ending.duration_ms,
        cause_digest=ending.cause_digest,
        stopped_by=ended.stopped_by,
    )


@contextmanager
def _unless_full(loss: str, complain: Complain) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        if loss:
            complain("warning", f"{loss}: {error.strerror}")


def _settle(home: Home, run: str, complain: Complain) -> None:
    try:
        connect(home=home).runs.settle()
    except (RefusedError, OSError) as error:
        complain("warning", f"the end of {run} will be journalled later: {error}")


def _open(home: Home, file: RunFile, complain: Complain) -> tuple[Gate, bool]:
    """The gate, and whether the service is worth asking again.

    A journal that takes no events is no reason to keep an agent from work. Unreadable holds are.
    """
    request = OpenRequest(harness=file.harness, run=file.run, trigger=file.trigger)
    try:
        return connect(home=home).runs.open(request), True
    except SilentServiceError as error:
        return last_known_gate(home, file.harness, error, complain), False
    except (RefusedError, OSError) as error:
        gate = ask_gate(home, file.harness, complain)
        if not gate.held:
            complain("warning", f"the start of {file.run} will be journalled later: {error}")
        return gate, True


def _briefing(home: Home, token: str, complain: Complain) -> str:
    from policy_service.api.agents import BriefingRequest

    try:
        return connect(home=home).agents.brief(BriefingRequest(token=token)).text
    except (RefusedError, OSError) as error:
        complain("warning", f"this run starts without its briefing: {error}")
        return ""


def _ending(ended: Exit, duration_ms: int) -> Ending:
    ending = Ending(clock(), "success", exit_code=ended.code, duration_ms=duration_ms)
    if ended.stopped_by:
        ending.outcome, ending.reason = "cancelled", f"stopped by {ended.stopped_by}"
        ending.exit_code = ended.code or 128 + signal.SIGTERM  # a stopped run never looks like a success
    elif ended.timed_out:
        ending.outcome, ending.reason = "timed_out", "timeout"
        ending.exit_code = ended.code or 128 + signal.SIGTERM
    elif ended.code and ended.interrupted:
        ending.outcome, ending.reason = "interrupted", "signal"
    elif ended.code:
        ending.outcome, ending.cause_digest = "failed", cause_digest(ended.tail)
    return ending
