"""What an event of a listed repo may tell of other places, and keeping that on the machine."""

import re
from functools import cached_property
from typing import Any

from backtest.privacy.labels import Labeller, load_labeller
from fleet_memory.calls.places import Places
from fleet_memory.derive.lookups import session_project
from harness_policy.store.sql import Database, run
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.config.tables import HubConfig

_OUTSIDE = re.compile(r"[/~$]|\.\.(/|$)|[A-Za-z]:[\\/]")
_MOST_RUNS = 10_000
_SESSIONS = """SELECT max("session"), bool_or(unsupervised AND origin <> 'native') FROM journal
               WHERE kind IN ('run_event', 'call') AND run = $run"""


def is_inside(path: str) -> bool:
    return not _OUTSIDE.match(path)


def with_paths_inside(row: dict[str, Any]) -> dict[str, Any]:
    """Without the files and folders that lie outside its repo."""
    lists = {name: [*filter(is_inside, row[name])] for name in ("paths", "changed_paths", "written_tests")}
    outside = [name for name in ("weakened_test", "check_folder") if not is_inside(row[name])]
    return row | lists | dict.fromkeys(outside, "") | {"path": next(iter(lists["paths"]), "")}


class ProjectNames:
    """A session's harness is named after the folder where it began. An unlisted one gets a label instead."""

    def __init__(self, home: Home, config: Config, hub: HubConfig) -> None:
        self._home, self._config, self._hub = home, config, hub
        self._is_open: dict[str, bool] = {}

    def for_hub(self, db: Database, repo: str, harness: str, run_id: str) -> tuple[str, str]:
        """The harness and the run of an event of that listed repo."""
        _, is_project, project = harness.partition("/")
        if not is_project or "*" in self._hub.repos or project == repo.rpartition("/")[2]:
            return harness, run_id
        if run_id not in self._is_open:
            if len(self._is_open) >= _MOST_RUNS:
                self._is_open.clear()
            self._is_open[run_id] = self._may_be_named(db, project, run_id)
        if self._is_open[run_id]:
            return harness, run_id
        return self._label(harness), run_id.replace(harness, self._label(harness), 1)

    def from_hub(self, db: Database, session: str, harness: str, run_id: str) -> tuple[str, str]:
        """The other way."""
        if "/project-" in harness:
            query = 'SELECT DISTINCT harness FROM journal WHERE "session" = $session'
            for (own,) in run(db, query, {"session": session}).fetchall():
                if self._label(own) == harness:
                    return own, run_id.replace(harness, own, 1)
        return harness, run_id

    def _may_be_named(self, db: Database, project: str, run_id: str) -> bool:
        session, is_from_transcript = run(db, _SESSIONS, {"run": run_id}).fetchall()[0]
        if is_from_transcript is False:  # The operator chose the name.
            return True
        folder, repos = session_project(db, session or "")
        homes = [repo for repo in repos if repo.rpartition("/")[2] == project]
        homes += [Places(self._config.source_settings).locate(folder).repo] if folder else []
        return any(map(self._hub.lists, homes))

    def _label(self, harness: str) -> str:
        adapter, _, project = harness.partition("/")
        return f"{adapter}/{self._labeller.label('project', project)}"

    @cached_property
    def _labeller(self) -> Labeller:
        return load_labeller(self._home.state_folder)
