"""What the service does by itself. Each job has a thread, so a slow one delays no other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event

from policy_service.live.service import Service


@dataclass(frozen=True)
class Job:
    name: str
    step: Callable[[], None]
    """Does what is due, and returns. If it raises, that is logged and it is called again later."""
    pause_seconds: float
    wake: Event = field(default_factory=Event)
    """Set this to cut the pause short."""


def jobs_of(service: Service) -> list[Job]:
    return [
        Job("time", service.keep_time, 1.0),
    ]
