"""What `setup`, `service` and `hooks install --managed` did, in the terminal."""

from typing import TYPE_CHECKING

from cli.output import complain, report
from cli.reports.layout import plain_table
from fleet_memory.agents.table import AGENTS, agent_titles
from harness_policy.text import counted, printable

if TYPE_CHECKING:
    from policy_service.features.hooks.install import ManagedHook
    from policy_service.workflows.service import ServiceStatus
    from policy_service.workflows.setup.run import Setup, Undoing


def _say(line: str) -> None:
    print(printable(line))


def print_setup(result: "Setup") -> None:
    would = result.dry_run
    if result.wrote_config:
        _say(f"{'Would write' if would else 'Wrote'} {result.config_file}.")
    if not result.sources:
        _say("Found no transcripts to import.")
    elif result.imported:
        _say(f"Imported {counted(result.imported.admitted, 'new event')}.")
    else:
        _say(f"Would import {', '.join(map(str, result.sources))}.")
    if result.unread:
        complain(
            "warning",
            f"{result.unread:,} of the lines and files were left out; `harness ingest PATH` says why",
        )
    for step in result.hooks:
        agent, done = AGENTS[step.agent], "Would install" if would else "Installed"
        if not step.changed:
            _say(f"{agent.title}'s hook is in {step.file}.")
        else:
            _say(
                f"{done} {agent.title}'s hook in {step.file}." + ("" if would else f" {agent.after_install}")
            )
    if not (result.hooks or result.errors):
        titles = agent_titles("or", hooked=True)
        _say(f"Found no folder of {titles}. Run this again once you have used one.")
    if result.restarted:
        _say(f"{'Would restart' if would else 'Restarted'} the service, which ran another release.")
    elif result.service.running:
        _say(f"{'Started the service' if result.service.changed else 'The service is running'}.")
    elif would:
        _say("Would start the service.")
    if would:
        _say("Would try each rule on the history, and print an `enforce` line for you to paste.")
    else:
        _print_rules(result)
        _print_paste(result)


def _print_rules(result: "Setup") -> None:
    if result.calls:
        print(f"\nWhat each rule would have done on the {counted(result.calls, 'call')} of your history:")
    else:
        print("\nThere are no calls to try the rules on yet. Run this again after some days of work.")
    table = plain_table("Rule", "Level", "Fires", "Enforce")
    for each in result.rules:
        verdict = "yes" if each.suggested else f"no: {each.why_not}" if each.why_not else "needs no entry"
        table.add_row(each.rule, each.level.value, f"{each.fires:,}", verdict)
    with report() as out:
        out.print(table)
    print("`harness rules backtest NAME --since all` shows a rule's fires.\n")


def _print_paste(result: "Setup") -> None:
    if (paste := result.paste) is None:
        _say(f"There is nothing to add to the enforce list in {result.config_file}.")
        return
    if (after := paste.after_line) is None:
        where = "as the key enforce of memory.rules"
    elif paste.replaces:
        last = f"s {after + 1} to {after + paste.replaces}" if paste.replaces > 1 else f" {after + 1}"
        where = f"in place of line{last}"
    else:
        where = "at the end" if paste.is_last else f"below line {after}"
    print("No rule reaches an agent until you list it.")
    _say(f"Paste this into {result.config_file}, {where}, then run `harness reload`:")
    print(f"\n{paste.text}")


def print_undoing(result: "Undoing") -> None:
    removed, stopped = ("Would remove", "Would stop") if result.dry_run else ("Removed", "Stopped")
    for step in result.hooks:
        _say(f"{removed} {AGENTS[step.agent].title}'s hook from {step.file}.")
    if result.removed_unit:
        _say(f"{removed} the service's unit.")
    _say(f"{stopped} the service." if result.stopped else "The service is not running.")
    if result.hooks and not result.dry_run:
        _say("Restart open sessions, which may still call the hook and so start the service.")
    if result.kept:
        _say(f"Your settings and data stay in {' and '.join(map(str, result.kept))}.")


def print_service(result: "ServiceStatus", action: str) -> None:
    if action == "uninstall":
        _say("Removed the unit." if result.changed else "No unit is installed.")
    if result.running:
        began = (
            "Started the service" if result.changed and action != "uninstall" else "The service is running"
        )
        _say(began + (f", as process {result.pid}." if result.pid else "."))
    else:
        _say("Stopped the service." if result.changed and action == "stop" else "The service is not running.")
        _say(
            "The next hook starts it. To keep it down, set on_demand = false under [service] in policy.toml."
            if result.on_demand
            else "Until `harness service start`, no rule judges a call; standing holds still apply."
        )
    if result.unit:
        _say(f"Unit  {result.unit}")
    if result.log.exists():
        _say(f"Log   {result.log}")


def print_managed_hook(result: "ManagedHook") -> None:
    print(result.text)
    complain("note", f"merge this into {result.file}, on machines that have the program at the same path")
    if result.is_private:
        complain("warning", "the program lies in your home folder; install it where every user can run it")
