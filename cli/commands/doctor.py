"""`harness doctor`."""

from typing import Annotated

import typer

from cli.options import Json
from cli.output import print_json
from harness_policy.text import counted, printable

app = typer.Typer()


@app.command()
def doctor(
    notify: Annotated[
        bool, typer.Option("--notify", help="Instead, send a test to each destination under [notify].")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check the configuration, the rules and the service.

    It exits 1 on a failure, not on a warning.
    """
    if not (_try_notify if notify else _check)(as_json):
        raise typer.Exit(1)


def _check(as_json: bool) -> bool:
    from policy_service.api.admin import Checkup
    from policy_service.features.doctor.finding import failure
    from policy_service.processes.probe import SilentServiceError
    from policy_service.rpc.connect import connect

    try:
        result = connect().admin.doctor()
    except SilentServiceError as error:
        problem, _, remedy = str(error).rpartition("; ")
        result = Checkup(ok=False, service_running=True, findings=[failure("service", problem, remedy)])
    if as_json:
        print_json(result)
        return result.ok
    for finding in result.findings:
        print(f"{finding.severity}: " + "\n  ".join(map(printable, finding.problem.split("\n"))))
        print(f"  remedy: {printable(finding.remedy)}")
    if result.store_bytes:
        print(f"The store takes {result.store_bytes / 1e6:,.1f} MB.")
    failures = sum(finding.severity == "failure" for finding in result.findings)
    tally = f"{counted(failures, 'failure')}, {counted(len(result.findings) - failures, 'warning')}"
    service = "running" if result.service_running else "not running"
    print(f"{tally if result.findings else 'No problems found'}. The service is {service}.")
    return result.ok


def _try_notify(as_json: bool) -> bool:
    from policy_service.rpc.connect import connect

    result = connect().admin.try_notify()
    if as_json:
        print_json(result)
    else:
        for each in result.deliveries:
            print(
                f"{'failure' if each.failure else 'ok'}: {each.destination} {each.failure or 'took the test'}"
            )
    return not any(each.failure for each in result.deliveries)
