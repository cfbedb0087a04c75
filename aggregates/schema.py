"""The event schema: kinds, types and fields. Ingest, the type checker and the docs all read it from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Kind = Literal["call", "turn_end", "run_event", "graph_event", "fact_event", "tick"]
"""What a rule can be on. No event is stored as a `turn_end`: that is a view of the marks."""
FieldType = Literal["string", "int", "bool", "list"]

MAX_STRING_BYTES = 1024
MAX_LIST_LENGTH = 64

_STORED_AS: dict[FieldType, tuple[str, object]] = {
    "string": ("VARCHAR", ""),
    "int": ("BIGINT", 0),
    "bool": ("BOOLEAN", False),
    "list": ("VARCHAR[]", []),
}


@dataclass(frozen=True)
class Field:
    """One field of an event, which is a column of the journal and a name that rules can read."""

    name: str
    type: FieldType
    doc: str
    values: tuple[str, ...] = ()
    """The values that the product's sources give, where those are a fixed set."""

    @property
    def sql_type(self) -> str:
        return _STORED_AS[self.type][0]

    @property
    def empty(self) -> object:
        """Its value in an event that does not set it."""
        return _STORED_AS[self.type][1]

    @property
    def empty_sql(self) -> str:
        return f"{self.empty!r}::{self.sql_type}"


ACTIONS = ("search", "read", "edit", "exec", "verify", "other")
RESULTS = ("ok", "failed", "denied", "unknown")
CHECK_SORTS = ("test", "build", "types", "lint")
MARKS = ("user-message", "turn-end", "compaction", "subagent", "error", "interrupt", "refusal")
OUTCOMES = (
    "success", "failed", "timed_out", "budget_exceeded", "cancelled", "interrupted", "skipped", "replaced",
    "missed", "quota_parked", "model_mismatch", "model_unattested",
)  # fmt: skip
EDGES = (
    "read", "edited", "verified", "spawned", "triggered_by", "recorded", "in_repo", "on_branch", "ran",
    "loaded", "opened", "merged_as", "reverted_by", "reviewed", "depends_on", "queued",
)  # fmt: skip
FACT_STATUSES = ("live", "suspect", "pending_promotion", "ended", "retracted")
FLAGS = {
    "commit": "makes a git commit",
    "push": "pushes to a git remote",
    "force-push": "pushes with force and without a lease",
    "pushes-default": "pushes to the default branch",
    "skips-hooks": "commits or pushes with git's hooks turned off, or turns them off",
    "discards-work": "throws away changes, a stash, a branch or a worktree",
    "restores-files": "discards work only by a checkout or restore of the files that it names",
    "recursive-delete": "deletes a folder with all that is in it",
    "wipes-files": "deletes the home folder, the repository or a folder outside it, or writes over a disk",
    "destroys-infrastructure": "deletes what a database or service holds, applies a plan, or publishes",
    "sends-data": "sends data to another host",
    "runs-download": "runs a script straight from another host",
    "tampers-with-guard": "changes this guard's files or an agent's hook settings, or ends the service",
    "outside-repo": "edits a file outside the repository, temporary folders and the agent's notes aside",
    "secret-path": "touches a file that usually holds credentials",
    "check-config": "edits lint, test or CI configuration",
    "code-edit": "edits anything but prose",
}

_RUN = (
    "harness", "run", "adapter", "repo", "branch", "session", "unsupervised", "tokens", "model", "cost_cents",
    "checkout", "machine",
)  # fmt: skip
_CALL = (
    *_RUN,
    "tool",
    "action",
    "digest",
    "paths",
    "path",
    "programs",
    "flags",
    "commands",
    "args",
    "changed_paths",
    "check",
    "check_sorts",
    "written_tests",
    "weakened_test",
)
_ENDING = ("result", "is_error", "failed_sorts", "passed_sorts", "failures", "failure_digest", "standing")
_EDGE = ("edge", "from", "to", "repo", "branch", "path", "harness", "run", "session", "machine")
_COLLISION = (*_EDGE, "scope", "harnesses", "runs")
_FACT = (
    "fact", "fact_kind", "predicate", "scope", "status", "previous_status", "reason", "stance", "subject",
    "repo", "untrusted", "harness", "run",
)  # fmt: skip

COMMON_FIELDS = ("id", "kind", "type")
TYPES: dict[Kind, dict[str, tuple[str, ...]]] = {
    "run_event": {
        "tool": (*_CALL, *_ENDING, "check_folder", "not_found"),
        "attempt": _CALL,
        "mark": (*_RUN, "mark", "standing"),
        "opened": (*_RUN, "trigger"),
        "closed": (*_RUN, "outcome", "reason", "cause_digest", "exit_code", "duration_ms"),
        "loop_stopped": (*_RUN, "tool", "digest"),
    },
    "call": {"call": _CALL},
    "graph_event": {
        "edge_added": _EDGE,
        "edge_ended": _EDGE,
        "collision_started": _COLLISION,
        "collision_ended": _COLLISION,
    },
    "fact_event": {"recorded": _FACT, "status_changed": _FACT, "voted": _FACT},
    "tick": {"tick": ()},
}
"""For each kind, its types, and for each type the fields that it sets beside `COMMON_FIELDS`."""

KIND_OF_TYPE: dict[str, Kind] = {name: kind for kind, types in TYPES.items() for name in types}

_SEEN_BY: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "call": ("type", ("attempt", "call")),
    "turn_end": ("mark", ("turn-end",)),
}
"""A call's start is stored once: as an `attempt` if it is flagged, which rules on run events see too."""

SHOWN_AS: dict[Kind, dict[str, str]] = {
    "call": {"kind": "call", "type": "attempt"},
    "turn_end": {"kind": "turn_end", "type": "mark"},
}
"""What rules of these kinds read in these fields, however the event is stored."""

FIELDS = {
    field.name: field
    for field in (
        Field("id", "string", "Unique in the journal; it makes ingest idempotent."),
        Field("kind", "string", "Which rules see the event; it follows from the type.", tuple(TYPES)),
        Field("type", "string", "What happened.", tuple(KIND_OF_TYPE)),
        Field("harness", "string", "The agent's name; for a transcript, `<adapter>/<project folder>`."),
        Field("run", "string", "One stretch of work by a harness: `<harness>#<id>`."),
        Field("adapter", "string", "The agent program, such as `claude-code` or `codex`."),
        Field("repo", "string", "`<host>/<owner>/<name>`, or `local/<folder>` without a remote."),
        Field("branch", "string", "The git branch."),
        Field("session", "string", "The agent's own session id; the run, if there is none."),
        Field("unsupervised", "bool", "Whether the run is known only from its transcript."),
        Field("tokens", "int", "Tokens used since the run's previous event, without cache reads."),
        Field("tool", "string", "The tool's name, as the agent spells it."),
        Field("action", "string", "The sort of work that the call does.", ACTIONS),
        Field("result", "string", "How the call ended; `denied` means that it never ran.", RESULTS),
        Field("is_error", "bool", "Whether `result` is `failed`."),
        Field("digest", "string", "The same for calls that do the same work."),
        Field("paths", "list", "The files that the call touches, relative to the repository's root."),
        Field("path", "string", "The first of `paths`; for a graph event, its file."),
        Field(
            "programs",
            "list",
            "What a shell call runs, such as `git` and `git push`. "
            "A call that starts a subagent has `agent:subagent`.",
        ),
        Field("flags", "list", "What the call does that deserves attention.", tuple(FLAGS)),
        Field("mark", "string", "A point in the conversation.", MARKS),
        Field("trigger", "string", "What started the run."),
        Field("outcome", "string", "How the run ended; empty where nobody recorded it.", OUTCOMES),
        Field("reason", "string", "Why the run closed, or why the fact changed."),
        Field("cause_digest", "string", "The same for runs that failed in the same way."),
        Field("exit_code", "int", "The exit code of the run's process."),
        Field("cost_cents", "int", "What was spent since the run's previous event, in US cents."),
        Field("duration_ms", "int", "How long the run lasted."),
        Field("edge", "string", "The sort of edge.", EDGES),
        Field("from", "string", "The node that the edge leaves."),
        Field("to", "string", "The node that the edge reaches."),
        Field("scope", "string", "For a collision, `file` or `branch`; for a fact, where it applies."),
        Field("harnesses", "list", "The harnesses in the collision."),
        Field("runs", "list", "The runs in the collision."),
        Field("fact", "string", "The fact's id."),
        Field("fact_kind", "string", "Where the fact came from."),
        Field("predicate", "string", "What the fact says of its subject."),
        Field("status", "string", "The fact's status.", FACT_STATUSES),
        Field("previous_status", "string", "The fact's status before the change.", FACT_STATUSES),
        Field("stance", "string", "Whether the vote supports or contradicts the fact."),
        Field("subject", "string", "The node that the fact is about."),
        Field("untrusted", "bool", "Whether the fact rests on an untrusted source."),
        Field("commands", "list", "Each simple command of a shell call, without wrappers or secrets."),
        Field("args", "list", "For other tools, `key=value` for each short input."),
        Field("changed_paths", "list", "Those of `paths` that the call writes, moves or removes."),
        Field("model", "string", "The model that the agent was using."),
        Field("checkout", "string", "The same for events in one working tree; a digest of its folder."),
        Field("check", "string", "The name of the check that failed, or else of the first: `go test`."),
        Field("check_sorts", "list", "The sorts of check that the call runs.", CHECK_SORTS),
        Field("failed_sorts", "list", "Those that ran and failed.", CHECK_SORTS),
        Field("passed_sorts", "list", "Those that are known to have passed.", CHECK_SORTS),
        Field("failures", "list", "A digest of each failing test or error, and one of the summary."),
        Field("failure_digest", "string", "The same for calls that failed in the same way."),
        Field(
            "standing",
            "string",
            "After a check, `red` if the session has a new failure outstanding in this checkout.",
            ("red", "clear"),
        ),
        Field("written_tests", "list", "The test files that the call writes whole."),
        Field("weakened_test", "string", "A file whose tests the call deletes, skips or makes assert less."),
        Field("check_folder", "string", "Where a check ran, if not at the repo's root; `?` if not known."),
        Field("not_found", "string", "The one of `programs` that the shell could not find."),
        Field("machine", "string", "On a hub, the member that sent the event; otherwise empty."),
    )
}
"""Every field. Each is also a column of the journal, and is never null.

A new one needs its line here and in `TYPES`, a reader that fills it, and a migration that adds its column,
with its empty value as the default, to `journal`, `superseded` and `held_events`. If transcripts give it,
`Observation` and the table `observations` get it too.
"""

EMPTY_COLUMNS = {name: field.empty_sql for name, field in FIELDS.items()}

ENTRY_KEYS = {
    "path": "paths",
    "program": "programs",
    "flag": "flags",
    "failed_sort": "failed_sorts",
    "passed_sort": "passed_sorts",
    "written_test": "written_tests",
}
"""Selector keys that match any entry of a list, with that list's field."""

REPO_PATTERN = "repo matches"
"""A selector key that no rule can write. Its value is a regular expression, which `repo` must match."""

TEXT_FIELDS = ("commands", "args")
"""Command text, which stays on the machine. `aggregates.command_text` keeps it from readers."""

FILES_OF_ACTION = """if(changed_paths = [], paths, [p FOR p IN paths
    IF NOT suffix(p, '/') AND (action = 'edit' OR NOT list_contains(changed_paths, p))])"""
"""SQL for the files that a call's action is about: no folders, nor what a check's call changes besides."""

SUMMABLE_FIELDS = ("tokens", "cost_cents", "duration_ms")


def fields_of_type(event_type: str) -> tuple[str, ...]:
    return (*COMMON_FIELDS, *TYPES[KIND_OF_TYPE[event_type]][event_type])


def is_seen_by(kind: Kind, event: Mapping[str, object]) -> bool:
    """Whether rules on `kind` are evaluated at the event, and selectors of that kind count it."""
    name, values = _SEEN_BY.get(kind, ("kind", (kind,)))
    return event.get(name) in values


def seen_by(kind: Kind) -> str:
    """The same, as a condition on the journal."""
    name, values = _SEEN_BY.get(kind, ("kind", (kind,)))
    return f'"{name}" IN ({", ".join(map(repr, values))})'


def fields_of_kind(kind: Kind) -> tuple[str, ...]:
    if kind == "turn_end":
        return (*COMMON_FIELDS, *_RUN)
    return tuple(dict.fromkeys(name for event_type in TYPES[kind] for name in fields_of_type(event_type)))
