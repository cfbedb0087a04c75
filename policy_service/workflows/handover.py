"""An import that holds the store, and hands it over to a service that starts meanwhile."""

from collections.abc import Callable
from pathlib import Path

from policy_service.api.events import IngestProgress, IngestRequest
from policy_service.api.groups import Api
from policy_service.features.ingest import IngestResult
from policy_service.processes import background
from policy_service.processes.probe import PATIENCE_SECONDS, service_answers, wait_until
from policy_service.rpc.connect import connect


class _ServiceWaitsError(Exception):
    pass


def ingest_giving_way(
    api: Api,
    request: IngestRequest,
    on_progress: Callable[[IngestProgress], None] | None,
    on_handover: Callable[[], None],
) -> IngestResult:
    """If a service starts meanwhile, it gets the store and finishes the import. Hooks are waiting for it."""
    home = api.workspace.home
    can_be_read_again = all(Path(path).is_file() or Path(path).is_dir() for path in request.paths)
    if not (isinstance(api, Api) and can_be_read_again):
        return api.events.ingest(request, on_progress)

    def give_way(progress: IngestProgress) -> None:
        if background.is_served(home):
            raise _ServiceWaitsError
        if on_progress:
            on_progress(progress)

    try:
        return api.events.ingest(request, give_way)
    except _ServiceWaitsError:
        on_handover()
    wait_until(
        lambda: not background.is_served(home) or service_answers(home),
        f"the service took the store, and has not come up in {PATIENCE_SECONDS} seconds; "
        f"see {home.log}, then ingest again to go on",
    )
    return connect(home=home).events.ingest(request, on_progress)
