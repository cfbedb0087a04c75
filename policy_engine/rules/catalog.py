"""Which rules are in force: the starter pack, and the operator's own."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from policy_engine.rules.load import RuleFile, load_rule
from policy_engine.rules.problem import Problem
from policy_engine.rules.source import RuleText, read_folder
from starter_pack import RULES_FOLDER


@dataclass(frozen=True)
class Entry:
    source: str
    """`starter` or `local`."""
    file: RuleFile
    silenced: bool
    """Whether the configuration's `disable` lists it."""


def load_catalog(local_folder: Path, disable: Collection[str]) -> list[Entry]:
    """Every rule, in name order.

    A local rule replaces the starter of its name even when it is faulty: falling back could enforce a
    version that the operator meant to relax.
    """
    local = read_folder(local_folder)
    replaced = {text.stem for text in local}
    starters = [text for text in read_folder(RULES_FOLDER) if text.stem not in replaced]
    entries = [
        Entry(source, file, file.name in disable)
        for source, texts in (("starter", starters), ("local", local))
        for file in load_together(texts)
    ]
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
