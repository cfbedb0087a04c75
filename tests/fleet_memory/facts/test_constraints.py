import duckdb
import pytest

from fleet_memory.facts.fact import Statement
from fleet_memory.facts.recording import assert_fact
from harness_policy.store.backup import write_backup
from harness_policy.store.database import open_store
from tests.fleet_memory.facts.fleet import Fleet, agent, say

VOTE = "SELECT {} AS fact, * EXCLUDE (fact) REPLACE ('h#9' AS run) FROM fact_votes"
OPERATORS = "(SELECT id FROM facts WHERE kind = 'operator')"
REKINDED = "SELECT * REPLACE ('operator' AS kind) FROM facts"


@pytest.fixture(scope="module", params=["store", "backup"])
def raw(request, tmp_path_factory):
    """A plain connection to a file with one fact of an agent and one of the operator."""
    folder = tmp_path_factory.mktemp("facts")
    with open_store(folder / "store", write=True) as db:
        store = Fleet.of(db).store
        say(store, agent(1))
        assert_fact(store, Statement.of("tool:git", "convention", "Rebase"), "fleet")
        if request.param == "backup":
            write_backup(db, folder / "backup")
    with duckdb.connect(folder / request.param) as db:
        yield db


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        (f"INSERT INTO fact_votes {VOTE.format(OPERATORS)}", "only an asserted fact"),
        (f"INSERT INTO fact_votes {VOTE.format(repr('fact-none'))}", "only an asserted fact"),
        (f"INSERT OR IGNORE INTO fact_votes {VOTE.format(OPERATORS)}", "trigger|only an asserted fact"),
        (f"UPDATE fact_votes SET fact = {OPERATORS}", "stays with its fact"),
        ("INSERT INTO fact_votes FROM fact_votes", "Duplicate key"),
        ("UPDATE facts SET kind = 'operator'", "keeps its id and its kind"),
        ("UPDATE facts SET id = id || 'x'", "keeps its id and its kind"),
        (f"INSERT OR REPLACE INTO facts {REKINDED}", "trigger|keeps its id"),
        (f"INSERT INTO facts {REKINDED}", "Duplicate key"),
        ("DELETE FROM facts", "never deleted"),
        ("TRUNCATE facts", "never deleted"),
    ],
)
def test_raw_sql_changes_no_kind_and_votes_only_on_asserted_facts(raw, statement, said):
    before = [raw.execute(f"FROM {table}").fetchall() for table in ("facts", "fact_votes")]
    with pytest.raises(duckdb.Error, match=said):
        raw.execute(statement)
    assert [raw.execute(f"FROM {table}").fetchall() for table in ("facts", "fact_votes")] == before


def test_raw_sql_may_vote_on_an_asserted_fact(raw):
    assert raw.execute(f"INSERT INTO fact_votes {VOTE.format('fact')}").fetchall() == [(1,)]
