"""The steps of `harness setup`, and undoing them."""

from collections.abc import Callable
from pathlib import Path

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.table import hookable
from fleet_memory.ingest.discover import standard_folders
from harness_policy.errors import RefusedError
from harness_policy.files import read_named_file
from harness_policy.models import Model
from policy_engine.levels import enforced_name
from policy_service.api.events import IngestProgress, IngestRequest
from policy_service.api.operation import check_operator
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.config.loading import MAX_CONFIG_BYTES, load_config
from policy_service.features.hooks.install import fails_closed, install_hook, installed_hooks, uninstall_hook
from policy_service.features.ingest import IngestCounts
from policy_service.rpc.connect import connect
from policy_service.workflows import service
from policy_service.workflows.init import write_first_config
from policy_service.workflows.service import ServiceStatus
from policy_service.workflows.setup.suggestion import Paste, TriedRule, calls_in, paste_for, weigh


class HookStep(Model):
    """What became of one agent's hook."""

    agent: str
    file: Path
    changed: bool


class Setup(Model):
    """What `harness setup` did, or in a dry run would do."""

    dry_run: bool
    config_file: Path
    wrote_config: bool
    sources: list[Path]
    imported: IngestCounts | None = None
    unread: int = 0
    """The lines and files that could not be imported."""
    hooks: list[HookStep] = []
    service: ServiceStatus
    restarted: bool = False
    """Whether a service of another release or installation was running."""
    calls: int = 0
    """In the history that the rules were tried on."""
    rules: list[TriedRule] = []
    enforce: list[str] = []
    """What the user's file lists already, and the suggested rules."""
    paste: Paste | None = None
    """Null if it would add nothing."""
    errors: list[str] = []
    """Of steps that failed while the others went on."""


class Undoing(Model):
    """What `harness setup --undo` did, or in a dry run would do."""

    dry_run: bool
    hooks: list[HookStep] = []
    removed_unit: bool
    stopped: bool = False
    kept: list[Path]
    errors: list[str] = []


def set_up(
    home: Home, *, dry_run: bool, on_progress: Callable[[IngestProgress], None] | None = None
) -> Setup:
    config = load_config(home.config_file)
    result = Setup(
        dry_run=dry_run,
        config_file=home.config_file,
        wrote_config=not home.config_file.exists(),
        sources=[folder for folder in config.sources.follow or standard_folders() if folder.exists()],
        service=service.status(home),
        restarted=service.is_outdated(home),
    )
    agents = [agent for agent in hookable().values() if agent.folder().is_dir()]
    if dry_run:
        result.hooks = [_step(agent, changed=not installed_hooks(agent)) for agent in agents]
        return result
    check_operator(home)
    service.remember_operator(home)
    if result.wrote_config:
        write_first_config(home)
    if result.restarted:
        service.restart(home)  # At once, so that the listed rules go on answering during the import.
    elif result.wrote_config and result.service.running:
        connect(home=home).admin.reload()
    # Before the hooks, whose first call would start a service and find the store in use.
    _try_rules(home, result, on_progress)
    for agent in agents:
        try:
            result.hooks.append(_install(agent, home))
        except (RefusedError, OSError) as error:
            result.errors.append(str(error))
    try:
        result.service = service.start(home)
    except RefusedError as error:
        result.errors.append(str(error))
    return result


def _try_rules(home: Home, result: Setup, on_progress: Callable[[IngestProgress], None] | None) -> None:
    api, config = connect(home=home), load_config(home.config_file)
    if result.sources:
        ingested = api.events.ingest(IngestRequest(paths=list(map(str, result.sources))), on_progress)
        result.imported, result.unread = ingested.counts, ingested.rejected + ingested.files.refused
    backtest, listed = api.rules.backtest(BacktestRequest(since="all")), config.memory.rules.enforce
    result.calls, result.rules = calls_in(backtest), weigh(backtest, config)
    names = set(map(enforced_name, listed))
    new = dict.fromkeys(each.rule for each in result.rules if each.suggested and each.rule not in names)
    result.enforce = [*config.own.memory.rules.enforce, *new]
    if new:
        result.paste = paste_for(read_named_file(home.config_file, MAX_CONFIG_BYTES), result.enforce)


def _install(agent: Agent, home: Home) -> HookStep:
    hooks = installed_hooks(agent)
    if managed := [each for each in hooks if each.is_managed]:
        return HookStep(agent=agent.name, file=managed[0].file, changed=False)
    return _step(agent, changed=install_hook(agent.name, home, fail_closed=fails_closed(hooks)).changed)


def _step(agent: Agent, *, changed: bool) -> HookStep:
    return HookStep(agent=agent.name, file=agent.settings_path(), changed=changed)


def undo(home: Home, *, dry_run: bool) -> Undoing:
    """The hooks go first, since they would start the service again."""
    kept = [folder for folder in dict.fromkeys([home.config_folder, home.state_folder]) if folder.exists()]
    result = Undoing(dry_run=dry_run, removed_unit=service.has_unit(home), kept=kept)
    if not dry_run:
        check_operator(home)
    result.stopped = service.status(home).running
    for agent in hookable().values():
        hooks = installed_hooks(agent)
        for file in dict.fromkeys(each.file for each in hooks if each.is_managed):
            result.errors.append(f"the hook in {file} stays; only whoever manages this machine can remove it")
        try:
            if any(not each.is_managed for each in hooks) if dry_run else uninstall_hook(agent.name).changed:
                result.hooks.append(_step(agent, changed=True))
        except (RefusedError, OSError) as error:
            result.errors.append(str(error))
    if not dry_run:
        if result.removed_unit:
            service.uninstall(home)
        service.stop(home)
    return result
