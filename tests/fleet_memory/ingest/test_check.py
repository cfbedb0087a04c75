from fleet_memory.ingest.native.check import NativeLines
from tests.fleet_memory.ingest.material import NOW, event, stored


def test_checking_gives_events_and_problems_and_admits_nothing(db):
    lines = NativeLines(db)
    for name in "ab":
        lines.add((b"[]\n\n" + event(id=name, is_error=True)).decode(), file=7)
        checked = lines.check(NOW)
        assert (checked.rejected, checked.problems) == (1, [(7, 1, "expected a JSON object")])
        assert db.execute("SELECT id, line, result FROM native_events").fetchall() == [(name, 3, "failed")]
    assert stored(db) == []
