from aggregates.schema import FIELDS
from backtest.testing.aliases import with_aliases

KEPT = {"adapter", "tool", "programs", "model", "check", "not_found", "fact_kind", "predicate", "stance"}
ONLY_WHEN_ASKED_FOR = {"commands", "args"}


def test_each_field_of_free_text_is_replaced_unless_it_is_listed_here():
    samples = {"string": "okapi", "list": ["okapi"]}
    free = {name: samples[f.type] for name, f in FIELDS.items() if f.type in samples and not f.values}
    [event] = with_aliases([free], ())
    assert {name for name, value in event.items() if "okapi" in value} == KEPT | ONLY_WHEN_ASKED_FOR


def test_the_root_and_an_unknown_folder_name_nothing():
    events = [{"check_folder": each} for each in ("", "?", "services/okapi")]
    assert [each["check_folder"] for each in with_aliases(events, ())] == ["", "?", "path-1"]
