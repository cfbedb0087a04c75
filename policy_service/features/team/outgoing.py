"""Reading a member's next changes from its journal. This writes nothing: the hub keeps the cursor."""

import json
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from operator import itemgetter
from typing import Any

from aggregates.admission import last_seq
from aggregates.journal import source_rows, vanished_rows
from aggregates.schema import TEXT_FIELDS, fields_of_type
from harness_policy.nodes import file_node
from harness_policy.store.sql import Database
from harness_policy.text import clipped
from harness_policy.times import NEVER, format_time, to_micros
from policy_engine.live.fire_log import LiveFire, logged_fires
from policy_engine.live.fire_views import verdicts_between
from policy_engine.live.running import armed_times
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.config.tables import HubConfig
from policy_service.features.team.messages import MOST_TEXT, Changes, MemberFire, MemberVerdict
from policy_service.features.team.names import renamed_targets
from policy_service.features.team.withheld import ProjectNames, is_inside, with_paths_inside

_SEQS_AT_ONCE = 1000
_MOST_CHARACTERS = 2**19
"""Even at four bytes each, that leaves a request room for its last seq."""

_Place = tuple[int, int]
"""A seq, and for a removal, which may be of very many rows, the seq that the row had."""
_Item = tuple[_Place, str, Any]
"""With the field of `Changes` that it belongs in."""


class Outgoing:
    """What leaves the machine under one configuration."""

    def __init__(self, home: Home, config: Config, hub: HubConfig) -> None:
        self.names, self._hub = ProjectNames(home, config, hub), hub
        self._withheld = () if "hub" in config.sources.share_commands else TEXT_FIELDS

    def after(self, db: Database, cursor: str) -> tuple[Changes | None, int]:
        """The changes, unless there is no later cursor, and how many seqs follow them. Use a transaction."""
        last = last_seq(db)
        start = self._place(db, cursor, last)
        end = min(start[0] + _SEQS_AT_ONCE, last), NEVER
        parts: dict[str, list[Any]] = {
            name: [] for name in ("live", "history", "removed", "fires", "verdicts")
        }
        size, reached = 0, start
        for place, name, item in sorted(
            self._items(db, start, end[0]) if start < end else (), key=itemgetter(0)
        ):
            if size > _MOST_CHARACTERS and place > reached:
                end = reached
                break
            parts[name].append(item)
            size, reached = size + len(str(item)), place
        if (following := self._cursor(db, end)) == cursor:
            return None, 0
        lines = {name: "\n".join(parts.pop(name)) for name in ("live", "history")}
        return Changes.model_validate({"after": cursor, "cursor": following} | lines | parts), last - end[0]

    def _cursor(self, db: Database, place: _Place) -> str:
        """It is void under other settings, and in a store that is new or was restored."""
        given = sorted(self._hub.repos), self._withheld, armed_times(db, place[0])
        return f"{place[0]}.{place[1]}.{sha256(json.dumps(given).encode()).hexdigest()[:16]}"

    def _place(self, db: Database, cursor: str, last: int) -> _Place:
        """From a void cursor all is sent again, and the hub keeps what it has."""
        match cursor.split("."):
            case [seq, row, _] if seq.isdecimal() and row.isdecimal() and int(seq) <= last:
                if self._cursor(db, place := (int(seq), int(row))) == cursor:
                    return place
        return 0, NEVER

    def _items(self, db: Database, start: _Place, until: int) -> Iterator[_Item]:
        after, lists = start[0], self._hub.lists
        for row in source_rows(db, after, until):
            if lists(row["repo"]):
                yield (row["seq"], NEVER), "live" if row["was_live"] else "history", self._line(db, row)
        for gone_at, seq, event_id, repo in vanished_rows(db, after, until):
            if lists(repo) and (gone_at, seq) > start:
                yield (gone_at, seq), "removed", event_id
        for fire in logged_fires(db, f"seq > {after} AND seq <= {until}"):
            if lists(fire.repo):
                yield (fire.seq, NEVER), "fires", self._fire(db, fire)
        for seq, fire_id, repo, verdict, given in verdicts_between(db, after, until):
            if lists(repo):
                yield (
                    (seq, NEVER),
                    "verdicts",
                    MemberVerdict(fire_id=fire_id, verdict=verdict, given_us=given),
                )

    def _line(self, db: Database, row: dict[str, Any]) -> str:
        harness, run = self.names.for_hub(db, row["repo"], row["harness"], row["run"])
        sent = with_paths_inside(row) | {
            "harness": harness,
            "run": run,
            "session": run if row["session"] == row["run"] else row["session"],
        }
        names = (name for name in fields_of_type(row["type"]) if sent[name] and name not in self._withheld)
        event = {"at": format_time(row["at_us"])} | {name: sent[name] for name in names}
        return json.dumps(event, ensure_ascii=False, separators=(",", ":"))

    def _fire(self, db: Database, fire: LiveFire) -> MemberFire:
        rename = partial(self.names.for_hub, db, fire.repo)
        harness, run = rename(fire.harness, fire.run)
        path = fire.path if is_inside(fire.path) else ""
        targets = {each: each for each in ("fleet", fire.repo, file_node(fire.repo, path))}
        targets |= renamed_targets(fire.harness, fire.run, rename)
        is_whole = (harness, path) == (fire.harness, fire.path)
        return MemberFire(
            **fire.model_dump(
                include=MemberFire.model_fields.keys() - {"harness", "run", "path", "target", "message"}
            ),
            time_us=to_micros(fire.at),
            harness=harness,
            run=run,
            path=path,
            target=targets.get(fire.target, "")[:MOST_TEXT],
            message=clipped(fire.message, MOST_TEXT) if is_whole else "",  # It may quote what is withheld.
        )
