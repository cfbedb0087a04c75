"""Whether a harness may start, also when the service cannot say."""

from collections.abc import Callable

from aggregates.errors import RefusedError, UsageError
from policy_engine.live.holds import StandingHold
from policy_service.api.connect import connect
from policy_service.api.runs import Gate, GateRequest
from policy_service.home import Home
from policy_service.hooks.last_holds import FILE_NAME, last_holds
from policy_service.rpc.probe import service_answers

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
