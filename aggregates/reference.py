"""The reference of events as Markdown, generated from the schema.

`python -m aggregates.reference > docs/reference/events.md` refreshes the page.
"""

from collections.abc import Iterable, Sequence

from aggregates.schema import (
    COMMON_FIELDS,
    ENTRY_KEYS,
    FIELDS,
    FLAGS,
    MAX_LIST_LENGTH,
    MAX_STRING_BYTES,
    SUMMABLE_FIELDS,
    TYPES,
    Kind,
    fields_of_kind,
    fields_of_type,
)

_TYPE_DOCS = {
    "tool": "A tool call has ended.",
    "attempt": "A flagged call is about to run.",
    "call": "A call without a flag is about to run.",
    "mark": "The conversation has reached a point, such as the end of a turn.",
    "opened": "A run has started.",
    "closed": "A run has ended.",
    "loop_stopped": "A supervisor's loop guard has stopped a run.",
    "edge_added": "A link has appeared, as when a run first edits a file.",
    "edge_ended": "That link has ended, as when the run closes.",
    "collision_started": "Two runs have met on one file or branch.",
    "collision_ended": "No colliding runs are left there.",
    "recorded": "A fact has been recorded.",
    "status_changed": "A fact's status has changed.",
    "voted": "A run has supported or contradicted a fact.",
    "tick": "A whole UTC minute has come. Use it for what brings no event, such as silence.",
}

_PAGE = """\
# Events

<!-- Generated from the schema: python -m aggregates.reference > docs/reference/events.md -->

A rule's `on` chooses a kind of event, and its `when` reads the fields as `event.<field>`. A field that an
event does not set is `""`, `0`, `false` or `[]`, never null. The event's time is `now`.

A string is at most {string_bytes:,} bytes, and a list at most {list_length} strings long.
No field holds a prompt, a file's content or output. `commands` and `args` hold text that has been cleaned of
secrets.

## Kinds and types

Every event has {common}.

{kinds}

### What `call` and `turn_end` rules see

A call's start is stored once: as an `attempt` if it is flagged, and else as a `call`. A rule on `call`, and
the selector `{{"kind": "call"}}`, see both; the rule reads `event.type` as `"attempt"`. A rule on `run_event`
sees only the flagged ones.

A rule on `turn_end` sees each `turn-end` mark, with the fields that all run events have. The aggregates of
both kinds count run events, unless the selector gives `kind`.

## Fields

{fields}

## Flags

Test for one with `"push" in event.flags`, and count it with the selector `{{"flag": "push"}}`. A flagged call
is in the journal twice, as an `attempt` and then as a `tool` event, so name the `type` too. `code-edit` alone
gives no `attempt`.

{flags}

## Selector keys

An aggregate's selector takes the keys of the kind that it counts: the rule's own, or `run_event` for `call`
and `turn_end`, unless the selector gives `kind`. Ticks cannot be counted.

{selectors}

These keys match any entry of a list: {entries}.

`distinct` takes any selector key or int field; only `""` is empty, so `0` and `false` count as values.
`sum` takes {summable}.
"""


def events_reference() -> str:
    return _PAGE.format(
        string_bytes=MAX_STRING_BYTES,
        list_length=MAX_LIST_LENGTH,
        common=_code(COMMON_FIELDS),
        kinds="\n\n".join(map(_kind_section, TYPES)),
        fields=_table(
            ("Field", "Type", "Meaning", "Values"),
            ((f"`{field.name}`", field.type, field.doc, _code(field.values)) for field in FIELDS.values()),
        ),
        flags=_table(("Flag", "The call"), ((f"`{flag}`", doc) for flag, doc in FLAGS.items())),
        selectors=_table(
            ("Kind", "Keys"), ((f"`{kind}`", _code(_selector_keys(kind))) for kind in TYPES if kind != "tick")
        ),
        entries=", ".join(f"`{key}` (of `{field}`)" for key, field in ENTRY_KEYS.items()),
        summable=_code(SUMMABLE_FIELDS),
    )


def _kind_section(kind: Kind) -> str:
    types = TYPES[kind]
    shared = [name for name in fields_of_kind(kind) if all(name in fields for fields in types.values())]
    listed = {*COMMON_FIELDS, *shared}
    rows = (
        (f"`{name}`", _TYPE_DOCS[name], _code(f for f in fields_of_type(name) if f not in listed) or "none")
        for name in types
    )
    lead = f"Each has {_code(shared)}.\n\n" if shared else ""
    return f"### `{kind}`\n\n{lead}{_table(('`type`', 'Meaning', 'Further fields'), rows)}"


def _selector_keys(kind: Kind) -> list[str]:
    fields = fields_of_kind(kind)
    plain = {name for name in fields if FIELDS[name].type in ("string", "bool")}
    plain -= {"type"} if kind == "call" else set()
    return sorted(plain | {key for key, field in ENTRY_KEYS.items() if field in fields})


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join((head, "|---" * len(header) + "|", *body))


if __name__ == "__main__":
    print(events_reference(), end="")
