"""Firing a one-shot. A process of its own supervises it, since that takes over signals and children."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.text import clipped
from harness_policy.times import SECOND, clock
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.features.schedules.firing import JobLock
from policy_service.features.schedules.records import Record
from policy_service.processes.run_files import Role, Trigger

_MINER_PROMPT = Path(__file__).with_name("miner_prompt.md")
_ASKER_PROMPT = Path(__file__).with_name("asker_prompt.md")


class Order(Model):
    """A one-shot as the configuration has it at one moment. A later reload does not change its firing."""

    name: str
    command: list[str]
    prompt: str
    model: str
    max_cost_usd: str
    timeout_seconds: int
    roles: list[Role]
    folder: str = ""


class Assignment(Model):
    """What the supervising process reads from its standard input."""

    order: Order
    home: Home
    trigger: Trigger
    lock: int


def order_of(config: Config, name: str) -> Order:
    if (one_shot := config.one_shot.get(name)) is None:
        hint = did_you_mean(name, config.one_shot) or (
            "; add [one_shot.NAME] to policy.toml, then run `harness reload` if the service runs"
        )
        raise RefusedError(f'no one-shot is named "{clipped(name, 80)}"{hint}')
    listed: dict[Role, tuple[str, ...]] = {
        "miner": config.memory.rule_miners,
        "consolidator": config.memory.consolidators,
    }
    asks = name == config.graph.ask_harness
    return Order(
        name=name,
        command=one_shot.words,
        prompt=one_shot.prompt or (_ASKER_PROMPT if asks else _MINER_PROMPT).read_text(encoding="utf-8"),
        model=one_shot.model,
        max_cost_usd=f"{Decimal(str(one_shot.max_cost_usd)):f}",
        timeout_seconds=one_shot.timeout // SECOND,
        roles=["asker"] if asks else [role for role, names in listed.items() if name in names],
        folder=str(one_shot.folder or ""),
    )


@contextmanager
def lock_by_hand(home: Home, name: str) -> Iterator[JobLock]:
    record = Record(home, name)
    # Whoever asks whether it runs has the lock for an instant.
    if (lock := record.lock(patience=0.5)) is None:
        raise RefusedError(f"{name} is running, and firings never overlap; see `harness one-shot list`")
    with JobLock(record, lock, "manual", clock) as job_lock:
        yield job_lock
