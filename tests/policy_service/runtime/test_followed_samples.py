"""Real transcripts, re-timed and appended line by line, against the import of the same files."""

import re
from itertools import zip_longest

from fleet_memory.graph.rebuild import check_graph
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from harness_policy.store.database import open_store
from harness_policy.times import DAY, HOUR, SECOND, format_time
from policy_engine.verify.replay import verify
from tests.policy_service.runtime.following import add, follow, following

_TIME = re.compile(rb'(?<!\\)"timestamp": ?"[^"]*"')
_EVENTS = "SELECT * EXCLUDE (seq, time_us, live) FROM journal ORDER BY id"


def follow_and_import(transcripts, folder, lines_a_poll):
    """All files grow side by side, a line a second. Gives both journals, what was live, and the replay."""
    logs, home = folder / "logs", folder / "home"
    home.mkdir()
    (home / "policy.toml").write_text(f"[memory.rules]\nshadow_period = '0s'\n{follow(logs)}")
    with following(home) as live:
        for number, lines in enumerate(zip_longest(*transcripts.values()), 1):
            live.clock.now += SECOND
            stamp = f'"timestamp":"{format_time(live.clock.now)}"'.encode()
            for name, line in zip(transcripts, lines, strict=True):
                if line:
                    add(logs / name, _TIME.sub(stamp, line))
            if number % lines_a_poll == 0:
                live.step()
        live.step()
        while any(source.waiting for source in live.followers._sources.values()):
            live.step()
        live.clock.now += HOUR
        live.step()
        live.service.tick_and_derive()
        with live.service.reading() as db:
            replay, graph = verify(db), check_graph(db, deriving=False)
        followed, were_live = live.rows(_EVENTS), live.tools()
    with open_store(folder / "imported.duckdb", write=True) as db:
        ingest(db, [str(logs)], IngestOptions(SourceSettings(), live.clock.now, 45 * DAY, lambda *_: None))
        assert graph == check_graph(db, deriving=False)
        assert graph.ok
        return followed, db.execute(_EVENTS).fetchall(), were_live, replay


def test_following_gives_the_events_of_an_import_and_the_replay_agrees(samples, tmp_path):
    transcripts = {
        path.relative_to(samples): path.read_bytes().splitlines(keepends=True)[:40]
        for agent in ("claude", "codex")
        for path in sorted((samples / "git-sync" / agent).rglob("*.jsonl"))[:4]
    }
    followed, imported, were_live, replay = follow_and_import(transcripts, tmp_path, 7)
    assert followed == imported
    assert sum(were_live) > 30
    assert (replay.ok, replay.differences, replay.unverified) == (True, [], [])
    assert replay.rows >= sum(were_live)
