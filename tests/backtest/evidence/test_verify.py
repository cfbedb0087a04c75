import json
from contextlib import nullcontext
from hashlib import sha256

import pytest

from aggregates.journal import last_tick
from backtest.evidence.packet import seal_of, spelt
from backtest.evidence.verify import check_seal, parse_packet, verify_packet
from backtest.privacy.labels import Labeller
from harness_policy.errors import RefusedError
from harness_policy.store.snapshot import write_snapshot
from tests.backtest.evidence.fleet import ROWS, WHEN, cases, evidence_of, failure, write_files
from tests.support import rule_text, store_rows

KEY = Labeller(b"one")


@pytest.fixture(scope="module")
def evidence(fleet):
    return evidence_of(fleet, tests=cases(True), rationale="Café\n\u2028")


@pytest.fixture
def packet(evidence, tmp_path):
    return write_files(tmp_path, evidence)


def verify(path, db, labeller=None):
    return verify_packet(path, lambda: nullcontext(db), labeller)


def reseal(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(spelt(document | {"seal": seal_of(document)}))


def forge_fires(path, old, new):
    def change(document):
        artifact = document["artifacts"][-1]
        text = (path.parent / f"artifacts/{artifact['sha256']}.jsonl").read_text().replace(old, new, 1)
        artifact["sha256"] = sha256(text.encode()).hexdigest()
        (path.parent / f"artifacts/{artifact['sha256']}.jsonl").write_text(text)

    reseal(path, change)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rule": rule_text(WHEN, level="hold", message="{{level}}"), "enforce": ["r"]},
        {"rule": rule_text('count({"kind": "run_event"}, duration("1h")) > 1', on="tick", target="fleet")},
        {"rule": rule_text("event.tokens > 9")},
    ],
)
def test_a_packet_is_reproduced(fleet, tmp_path, options):
    result = verify(write_files(tmp_path, evidence_of(fleet, **options)), fleet, KEY)
    assert (result.ok, result.replay.status) == (True, "reproduced")


@pytest.mark.slow
def test_a_changed_dropped_or_added_byte_anywhere_in_a_packet_is_refused(packet):
    content = packet.read_bytes()
    check_seal(content)
    for at in range(len(content)):
        byte = content[at : at + 1]
        other = b"\t" if byte.isspace() else byte.swapcase() if byte.isalpha() else bytes([byte[0] ^ 1])
        changed = content[:at] + (other, b"", byte + b" ")[at % 3] + content[at + 1 :]
        with pytest.raises(RefusedError):
            parse_packet(changed)
            check_seal(changed)


def test_a_changed_missing_or_crlf_file_fails_and_says_which(packet, fleet):
    for path in [packet, *packet.parent.glob("artifacts/*")]:
        content = path.read_bytes()
        for changed, said in [(content[:-1] + b" ", "changed"), (content.replace(b"\n", b"\r\n"), "CRLF")]:
            path.write_bytes(changed)
            result = verify(packet, fleet)
            assert (result.ok, result.replay.status, result.checks) == (False, "not_replayed", [])
            assert said in result.problem
            assert path == packet or path.name in result.problem
        path.unlink()
        assert "missing" in verify(packet, fleet).problem
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe{\0", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"\xef\xbb\xbf{}", "byte-order mark"),
        (b"[]", "does not fit"),
        (b"{}", "no schema_version"),
        (b" " * 2**21, "larger than"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_packet(tmp_path, fleet, content, said):
    (tmp_path / "p.json").write_bytes(content)
    assert said in verify(tmp_path / "p.json", fleet).problem


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda d: d.update(note=1), 'unknown field "note"'),
        (lambda d: d["checks"][0].update(note=1), 'unknown field "checks.0.note"'),
        (lambda d: d.pop("claims"), 'lacks the field "claims"'),
        (lambda d: d.update(schema_version="rule-evidence/v2", note=1), "upgrade"),
        (lambda d: d["artifacts"][0].update(sha256="../../x"), "does not fit"),
        (lambda d: d["artifacts"].pop(), "one fire list"),
        (lambda d: d["subject"].update(hash="0" * 64), "subject"),
        (lambda d: d["subject"].update(rule="other"), "does not load"),
        (lambda d: d["measurements"][1].update(passed=9), "new run of its tests"),
        (lambda d: d["measurements"][2].update(fires=2), "count of fires"),
        (lambda d: d["measurements"][2].update(sources_silent=True), "its checks"),
        (lambda d: d["journal"].update(since="2026-03-02T00:00:00Z"), "journal span"),
    ],
)
def test_resealing_does_not_help(packet, fleet, change, said):
    reseal(packet, change)
    result = verify(packet, fleet)
    assert not result.ok
    assert said in result.problem


def test_a_replay_exposes_a_forged_measurement(packet, fleet):
    reseal(packet, lambda document: document["measurements"][2].update(suppressed=0))
    result = verify(packet, fleet)
    assert (result.ok, result.replay.status) == (False, "differs")
    assert "suppressed as 0, and the replay as 1" in result.replay.reason


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([], "has no rows"),
        (ROWS[1:], "has 5 rows"),
        ([failure(-30, branch="other"), *ROWS[1:]], "content differs"),
    ],
)
def test_another_journal_is_not_replayed(packet, db, rows, said):
    store_rows(db, rows)
    result = verify(packet, db)
    assert (result.ok, result.replay.status) == (True, "not_replayed")
    assert said in result.replay.reason


@pytest.mark.slow
def test_a_public_packet_is_compared_as_far_as_the_key_allows(fleet, tmp_path):
    public = evidence_of(fleet, labeller=KEY)
    first, second = (KEY.label("run", f"claude-code/quokka#ibex{run}") for run in (1, 2))
    for old, new, with_key, without in [
        ("", "", "reproduced", "reproduced"),
        ("remains", "stays", "differs", "reproduced"),
        ("[2]", "[7]", "differs", "differs"),
        (first, second, "differs", "differs"),
    ]:
        path = write_files(tmp_path, public)
        forge_fires(path, old, new)
        assert verify(path, fleet, KEY).replay.status == with_key
        replay = verify(path, fleet, None if old else Labeller(b"another")).replay
        assert replay.status == without
        assert ("not compared" in replay.reason) == (without == "reproduced")


def test_the_command(packet, fleet, inside, tmp_path, home):
    write_snapshot(fleet, tmp_path / "j.parquet", last_tick(fleet))
    assert inside("evidence", "verify", packet, "--journal", tmp_path / "j.parquet").stdout == (
        "The packet of r is intact. Checked: schema, seal, artifacts, contents.\n"
        "  lint      passed      The rule loads, with 0 warnings.\n"
        "  tests     passed      1 case passed.\n"
        "  backtest  passed      3 fires in 5 events.\n"
        "Reproduced: the same 3 fires.\n"
    )
    packet.write_bytes(packet.read_bytes().replace(b"operator", b"operatos"))
    result = json.loads(inside("evidence", "verify", packet, "--json", code=1).stdout)
    assert (result["ok"], result["passed"]) == (False, ["schema"])
    assert list(home.iterdir()) == []
