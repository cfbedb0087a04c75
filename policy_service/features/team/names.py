"""A member's names on its hub. Every laptop has a `claude-code/app`, so each name there has `@<machine>`."""

from collections.abc import Callable

from harness_policy.nodes import run_node


def on_hub(name: str, machine: str) -> str:
    """An id or a harness."""
    return name and f"{name}@{machine}"


def run_on_hub(run: str, machine: str) -> str:
    """A run is still `<harness>#<id>`. A session goes the same way, since it may be a run."""
    harness, separator, number = run.rpartition("#")
    return f"{harness}@{machine}#{number}" if separator else on_hub(run, machine)


def at_home(name: str, machine: str) -> str:
    return name.removesuffix(f"@{machine}")


def run_at_home(run: str, machine: str) -> str:
    harness, separator, number = run.rpartition("#")
    return f"{at_home(harness, machine)}#{number}" if separator else at_home(run, machine)


def renamed_targets(harness: str, run: str, rename: Callable[[str, str], tuple[str, str]]) -> dict[str, str]:
    """The targets that a fire on these may have, each with what it becomes when they are renamed."""
    new_harness, new_run = rename(harness, run)
    return {harness: new_harness, run: new_run, run_node(run): run_node(new_run)}
