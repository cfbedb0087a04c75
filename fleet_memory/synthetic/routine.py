"""An ordinary run: turns of searching, reading, editing and verifying, which mostly end well."""

from random import Random

from aggregates.times import HOUR, MINUTE
from fleet_memory.synthetic.runs import Run

LONGEST_RUN = 4 * HOUR

_LAST_STEP = LONGEST_RUN - HOUR
_AREAS = ("api", "auth", "billing", "cache", "cli", "db", "jobs", "mail", "search", "storage", "ui", "utils")
_PARTS = ("client", "config", "errors", "handlers", "models", "routes", "schema", "service", "types", "views")
_FILES = tuple(f"src/{area}/v{n}/{part}.py" for n in range(1, 41) for part in _PARTS for area in _AREAS)
_HOT_FILES = ("README.md", "src/app.py", "src/settings.py", "CHANGELOG.md", "src/routes.py", "docs/usage.md")
_CHORES = (
    ("git", "git status"), ("git", "git diff"), ("git", "git log", "head"), ("python",), ("gh", "gh pr"),
    ("curl", "jq"), ("mkdir",), ("uv", "uv sync"),
)  # fmt: skip
_OUTCOMES_IN_TROUBLE = {"failed": 55, "success": 22, "timed_out": 15, "budget_exceeded": 2, "interrupted": 6}
_OUTCOMES_OTHERWISE = {"success": 95, "failed": 3, "cancelled": 2}


def work(run: Run) -> None:
    """Play `run` to its close. One in eight is in trouble: its tests keep failing and its context fills."""
    random = run.random
    trouble = random.random() < 0.125
    for turn in range(1 + min(int(random.expovariate(0.35 if run.agent.unsupervised else 1.2)), 12)):
        if run.now - run.start > _LAST_STEP:
            break
        run.wait(random.uniform(0.3, 8) * MINUTE if turn else 0)
        _turn(run, trouble)
    if trouble and not run.agent.unsupervised and random.random() < 0.02:
        run.stop_loop("pytest")
    weights = _OUTCOMES_IN_TROUBLE if trouble else _OUTCOMES_OTHERWISE
    [outcome] = random.choices(list(weights), list(weights.values()))
    run.close(outcome, f"error {random.randrange(40)}" if outcome == "failed" else "")


def _turn(run: Run, trouble: bool) -> None:
    random = run.random
    run.mark("user-message")
    last_call = run.calls + min(random.lognormvariate(2.9, 0.75), 300)
    green = True
    while run.calls < last_call and run.now - run.start < _LAST_STEP:
        _explore(run)
        if random.random() < 0.6:
            green = _change(run, trouble)
        if random.random() < (0.2 if trouble else 0.01):
            run.mark("compaction")
    if random.random() < (0.3 if green else 0.01):
        _publish(run)
    run.mark("turn-end")


def _explore(run: Run) -> None:
    random = run.random
    for _ in range(2 + int(random.random() * 9)):
        roll = random.random()
        if roll < 0.26:
            run.read(_pick_file(random, hot=0.15))
        elif roll < 0.47:
            run.call("search")
        elif roll < 0.83:
            result = "ok" if roll < 0.81 else "failed" if roll < 0.826 else "denied"
            run.call("exec", result=result, programs=random.choice(_CHORES))
        elif roll < 0.992:
            run.call("other")
        else:
            run.mark("subagent" if roll < 0.999 else "error")


def _change(run: Run, trouble: bool) -> bool:
    """Edit a file until its tests pass or the agent gives up; return whether they passed."""
    random = run.random
    path = _pick_file(random, hot=0.02)
    tests = "" if random.random() < 0.15 else path
    run.read(path)
    if random.random() < 0.005:
        run.edit("pyproject.toml", flag="check-config")
    for _ in range(5):
        for _ in range(1 + int(random.random() * 3)):
            run.edit(path, "failed" if random.random() < 0.03 else "ok")
        if random.random() > (0.7 if trouble else 0.14):
            run.verify(tests, "ok" if random.random() < 0.85 else "unknown")
            return True
        run.verify(tests, "failed")
    return False


def _publish(run: Run) -> None:
    roll = run.random.random()
    run.git("commit", "commit", *["skips-hooks"] * (roll < 0.002))
    if roll > 0.5:
        run.git("push", "push", *["force-push"] * (roll > 0.999))
    elif roll > 0.45:
        run.call("exec", programs=("rm",), flags=("recursive-delete",))


def _pick_file(random: Random, hot: float) -> str:
    files = _HOT_FILES if random.random() < hot else _FILES
    return files[int(len(files) * random.random() ** 1.5)]
