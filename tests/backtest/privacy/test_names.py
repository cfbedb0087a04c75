import pytest

from backtest.privacy.names import names_of_fleet_in
from harness_policy.store.database import scratch_store
from starter_pack import RULES_FOLDER
from tests.backtest.evidence.fleet import failure
from tests.support import START, row, store_rows

ORDINARY = [
    failure(1, harness=f"codex/{name}", repo=f"local/{name}", branch=name, paths=[name, f"src/{name}.py"])
    for name in ("main", "test", "push", "api", "event", "run", "a", "v2", "is_error")
] + [failure(2, harness="worker-1", branch="cooldown", paths=["README.md", "rules/commit-on-red.toml"])]


@pytest.fixture(scope="module")
def fleet():
    with scratch_store() as db:
        named = [
            failure(0, paths=["src/ocelot/pay roll.py", "lib/größe.rs", "文档/工资"], session="3fa2c19b-77"),
            failure(
                0, changed_paths=["lynx.py"], written_tests=["test_ibis.py"], weakened_test="test_emu.py"
            ),
            failure(0, check_folder="services/dugong"),
            row(START, "edge_added", to="branch:example.org/tapir/gecko@old%40yak"),
            row(START, "recorded", subject="file:local/api:deep/okapi%20notes.md"),
        ]
        store_rows(db, [*named, *ORDINARY])
        yield db


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('event.repo == "github.com/zebra/wombat"', "github.com/zebra/wombat"),
        ("https://example.org/Zebra/Wombat.git", "zebra/wombat"),
        ('name = "wombat-churn"', "wombat"),
        ("# seen in quokka_two", "quokka"),
        ("claude-code/quokka#ibex1", "claude-code/quokka#ibex1"),
        ("codex/api", "codex/api"),
        ("local/api", "local/api"),
        ("feat/narwhal", "feat/narwhal"),
        ("3fa2c19b-77", "3fa2c19b-77"),
        ('startsWith("src/ocelot/")', "src/ocelot"),
        ("pay roll.py", "pay roll.py"),
        ("lib/GRÖßE.rs", "lib/größe.rs"),
        ("见文档/工资。", "文档/工资"),
        ("gecko", "gecko"),
        *((name, name) for name in ("lynx.py", "test_ibis.py", "test_emu.py", "services/dugong")),
        ("# for the Zebra team", "zebra"),
        ("old@yak", "old@yak"),
        ("deep/okapi notes.md", "deep/okapi notes.md"),
        (r"\u0077ombat", "wombat"),
        (r"\U00000077ombat", "wombat"),
        (r"\\x77om\\142at", "wombat"),
        (r"\u005cu0077ombat", "wombat"),
        (r"one\nwombat", "wombat"),
        (r"matches('\\\\bwombat')", "wombat"),
        (r"pay roll\\\\.py", "pay roll.py"),
        ("wom\\\r\n   bat", "wombat"),
        (r"\"wom\" + \"bat\"", "wombat"),
        ("src/ocelot/pay%20roll.py", "src/ocelot/pay roll.py"),
        ("old@\u200byak", "old@yak"),
    ],
)
def test_a_name_is_found_however_it_is_spelt(fleet, text, name):
    assert name in names_of_fleet_in(fleet, text)


def test_parts_of_a_name_are_not_listed_again(fleet):
    assert names_of_fleet_in(fleet, "github.com/zebra/wombat") == ["github.com/zebra/wombat"]


def test_names_that_any_fleet_could_have_refuse_nothing(fleet):
    starters = "".join(path.read_text() for path in RULES_FOLDER.parent.glob("*/*.toml"))
    others = r"wombats README.md worker-1 src/main.py rules/commit-on-red.toml \ud800 \UFFFFFFFF '; --"
    assert names_of_fleet_in(fleet, starters + others) == []
    assert names_of_fleet_in(fleet, "") == []
