"""A store of format 1 loses the secrets that its reader kept, and nothing else."""

import shutil
from pathlib import Path

import duckdb
import msgspec
import pytest

from aggregates.schema import EMPTY_COLUMNS
from fleet_memory.calls.classify import Classifier
from fleet_memory.ingest import editions
from harness_policy.store import migrations
from harness_policy.store.database import open_store
from harness_policy.store.migrations import cleaning
from harness_policy.store.snapshot import open_snapshot
from harness_policy.times import MINUTE, SECOND
from policy_service.api.live import VerdictRequest
from policy_service.config.home import Home
from policy_service.features.episodes import EpisodeJob
from policy_service.features.fires import FiresRequest
from tests.kept.contents import rows_of, tables_of
from tests.policy_service.runtime.following import follow, following
from tests.policy_service.runtime.running import Clock
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

TOKEN = "ghp_" + "u8Jq2LmZx0Vb7Nc4Rt6Yw1Ks9Pd3Hf5Ga2Ee"
SECRETS = [TOKEN, "Hunter2", "Tr0ub4dor", "swordfish", "hunter22", "Waiting9"]
# What format 1 kept of each command: its programs and its paths.
KEPT = {
    "pytest --password Hunter2.abc tests/a.py": (("pytest",), ("Hunter2.abc", "tests/a.py")),
    "npx --token Tr0ub4dor vercel": (("npx", "Tr0ub4dor"), ()),
    "sed -i .bak 's/swordfish/x/' f": (("sed",), ("s/swordfish/x", "f")),
    f"TOKEN= {TOKEN} curl": ((TOKEN,), ()),
    'git commit -m "use `hunter22`"': (("hunter22", "git", "git commit"), ()),
    "pytest --password Waiting9.abc": (("pytest",), ("Waiting9.abc",)),
}


def as_format_1(source, target):
    with duckdb.connect(target) as db:
        db.execute(
            "CREATE TABLE store_format (version INTEGER NOT NULL); INSERT INTO store_format VALUES (1)"
        )
        for script in sorted((Path(migrations.__file__).parent / "v1").glob("*.sql")):
            db.execute(script.read_text())
        tables = tables_of(db)
        db.execute(f"ATTACH '{source}' AS new (READ_ONLY)")
        for table, columns in tables.items():
            if table != "store_format" and not table.startswith("fact"):
                names = ", ".join(f'"{column}"' for column in columns)
                db.execute(f"DELETE FROM {table}; INSERT INTO {table} SELECT {names} FROM new.{table}")
        # What pruning leaves of a run.
        db.execute("""INSERT INTO carried_edges VALUES
            ('ran', 'run:old#1', 'tool:Pruned4Ever', 'r', 'old#1', 1, 2),
            ('ran', 'run:old#1', 'tool:WebFetch', 'r', 'old#1', 1, 2),
            ('edited', 'run:old#1', 'file:r:s/Pruned4Ever%20b/x', 'r', 'old#1', 1, 2);
            INSERT INTO episodes VALUES ('e', 'r', 2, e'Old.\\nEdited: a.py, s/Pruned4Ever/x.',
                e'old#1 old.\\nedited: a.py, s/pruned4ever/x.')""")


def contents(db, tables):
    return {table: rows_of(db, table, columns) for table, columns in tables.items()}


def secrets_in(text):
    return [secret for secret in [*SECRETS, "Pruned4Ever"] if secret.lower() in text.lower()]


@pytest.fixture(scope="module")
def old_homes(tmp_path_factory):
    return tmp_path_factory.mktemp("old")


@pytest.fixture
def clock(home, old_homes, monkeypatch, request):
    """Leaves a store of format 1, in which two sessions made those calls live."""
    own_rule = getattr(request, "param", None)
    folder = old_homes / ("own" if own_rule else "usual")
    if not (folder / "now").exists():
        (folder / "now").write_text(str(make_old_home(folder, monkeypatch, own_rule).now))
    shutil.copytree(folder / "home", home, dirs_exist_ok=True)
    return Clock(int((folder / "now").read_text()))


def make_old_home(folder, monkeypatch, own_rule):
    home = folder / "home"
    place, clock, real = Home.at(home), Clock(), Classifier._script

    def leaky(self, script, *rest):
        programs, paths = KEPT[script]
        return msgspec.structs.replace(real(self, script, *rest), programs=programs, paths=paths)

    said = {"message": "at {{path}}", "target": "node"}
    write_rule(place.rules_folder, 'event.path != ""', "files", on="graph_event", **said)
    write_rule(place.rules_folder, 'event.action == "verify"', "held", level="hold", message="at {{path}}")
    if own_rule:
        write_rule(place.rules_folder, own_rule, "own")
    policy = '[memory.rules]\nenforce = ["held"]\nshadow_period = "0s"\n'
    place.config_file.write_text(policy + follow(folder / "transcripts"))
    (folder / "transcripts").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "_script", leaky)
        patch.setattr(editions, "READERS_VERSION", 1)
        make_history(home, clock, folder / "transcripts")
    place.store.rename(folder / "new.duckdb")
    as_format_1(folder / "new.duckdb", place.store)
    return clock


def make_history(home, clock, folder):
    *answered, waiting = KEPT
    with following(home, clock) as live:
        live.step()
        sessions = [live.session(name).prompt() for name in ("one", "two")]
        for session in sessions:
            for command in answered * 2:
                session.bash(command)
            session.edit("Notes2024").call("Bash", {"command": waiting})
            session.write(folder / f"{session.session}.jsonl")
        clock.now += 30 * SECOND
        live.step()
        live.wait(32 * MINUTE)
        live.step()
        EpisodeJob(live.service).step()
        for fire in live.api.live.fires(FiresRequest()).fires:
            live.api.live.verdict(VerdictRequest(fire_id=fire.id, verdict="useful"))


@pytest.mark.slow
def test_no_table_and_no_block_keeps_one_and_the_rest_stays(home, clock):
    store = Home.at(home).store
    with duckdb.connect(store, read_only=True) as db:
        tables = tables_of(db)
        del tables["store_format"]
        before = contents(db, tables)
    holding = {table for table, rows in before.items() if secrets_in(str(rows))}
    assert holding >= {"journal", "observations", "fires", "holds", "held_events", "presences", "episodes"}
    assert holding >= {"carried_edges", "transcript_cursors"}

    with open_store(store, write=False) as db:
        after = contents(db, tables)
        ids = db.execute("SELECT id FROM journal WHERE contains(path, '<secret-') AND origin = 'derived'")
        renamed = [each for (each,) in ids.fetchall()]
    assert secrets_in(str(after)) == []
    assert renamed and not any(each in str(before) for each in renamed)
    for table, rows in before.items():
        assert len(after[table]) == len(rows)
        innocent = [row for row in rows if not secrets_in(str(row))]
        assert table in ("verdicts", "actions") or all(row in after[table] for row in innocent), table
    assert all(word in str(after["journal"]) for word in ("Notes2024", "tests/a.py", "git commit"))
    fires = {row[0] for row in after["fires"]}
    assert {row[0] for row in after["verdicts"]} == fires >= {row[0] for row in after["actions"]}
    for file in filter(Path.is_file, home.rglob("*")):
        assert secrets_in(file.read_bytes().decode("latin-1")) == [], file


@pytest.mark.slow
@pytest.mark.parametrize("transcripts", ["gone", "there"])
def test_the_service_goes_on_from_it(home, clock, old_homes, tmp_path, transcripts, request):
    if transcripts == "gone":
        moved = (old_homes / "usual/transcripts").rename(tmp_path / "moved")
        request.addfinalizer(lambda: moved.rename(old_homes / "usual/transcripts"))
    with following(home, clock) as live:
        live.step()
        live.wait(MINUTE)
        check = live.api.live.verify()
        assert (check.differences, check.unverified, check.fires > 0) == ([], [], True)
        assert live.api.graph.check().ok
        assert live.api.live.holds().holds
        second = ["npx", "<secret-"] if transcripts == "gone" else ["npx", "vercel"]
        assert [[each[:8] for each in programs] for programs in live.tools("programs")].count(second) == 4


@pytest.mark.slow
@pytest.mark.parametrize("clock", ['event.path.endsWith(".abc")'], indirect=True)
def test_a_rule_that_matched_the_text_of_one_is_unverified_and_no_difference(home, clock):
    with following(home, clock) as live:
        check = live.api.live.verify()
    assert (check.differences, [each.rule for each in check.unverified]) == ([], ["own"])


@pytest.mark.slow
def test_a_migration_that_is_cut_short_is_done_again(home, clock, monkeypatch):
    store = Home.at(home).store
    with monkeypatch.context() as patch:
        patch.setattr(cleaning, "replace_with_copy", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError), open_store(store, write=True):
            pass
    with open_store(store, write=True):
        pass
    assert secrets_in(store.read_bytes().decode("latin-1")) == []


def test_an_old_snapshot_reads_clean(home, clock, tmp_path):
    file = tmp_path / "old.parquet"
    with duckdb.connect(Home.at(home).store, read_only=True) as db:
        db.execute(f"COPY journal TO '{file}' (KV_METADATA {{harness_policy_format: '1'}})")
        before = db.execute("FROM journal").fetchall()
    with open_snapshot(file, EMPTY_COLUMNS) as db:
        after = [row[: len(before[0])] for row in db.execute("FROM journal").fetchall()]
    assert secrets_in(str(before)) and not secrets_in(str(after))
    assert len(after) == len(before)
    assert all(row in after for row in before if not secrets_in(str(row)))
