"""How a call ended, from its exit status and what its checks printed."""

import re
from collections.abc import Iterable

import msgspec

from aggregates.schema import CHECK_SORTS, MAX_LIST_LENGTH
from fleet_memory.calls.call import Call, Check, digest_of
from fleet_memory.calls.cause import cause_digest
from fleet_memory.calls.summaries import BANNER, FAILED, NAMED, NOT_RUN, PASSED, PASSED_PART

_HEAD, _TAIL = 16_000, 16_000
_LONGEST_LINE = 500
_MOST_NAMED = MAX_LIST_LENGTH - 8
_NOT_RUN_CODES = (124, 126, 127, 130, 137, 143)
"""It was not found, timed out or was ended."""
_ECHOED_STATUS = re.compile(
    r"^\W{0,8}(?:\w+[ _-])?(?:exit|rc|status|code)[a-z _]{0,9}[:= ]+(\d+)\W*$", re.I | re.M
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_FOLDERS = re.compile(r"(?<![^\s'\"(])(?:[A-Za-z]:)?[/\\]\S*[/\\]")
_POSITION = re.compile(r"(?::\d+)+\b|\bline \d+")
_BESIDE_THE_POINT = re.compile(
    r"\(?[\d.:]+ ?m?s\b\)?|\(\d+(?::\d+)*\)|\d+ (?:passed|skipped|deselected|warnings?|total)|(?<=\S) - .*"
    r"|[\W_]"
)
"""Of a summary: timings, messages, and counts of what did not fail."""


class Signs(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a call's output shows, without its text. A sort of "" may be any."""

    failed: tuple[str, ...] = ()
    passed: tuple[str, ...] = ()
    named: tuple[tuple[str, str], ...] = ()
    """The sort and digest of each failing test or error."""
    summaries: tuple[str, ...] = ()
    """Digests of the lines that sum up a failure."""
    last_line: str = ""
    """Its `cause_digest`."""
    printed: bool = False
    """Anything but banners and the script's own words."""
    all_passed: bool = False
    """By the exit statuses that the script printed."""
    not_run: bool = False
    not_built: bool = False

    def __add__(self, later: "Signs") -> "Signs":
        return Signs(
            _merged(self.failed, later.failed),
            _merged(self.passed, later.passed),
            tuple(sorted({*self.named, *later.named}))[: _MOST_NAMED + 1],
            _merged(self.summaries, later.summaries),
            later.last_line or self.last_line,
            self.printed or later.printed,
            self.all_passed or later.all_passed,
            self.not_run or later.not_run,
            self.not_built or later.not_built,
        )

    @property
    def has_summary(self) -> bool:
        return bool(self.failed or self.passed or self.all_passed)


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """The fields of a call's event that tell how it ended."""

    result: str
    check: str = ""
    failed_sorts: tuple[str, ...] = ()
    passed_sorts: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    failure_digest: str = ""


def _merged(*entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({entry for each in entries for entry in each}))[:MAX_LIST_LENGTH]


def signs_in(output: str, call: Call | None = None) -> Signs:
    """Reads both ends of `output`. Without its `call`, only the runners' own lines count."""
    if call and not call.checks:
        return Signs(last_line=cause_digest(output[-500:]))
    text = output
    if len(text) > _HEAD + _TAIL:
        text = text[:_HEAD].rpartition("\n")[0] + "\n" + text[-_TAIL:].partition("\n")[2]
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    text = "\n" + text.replace("\r\n", "\n").replace("\r", "\n")
    text = "\n".join(lines := [line[:_LONGEST_LINE] for line in text.split("\n")])
    named = {(sort, _identity(parts)) for sort, _, parts in NAMED.find(text)}
    failed = [(sort, line) for sort, line, _ in FAILED.find(text)]
    statuses = set(_ECHOED_STATUS.findall(text)) if call and call.echoes_status else set()
    is_cut = bool(call and 0 < call.line_limit <= output.rstrip("\n").count("\n") + 1)
    passed = [
        sort
        for sort, line, _ in (() if is_cut else PASSED.find(text))
        if not (call and call.hides_failures and PASSED_PART.search(line))
    ]
    shown = filter(None, map(str.strip, lines))
    own = call.echoed if call else ()
    return Signs(
        _merged((sort for sort, _ in (*named, *failed)), [""] if statuses - {"0"} else []),
        _merged(passed),
        tuple(sorted(named))[: _MOST_NAMED + 1],
        _merged(digest_of(_BESIDE_THE_POINT.sub("", line)) for _, line in failed if line != "FAIL"),
        cause_digest(text[-500:]),
        is_cut or any(not BANNER.fullmatch(line) and digest_of(line) not in own for line in shown),
        statuses == {"0"},
        not passed and bool(NOT_RUN.search(text)),
        "[build failed]" in text,
    )


def _identity(parts: list[str]) -> str:
    """The same in any checkout, and wherever the line has moved to."""
    return digest_of(*(" ".join(_POSITION.sub("", _FOLDERS.sub("", part)).split()) for part in parts))


def verdict_of(call: Call, exit_code: int | None, signs: Signs) -> Verdict:
    """A result of `ok`, `failed` or `unknown`, and what became of each sort of check."""
    if exit_code == 0 and call.zero_passes:
        # Tests may print anything, a compiler's errors included.
        is_own = call.check_sorts != ("test",) or not {"test", ""}.isdisjoint(signs.failed)
        signs = msgspec.structs.replace(signs, failed=signs.failed if is_own else (), not_run=False)
    result = _result(call, exit_code, signs)
    if not call.checks:
        return Verdict(result, failure_digest=signs.last_line if result == "failed" else "")
    has_failed = signs.failed or (result, call.action) == ("failed", "verify")
    failing = _failing(call.checks, signs) if has_failed else {}
    name = next(iter(failing.values()), call.checks[0]).name
    if not signs.named and (signs.not_run or exit_code in _NOT_RUN_CODES) and not any(signs.failed):
        return Verdict(result, name, failure_digest=signs.last_line if result == "failed" else "")
    passed = {
        sort
        for place, check in enumerate(call.checks)
        for sort in _passing(call, place, exit_code, signs, failing)
        if check not in failing.values() or sort in signs.passed
    }
    failures = _failures(call, signs, failing)
    digest = digest_of(*failures) if failures else signs.last_line
    return Verdict(
        result,
        name,
        tuple(sort for sort in CHECK_SORTS if sort in failing),
        tuple(sort for sort in CHECK_SORTS if sort in passed and sort not in failing),
        failures,
        digest if result == "failed" or failing else "",
    )


def _result(call: Call, exit_code: int | None, signs: Signs) -> str:
    if call.action != "verify":
        if exit_code is None or (exit_code == 1 and call.nonzero_unclear):
            return "unknown"
        return "ok" if exit_code == 0 or (exit_code == 1 and call.one_is_answer) else "failed"
    if signs.failed or (exit_code and call.nonzero_fails):
        return "failed"
    if exit_code == 0 and call.zero_passes:
        return "ok"
    if (exit_code and call.nonzero_unclear) or (signs.not_run and not signs.all_passed):
        return "unknown"
    proven = [_passing(call, place, exit_code, signs, {}) for place in range(len(call.checks))]
    # A check that prints nothing when it passes needs no summary beside another's.
    all_shown = all(sorts or "test" not in c.sorts for sorts, c in zip(proven, call.checks, strict=True))
    return "ok" if any(proven) and all_shown and (signs.passed or all(proven)) else "unknown"


def _passing(
    call: Call, place: int, exit_code: int | None, signs: Signs, failing: dict[str, Check]
) -> tuple[str, ...]:
    """The sorts that the check at that place is shown to have passed."""
    check = call.checks[place]
    if signs.all_passed or (exit_code == 0 and (check.decides or (check.is_silent and not signs.printed))):
        return check.sorts
    if check.decides and any(
        later.decides and failing.get(sort) == later
        for later in call.checks[place + 1 :]
        for sort in signs.failed
    ):
        return check.sorts  # It let a later one run.
    if failing or len(check.sorts) > 1:
        shown = tuple(sort for sort in check.sorts if sort in signs.passed)
        return check.sorts if not failing and {"", "test"} & {*signs.passed} else shown
    # A task named `lint` or `build` may run any of these tools.
    is_alone = sum("test" not in each.sorts for each in call.checks) == 1 and "test" not in check.sorts
    alike = {"lint", "types", "build"} if is_alone else check.sorts
    return () if {"", *alike}.isdisjoint(signs.passed) else check.sorts


def _failing(checks: tuple[Check, ...], signs: Signs) -> dict[str, Check]:
    """By sort. Where the output does not tell, it is of the first check that has shown no pass."""
    owners = {sort: check for check in reversed(checks) for sort in check.sorts}
    ranked = [*dict.fromkeys(sort for check in checks for sort in check.sorts)]
    told = [sort for sort in ranked if sort in signs.failed]
    unproven = [sort for sort in ranked if sort not in signs.passed] or ranked
    return {sort: owners[sort] for sort in told or unproven[:1]}


def _failures(call: Call, signs: Signs, failing: dict[str, Check]) -> tuple[str, ...]:
    """`sort:digest` for each failure that is named, and `sort#digest` for the summary.

    Code that does not compile hides its other failures, so without its errors it has no identity.
    """
    if not failing or (signs.not_built and all(sort != "build" for sort, _ in signs.named)):
        return ()
    first = next(iter(failing))
    named = [f"{sort if sort in failing else first}:{digest}" for sort, digest in signs.named]
    summary = digest_of(*signs.summaries or (call.digest, signs.last_line))
    if len(named) > _MOST_NAMED:
        named[-1] = f"{first}:{summary}"  # It stands for those that there is no room for.
    return _merged(named, (f"{sort}#{summary}" for sort in failing))
