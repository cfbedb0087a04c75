"""`harness doctor`: what only the caller can try, and then the installation's own checks."""

from pathlib import Path

from policy_service.api.admin import Checkup
from policy_service.config.home import Home
from policy_service.features.doctor.finding import failure
from policy_service.features.doctor.hooks import try_hooks
from policy_service.processes.probe import SilentServiceError
from policy_service.rpc.connect import connect


def examine(home: Home) -> Checkup:
    """The trial calls come first, since one starts the service as any call does."""
    own = list(try_hooks(home, Path.cwd()))
    try:
        result = connect(home=home).admin.doctor()
    except SilentServiceError as error:
        problem, _, remedy = str(error).rpartition("; ")
        result = Checkup(ok=False, service_running=True, findings=[failure("service", problem, remedy)])
    result.findings += [each for each in own if each not in result.findings]
    result.findings.sort(key=lambda each: each.severity != "failure")
    result.ok = all(each.severity != "failure" for each in result.findings)
    return result
