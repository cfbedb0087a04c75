"""Whether a service is up, how long it may be silent, and waiting for it."""

import time
from collections.abc import Callable

from harness_policy.errors import RefusedError
from policy_service.config.home import Home

SILENCE_SECONDS = 12.0
"""So that a command has ended within 15 seconds."""
PATIENCE_SECONDS = 60


class SilentServiceError(RefusedError):
    """It takes connections, but does not answer. It may yet do what it was asked."""

    def __init__(self, where: str) -> None:
        super().__init__(
            f"the service at {where} gave no answer in {SILENCE_SECONDS:g} seconds; "
            "resume it if it is suspended (`fg`, or `kill -CONT`), or else restart it"
        )


def service_answers(home: Home) -> bool:
    """A socket file that nothing listens on was left by a service that died."""
    if not home.socket.is_socket():
        return False
    import socket

    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(home.socket))
        except (BlockingIOError, TimeoutError):
            return True  # It is busy.
        except OSError:
            return False
    return True


def wait_until(holds: Callable[[], bool], otherwise: str, seconds: float = PATIENCE_SECONDS) -> None:
    """Raises `otherwise` as a refusal once the time is up."""
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() >= deadline:
            raise RefusedError(otherwise)
        time.sleep(0.05)
