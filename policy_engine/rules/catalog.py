"""Which rules are in force: the starter pack, the operator's own, and those of policy repos."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from policy_engine.repo.contents import RepoRules
from policy_engine.rules.load import RuleFile, load_rule
from policy_engine.rules.problem import Problem
from policy_engine.rules.source import RuleText, read_folder
from starter_pack import RULES_FOLDER


@dataclass(frozen=True)
class Entry:
    source: str
    """`starter`, `local` or the name of a policy repo; `file` for a rule that is not loaded."""
    file: RuleFile
    silenced: bool
    """Whether the configuration's `disable` lists it."""
    replaces: "Entry | None" = None
    """The starter of the same name, which goes on acting while this entry is in shadow."""
    commit: str | None = None
    """The commit that it was read from, exactly when its source is a policy repo."""


def load_catalog(
    local_folder: Path, disable: Collection[str], repos: Sequence[RepoRules] = ()
) -> list[Entry]:
    """Every rule, in name order.

    A local or policy rule replaces the starter of its name even when it is faulty: falling back could enforce
    a version that the operator meant to relax. `live.standing` says when the starter acts all the same.
    """
    starters = {
        file.name: Entry("starter", file, file.name in disable)
        for file in load_together(read_folder(RULES_FOLDER))
    }
    origins: list[tuple[str, str | None, RuleText]] = [
        *(("local", None, text) for text in read_folder(local_folder)),
        *((repo.name, repo.commit, text) for repo in repos for text in repo.rules),
    ]
    files = {file.origin.path: file for file in load_together(text for *_, text in origins)}
    entries = [
        Entry(source, files[text.path], text.stem in disable, starters.get(text.stem), commit)
        for source, commit, text in origins
    ]
    replaced = {entry.file.name for entry in entries}
    entries += [starter for name, starter in starters.items() if name not in replaced]
    return sorted(entries, key=lambda entry: entry.file.name)


def load_together(texts: Iterable[RuleText]) -> list[RuleFile]:
    """Load each file once. Files that share a name are all disabled."""
    files = [load_rule(text) for text in {text.path: text for text in texts}.values()]
    uses = Counter(file.name for file in files)
    return [_as_duplicate(file, files) if uses[file.name] > 1 else file for file in files]


def _as_duplicate(file: RuleFile, files: list[RuleFile]) -> RuleFile:
    others = ", ".join(other.origin.path for other in files if other.name == file.name and other is not file)
    problem = Problem(reason="duplicate_name", message=f"{others} has the same name; rename or remove one")
    return replace(file, rule=None, errors=(*file.errors, problem))
