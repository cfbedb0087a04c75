"""A run's or a branch's story on one screen of 80 columns and 24 lines. `--json` has what is cut here."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from rich.cells import cell_len

from backtest.wording import call_text, command_text, failing_text, length, minute, transcript_text
from fleet_memory.graph.why.branch import BranchStory
from fleet_memory.graph.why.runs import RunBrief
from fleet_memory.graph.why.story import RuleFires, RunStory
from harness_policy.text import clipped, counted, printable

_WIDTH = 77
"""What the console has left of 80 columns."""
_MOST_LINES = 23
_MARGIN = 9
_ROOM = _WIDTH - _MARGIN
_RESULTS = {"ok": "passed", "failed": "failed", "unknown": "unknown", "denied": "denied"}
_SETBACKS = ("failed", "denied")
_MARKS = {
    "user-message": "prompt",
    "subagent": "subagent",
    "compaction": "compaction",
    "error": "error",
    "interrupt": "interrupt",
    "refusal": "refusal",
}


def story_lines(story: RunStory) -> list[str]:
    """The earlier runs get the room that is left. A fire's id and its transcript are never cut."""
    brief = story.brief
    cost = f"${story.cost_cents / 100:,.2f}" if story.cost_cents else ""
    # A close without an outcome is only a guess, made after a silence.
    end = brief.closed if brief.closed and brief.outcome else brief.last_event
    began = [
        f"{minute(brief.started)} UTC" + (f" by {story.trigger}" if story.trigger else ""),
        f"lasted {length(end - brief.started)}",
        counted(story.tokens, "token") if story.tokens else "",
        cost,
    ]
    calls = [f"{count:,} {action}" for action, count in story.actions.items()]
    marks = [counted(story.marks[mark], noun) for mark, noun in _MARKS.items() if mark in story.marks]
    said = [text for step in story.last_steps if (text := command_text(step))]
    others = [run.removeprefix(brief.harness) for run in story.session_runs[1:]]
    lines = [
        _cut(brief.run, _WIDTH),
        *_row(
            "Session", _listed([f"the fires are also of its runs {others[0]}", *others[1:]]) if others else ""
        ),
        *_row("Where", *_places(story.places)),
        *_row("Began", _listed(began)),
        *_row("Ended", _ending(story)),
        *_row(
            "Did",
            _listed(
                [
                    counted(brief.calls, "call"),
                    f"{story.failed_calls:,} failed" if story.failed_calls else "",
                    *marks,
                ]
            ),
            _listed(calls),
        ),
        *_row("Edited", _listed(_edits(story.edits), story.files_edited)),
        *_row("Checks", *_checks(story)),
        *_row("Notable", _listed(_notable(story))),
        *_row("Collided", _listed([_collision(node, runs) for node, runs in story.collisions.items()])),
        *_fired(story),
        *_row("Held", f"now, by {', '.join(story.held_by)}" if story.held_by else ""),
        *_row("Last", _last_steps(story), *said[-1:]),
    ]
    earlier = [_earlier(each, brief) for each in story.earlier] or ["no earlier run of this harness"]
    return [*lines, *_row("Before", *earlier[: max(_MOST_LINES - len(lines), 1)])]


def branch_lines(story: BranchStory) -> list[str]:
    green = ["none in the journal; all that it holds follows"]
    if story.green and story.green_at:
        green = [story.green.run, f"{minute(story.green_at)} UTC, {_verdict(story.green)}"]
    totals = [
        counted(story.runs_since, "other run"),
        f"{counted(story.files_changed, 'file')} edited",
        counted(story.commits, "commit"),
        counted(story.pushes, "push", "pushes"),
    ]
    runs = [f"{each.run}  {_verdict(each)}" for each in story.runs]
    files = [_times(file.path, file.edits) for file in story.files]
    changes = [
        f"{minute(each.at)}  {_name(each.from_node)} {each.edge} {_name(each.to_node)} {each.detail}"
        for each in story.repo_changes
    ]
    return [
        _cut(f"{story.repo}@{story.branch}", _WIDTH),
        *_row("Green", *green),
        *_row("Since", _listed(totals)),
        *_row("Runs", *_first(runs, 6, story.runs_since)),
        *_row("Edited", *_first(files, 8, story.files_changed)),
        *_row("Repo", *_first(changes, 5, len(changes))),
    ]


def _places(places: Sequence[str]) -> list[str]:
    """The main one, then the rest. Another branch of the same repo goes by its own name."""
    if not places:
        return []
    repo = places[0].partition("@")[0]
    others = [place.removeprefix(f"{repo}@") for place in places[1:] if place != repo]
    return [places[0], _listed([f"also {others[0]}", *others[1:]]) if others else ""]


def _ending(story: RunStory) -> str:
    brief, last = story.brief, minute(story.brief.last_event)
    answered = [step.what for step in story.last_steps[-1:]] == ["turn-end"]
    if not brief.closed:
        return f"not yet; {'finished its turn at' if answered else 'last seen'} {last}"
    if brief.outcome:
        exit_code = f"exit {brief.exit_code}" if brief.exit_code else ""
        details = ", ".join(filter(None, [brief.reason, exit_code]))
        return brief.outcome + (f" ({details})" if details else "") + f" at {minute(brief.closed)}"
    if not brief.unsupervised:
        return f"with no outcome at {minute(brief.closed)}"
    if [step.what for step in story.last_steps[-2:]] == ["interrupt", "turn-end"]:
        return f"was interrupted at {last}, and left idle"
    if answered:
        return f"finished its turn at {last}, and was left idle"
    return f"went silent {'in mid-turn ' * ('user-message' in story.marks)}at {last}"


def _edits(edits: Mapping[str, int]) -> list[str]:
    """A file goes by its name alone, unless another has that name."""
    names = {path: path.rpartition("/")[2] for path in edits}
    uses = Counter(names.values())
    return [_times(path if uses[name] > 1 else _cut(name, 40), edits[path]) for path, name in names.items()]


def _last_steps(story: RunStory) -> str:
    """As many of the latest as fit. `Ended` tells of the turn's end."""
    steps = [
        printable(_short(_MARKS.get(step.what, step.what))) + f" ({step.result})" * (step.result in _SETBACKS)
        for step in story.last_steps
        if step.what != "turn-end"
    ]
    while steps[1:] and cell_len(" → ".join(steps)) > _ROOM:
        del steps[0]
    return " → ".join(steps)


def _verdict(brief: RunBrief) -> str:
    check = f"last check {_RESULTS[brief.last_check.result]}" if brief.last_check else "no check"
    if brief.outcome and brief.outcome != "success":
        return brief.outcome
    return _listed([brief.outcome if brief.closed else "open", check])


def _earlier(earlier: RunBrief, told: RunBrief) -> str:
    same = " the same way" if earlier.cause_digest and earlier.cause_digest == told.cause_digest else ""
    name = _cut(earlier.run.removeprefix(earlier.harness), 14)
    return f"{minute(earlier.started)}  {name}  {counted(earlier.calls, 'call')}, {_verdict(earlier)}{same}"


def _checks(story: RunStory) -> list[str]:
    counts = [
        f"{story.checks[result]:,} {word}" for result, word in _RESULTS.items() if result in story.checks
    ]
    unchecked = counted(story.edits_since_check, "code edit")
    if not (last := story.brief.last_check):
        return [_listed([*(counts or ["none"]), f"{unchecked} unchecked" if story.edits_since_check else ""])]
    after = f"; {unchecked} since" if story.edits_since_check else ""
    return [
        _listed(counts),
        f"the last {_RESULTS[last.result]} at {last.at:%H:%M} ({_cut(last.what, 25)}){after}",
    ]


def _notable(story: RunStory) -> list[str]:
    streak = story.longest_streak
    everyday = ("commit", "push")
    flags: Mapping[str, int] = {flag: count for flag, count in story.flags.items() if flag != "code-edit"}
    return [
        _times("stopped as a loop", story.loop_stops) if story.loop_stops else "",
        f"{streak.calls:,} identical calls in a row ({_short(streak.what)})"
        if streak and streak.calls > 2
        else "",
        *(_times(flag, flags[flag]) for flag in sorted(flags, key=lambda flag: flag in everyday)),
    ]


def _fired(story: RunStory) -> Iterator[str]:
    if story.fired:
        yield from _fires("Fired", story.fired)
    elif story.evaluated_live:
        yield from _row("Fired", "nothing")
    if story.backtest_fired:
        yield from _fires("Backtest", story.backtest_fired)
    elif not story.evaluated_live:
        yield from _row("Backtest", "none of today's rules would have fired")


def _fires(label: str, fired: Sequence[RuleFires]) -> Iterator[str]:
    names, first = [f"{_times(each.rule, each.fires)} ({each.action})" for each in fired], fired[0]
    yield from _row(label, names[0], f"  {first.message}")
    whole = [first.fire_id]
    if details := first.details:
        call, failing = call_text(details), failing_text(details)
        yield from _row("", call and f"  {call}", failing and f"  failing: {failing}")
        whole.insert(0, transcript_text(details))
    yield from (f"{'':{_MARGIN}}  {printable(text)}" for text in whole if text)
    yield from _row("", _listed(names[1:]))


def _collision(node: str, runs: Sequence[str]) -> str:
    others = runs[0] + (f" +{len(runs) - 1}" if runs[1:] else "") if runs else "another run"
    return f"{_short(_name(node))} with {others}"


def _name(node: str) -> str:
    """The last part of its key. Native events may hold any text in a node's place."""
    kind, _, key = node.partition(":")
    separator, prefix = {"file": (":", ""), "pull_request": ("#", "#"), "repo": ("/", "")}.get(
        kind, ("@", "")
    )
    name = unquote(key.rpartition(separator)[2])
    return name[:8] if kind == "commit" else prefix + name


def _row(label: str, *texts: str) -> Iterator[str]:
    for number, text in enumerate(filter(None, texts)):
        yield f"{'' if number else label:<{_MARGIN}}{_cut(text, _ROOM)}".rstrip()


def _listed(items: Sequence[str], total: int = 0) -> str:
    """As many as fit on a line, and how many do not."""
    items = [printable(item) for item in items if item]
    text = ""
    for shown in range(len(items), 0, -1):
        more = max(total, len(items)) - shown
        text = ", ".join(items[:shown]) + (f" and {more:,} more" if more else "")
        if cell_len(text) <= _ROOM:
            break
    return text


def _first(lines: list[str], most: int, total: int) -> list[str]:
    return lines if total <= most else [*lines[: most - 1], f"and {total - most + 1:,} more"]


def _cut(text: str, cells: int) -> str:
    """Some characters are two columns wide."""
    text = printable(text)
    return next(cut for most in range(cells, 0, -1) if cell_len(cut := clipped(text, most)) <= cells)


def _short(text: str) -> str:
    """A long path loses its folders."""
    words, space, path = text.rpartition(" ")
    return text if len(text) <= 24 else _cut(words + space + path.rpartition("/")[2], 30)


def _times(text: str, count: int) -> str:
    return text if count == 1 else f"{text} x{count:,}"
