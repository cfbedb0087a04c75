"""The process that supervises one firing of a one-shot. It holds the lock, and needs no service."""

import json
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread

from backtest.privacy import labels
from harness_policy.collector import collect_rarely
from harness_policy.errors import RefusedError
from harness_policy.files import replace_file
from harness_policy.times import SECOND, clock, format_duration
from policy_service.api.runs import Gate
from policy_service.config import access
from policy_service.config.tables import MCP_SERVER, PLACEHOLDER
from policy_service.features.hooks.install import installed_program
from policy_service.features.schedules.firing import Assignment, Order
from policy_service.features.schedules.records import JobRecord
from policy_service.processes.registry import children_but_service
from policy_service.processes.run_files import TOKEN_VARIABLE, Grant
from policy_service.processes.tree import NO_GROUP, end_tree
from policy_service.workflows.exec import FinishedRun, supervise

_MOST_OUTPUT_BYTES = 8 * 1024 * 1024
_KEPT_OUTPUT_BYTES = 1024 * 1024


def main() -> None:
    collect_rarely()
    assignment = Assignment.model_validate_json(sys.stdin.buffer.read())
    os.set_inheritable(assignment.lock, False)
    record = JobRecord(assignment.home, assignment.order.name)
    Thread(target=_limit_output, args=(record,), daemon=True).start()
    try:
        result = _run(assignment, record)
    except (RefusedError, OSError) as error:
        record.end(clock(), "failed", str(error))
        return
    finally:
        # What is left behind would overlap the next firing.
        end_tree(NO_GROUP, lambda: children_but_service(assignment.home))
        record.remove_scratch()
    if isinstance(result, Gate):
        record.end(clock(), "held", result.refusal)
    else:
        record.end(clock(), result.outcome, _detail(assignment.order, result), result.exit_code)


def _run(assignment: Assignment, record: JobRecord) -> FinishedRun | Gate:
    order, scratch = assignment.order, record.scratch
    prompt, mcp_config, folder = scratch / "prompt.md", scratch / "mcp.json", scratch / "work"
    scratch.mkdir(mode=0o700)
    if not order.folder:
        folder.mkdir(mode=0o700)
    elif not (folder := Path(order.folder)).is_dir():
        raise RefusedError(f"{folder} is no folder; correct one_shot.{order.name}.folder in policy.toml")
    os.chdir(folder)
    replace_file(prompt, order.prompt.encode())
    with prompt.open("rb") as file:
        os.dup2(file.fileno(), 0)
    values = {"model": order.model, "max_cost_usd": order.max_cost_usd, "mcp_config": str(mcp_config)}
    os.environ.update({f"HARNESS_{name.upper()}": value for name, value in values.items()}, PWD=str(folder))
    for secret in (access.TOKEN_VARIABLE, labels.KEY_VARIABLE):
        os.environ.pop(secret, None)
    values["prompt"] = order.prompt
    fill = partial(PLACEHOLDER.sub, lambda found: values.get(found[1], found[0]))
    program = installed_program()

    def before_start(environment: Mapping[str, str]) -> None:
        record.name_run(environment["HARNESS_RUN"])
        # An agent may give its servers none of its own environment.
        passed = assignment.home.variables | {TOKEN_VARIABLE: environment[TOKEN_VARIABLE]}
        server = {"command": program, "args": ["mcp"], "env": passed}
        replace_file(mcp_config, json.dumps({"mcpServers": {MCP_SERVER: server}}).encode())

    return supervise(
        assignment.home,
        order.name,
        [fill(word) for word in order.command],
        lambda label, message: print(f"{label}: {message}", file=sys.stderr, flush=True),
        trigger=assignment.trigger,
        timeout=order.timeout_seconds,
        grant=Grant(tuple(order.roles), order.model, order.folder),
        before_start=before_start,
    )


def _detail(order: Order, run: FinishedRun) -> str:
    if run.stopped_by:
        return f"stopped by the rule {run.stopped_by}"
    if run.outcome == "timed_out":
        return f"ended after {format_duration(order.timeout_seconds * SECOND)}"
    return f"exit code {run.exit_code}" if run.outcome == "failed" else ""


def _limit_output(record: JobRecord) -> None:
    """Both files are open for appending, so an emptied one goes on from its start."""
    while True:
        time.sleep(0.2)
        for stream, path in ((1, record.stdout), (2, record.stderr)):
            if os.fstat(stream).st_size > _MOST_OUTPUT_BYTES:
                end = b""
                with suppress(OSError), path.open("rb") as file:
                    file.seek(-_KEPT_OUTPUT_BYTES, os.SEEK_END)
                    end = file.read(_KEPT_OUTPUT_BYTES)
                os.ftruncate(stream, 0)
                os.write(stream, b"[earlier output was dropped]\n" + end)


if __name__ == "__main__":
    main()
