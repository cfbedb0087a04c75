"""How far a hub is behind its members, and the load at which it is full."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median
from time import perf_counter
from zlib import crc32

import psutil
import tomlkit

from harness_policy.times import SECOND, clock
from policy_service.api.events import EventsRequest
from policy_service.config.home import Home
from policy_service.config.tables import HubConfig
from policy_service.features.fires import FiresRequest
from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row
from tools.benchmarks.serving import load
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.rules import write_rules
from tools.benchmarks.serving.team import SimulatedMember, free_port, hub_table, server_table

_MEMBERS, _RATE = 100, 500
_MORE_EVENTS = (750, 1000, 1500, 2000, 3000, 5000)
_MORE_MEMBERS = (150, 200, 250)
_SECONDS = 70
"""So that a tick is among them."""
_RULES = 9
"""Beside the starters: one of each form."""
_MOST_SECONDS, _MOST_BYTES = 2, 10**9
_HOOK_CALLS = 31


def measure(bench: Bench) -> Iterator[Row]:
    yield _under_load(bench, bench.with_recent_month(bench.usual_events), _MEMBERS, _RATE)
    yield _hook_without_hub(bench)


def until_full(bench: Bench) -> Iterator[Row]:
    """More events, and then more members, each until the target is missed."""
    month = bench.with_recent_month(bench.usual_events)
    for steps in ([(_MEMBERS, rate) for rate in _MORE_EVENTS], [(each, _RATE) for each in _MORE_MEMBERS]):
        for members, rate in steps:
            yield (row := _under_load(bench, month, members, rate))
            if not row.met:
                break


def _under_load(bench: Bench, month: Home, number: int, rate: int) -> Row:
    home, port, names = bench.new_home(), free_port(), [f"m{n}" for n in range(number)]
    folder, seconds = home.state_folder, max(round(_SECONDS * min(bench.scale, 1)), 10)
    shutil.copy(month.store, home.store)
    write_rules(home.rules_folder, _RULES)
    home.config_file.write_text(tomlkit.dumps({"server": server_table(folder, port, names)}))
    shares: list[list[load.Event]] = [[] for _ in names]
    for event in load.traffic(folder, rate * seconds, number):
        shares[crc32(event["run"].encode()) % number].append(event)
    members = [
        SimulatedMember(HubConfig(**hub_table(folder, port, name)), share)
        for name, share in zip(names, shares, strict=True)
    ]
    with Served(folder) as hub, ThreadPoolExecutor(number) as threads:
        hub.start()
        assert hub.process
        process, start, peak = psutil.Process(hub.process.pid), clock() + 3 * SECOND, 0
        idle = sum(process.cpu_times()[:2])
        runs = [threads.submit(each.run, start, seconds, n / number) for n, each in enumerate(members)]
        while wait(runs, 0.2).not_done:
            peak = max(peak, process.memory_info().rss)
        cores = (sum(process.cpu_times()[:2]) - idle) / seconds
        for each in runs:
            each.result()
        behind, sent = [late for each in members for late in each.behind], sum(map(len, shares))
        refusals = [refusal for each in members for refusal in each.refusals]
        if kept_up := len(behind) == sent and not refusals:
            _check(hub, sent)
        fires = hub.api.live.fires(FiresRequest(limit=1)).total
    if not behind:
        raise BenchmarkError(f"the hub took no event: {refusals[:1]}")
    return Row(
        f"A hub, {number} members, {rate:,} events a second",
        f"median {median(behind):.2f} s behind, {peak / 1e9:.2f} GB, {cores:.2f} cores",
        f"{len(behind):,} of {sent:,} events, {fires:,} fires, {len(refusals):,} refusals",
        f"at most {max(behind):.2f} s behind",
        f"{_MOST_SECONDS} s and {_MOST_BYTES / 1e9:g} GB",
        kept_up and max(behind) <= _MOST_SECONDS and peak < _MOST_BYTES,
    )


def _check(hub: Served, sent: int) -> None:
    events = (
        event
        for kind in (None, "call")
        for page in hub.api.events.listing(EventsRequest(since="10m", type=kind))
        for event in page.events
    )
    if (stored := sum(1 for each in events if "machine" in each and "from" not in each)) != sent:
        raise BenchmarkError(f"the hub has {stored:,} of the {sent:,} events that it took")
    if not (check := hub.api.live.verify()).ok:
        raise BenchmarkError(f"the hub's fires are not those of a replay: {check.model_dump_json()[:2000]}")


def _hook_without_hub(bench: Bench) -> Row:
    """A suspended hub is the worst case: it takes connections, and never answers."""
    there, here, port = bench.new_home(), bench.new_home(), free_port()
    there.config_file.write_text(tomlkit.dumps({"server": server_table(there.state_folder, port, ["ada"])}))
    here.config_file.write_text(tomlkit.dumps({"hub": hub_table(there.state_folder, port, "ada")}))
    folder = str(here.state_folder)
    environment = os.environ | {"HOME": folder, "HARNESS_POLICY_HOME": folder}

    def call(number: int) -> float:
        given = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": folder, "tool_name": "Bash"}
        asked = json.dumps(given | {"tool_use_id": f"c{number}", "tool_input": {"command": "ls"}})
        began = perf_counter()
        subprocess.run([HARNESS, "hook", "claude-code"], input=asked, text=True, env=environment, check=True)
        return perf_counter() - began

    with Served(there.state_folder) as hub, Served(here.state_folder) as member:
        hub.start()
        assert hub.process
        member.start()
        beside = median(map(call, range(_HOOK_CALLS)))
        hub.process.send_signal(signal.SIGSTOP)
        alone = median(map(call, range(_HOOK_CALLS, 2 * _HOOK_CALLS)))
    return Row(
        "A member's hook, with the hub gone",
        f"{alone * 1000:.0f} ms",
        f"with it {beside * 1000:.0f} ms",
        f"{alone / beside:.2f} times the time",
        "at most 1.2",
        alone <= 1.2 * beside,
    )
