"""The settings that switch Claude Code's hooks off."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_memory.agents.hook_settings import InstalledHook, Obstacle, settings_in

_OFF, _MANAGED_ONLY = "disableAllHooks", "allowManagedHooksOnly"
_GO_MANAGED = "add what `harness hooks install claude-code --managed` prints to the managed settings"


def obstacles(
    own: Path, managed: Sequence[Path], hooks: Sequence[InstalledHook], projects: Sequence[Path]
) -> Iterator[Obstacle]:
    if file := _sets(_OFF, managed):
        yield Obstacle(f"{file} has {_OFF}, so Claude Code calls no hook", "ask whoever manages this machine")
    if any(each.is_managed for each in hooks):
        return
    if file := _sets(_MANAGED_ONLY, managed):
        yield Obstacle(f"{file} has {_MANAGED_ONLY}, so Claude Code skips your own hooks", _GO_MANAGED)
    if _sets(_OFF, [own]):
        yield Obstacle(f"{own} has {_OFF}, so Claude Code calls no hook", "remove that key")
    for project in projects:
        file = _sets(_OFF, [project / ".claude/settings.json", project / ".claude/settings.local.json"])
        if file and file != own:
            problem = f"{file} has {_OFF}, so Claude Code calls no hook in the project {project}"
            yield Obstacle(problem, f"remove that key, or {_GO_MANAGED}")


def _sets(key: str, files: Sequence[Path]) -> Path | None:
    """The file that switches it on, where a later one overrides an earlier."""
    for file in reversed(files):
        if (value := settings_in(file).get(key)) is not None:
            return file if value is True else None
    return None
