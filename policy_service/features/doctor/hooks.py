"""Whether the installed hooks can give the answers of the rules in force."""

from collections.abc import Iterator, Sequence

from fleet_memory.agents.agent import HOOK_EVENTS
from fleet_memory.agents.table import AGENTS
from harness_policy.errors import RefusedError
from policy_engine.live.running import RunningRule
from policy_service.features.doctor.finding import DoctorFinding, warning
from policy_service.features.hooks.install import installed_commands


def check_hooks(running: Sequence[RunningRule]) -> Iterator[DoctorFinding]:
    is_hooked = False
    for agent in AGENTS.values():
        try:
            commands = installed_commands(agent.name)
        except RefusedError:
            continue  # The agent reports its own faulty settings.
        is_hooked |= bool(commands)
        if commands and (missing := [event for event in HOOK_EVENTS if event not in commands]):
            flag = " --fail-closed" if any("--fail-closed" in each for each in commands.values()) else ""
            effect = ", so no rule on turn_end can answer it" if "Stop" in missing else ""
            problem = f"{agent.title}'s hook is not installed for {', '.join(missing)}{effect}"
            yield warning("hook", problem, f"run `harness hooks install {agent.name}{flag}` again")
    waiting = sorted(
        {each.rule.name for each in running if each.acts and each.rule.on in ("call", "turn_end")}
    )
    if waiting and not is_hooked:
        problem = f"no agent's own settings have the hook, so nothing is prevented by {', '.join(waiting)}"
        yield warning("hook", problem, f"run `harness hooks install {'|'.join(AGENTS)}`")
