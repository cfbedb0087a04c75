import json
import shutil

import pytest

from harness_policy.times import DAY, SECOND, clock
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tests.policy_service.sites import site_of
from tests.support import START, event, write_events, write_rule


@pytest.fixture
def empty_site(request, tmp_path, home):
    """The stand-in for GitHub, which is quicker, unless the test asks for a kind."""
    with site_of(getattr(request, "param", "github"), request, tmp_path) as site:
        site.configure(home)
        yield site


@pytest.fixture
def site(empty_site):
    empty_site.commit("main", {"README.md": "Rules\n"})
    return empty_site


@pytest.fixture(scope="session")
def small_store(tmp_path_factory):
    """Nine runs, each with one call: three of each of the tools t0, t1 and t2."""
    # Recent, since a real service's first tick moves the end of the journal to the present.
    at = (clock() - DAY - START) // SECOND
    events = [event(at + n * 7200, run=f"fleet-x#{n}", harness="fleet-x", tool=f"t{n % 3}") for n in range(9)]
    folder = tmp_path_factory.mktemp("journal")
    file, home = write_events(folder / "events.jsonl", events), Home.at(folder)
    connect(home=home).events.ingest(IngestRequest(paths=[str(file)]))
    return home.store


@pytest.fixture
def journal(small_store, home):
    shutil.copy(small_store, Home.at(home).store)


@pytest.fixture
def rule(tmp_path):
    """Writes a rule that fires on the given tools."""

    def write(name, *tools, **keys):
        when = " || ".join(f'event.tool == "{tool}"' for tool in tools or [name])
        return write_rule(tmp_path / "drafts", when, name, **keys)

    return write


@pytest.fixture
def propose(inside):
    return lambda *arguments, **code: json.loads(
        inside("rules", "propose", "--json", *arguments, **code).stdout
    )
