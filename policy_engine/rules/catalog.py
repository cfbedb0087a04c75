"""Which rules are in force: the starter pack, the operator's own, and those of policy repos."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from policy_engine.rules.load import Problem, RuleFile, load_rule
from policy_engine.rules.source import RepoRules, RuleText, read_folder
from starter_pack import RULES_FOLDER


@dataclass(frozen=True)
class Entry:
    """A rule file in the catalog, with where it came from."""

    source: str
    """`starter`, `local` or the name of a policy repo; `file` for a rule that is not loaded."""
    file: RuleFile
    silenced: bool
    """Whether the configuration's `disable` lists it."""
    replaces: "Entry | None" = None
    """The starter of the same name, which goes on acting while this entry is in shadow."""
    commit: str | None = None
    """The commit that it was read from, exactly when its source is a policy repo."""
    apart: bool = False
    """Whether it runs beside other sources' rules of its name, and can neither replace nor succeed one."""


@dataclass(frozen=True)
class Mandate:
    """What the machine's manager enforces, and the policy repos that the manager named."""

    enforce: tuple[str, ...] = ()
    sources: frozenset[str] = frozenset()

    def covers(self, name: str) -> bool:
        return any(entry.partition("@")[0] == name for entry in self.enforce)

    def excludes(self, name: str, source: str) -> bool:
        """Whether the name is the manager's, and the source the user's."""
        return self.covers(name) and source != "starter" and source not in self.sources


NO_MANDATE = Mandate()


def load_catalog(
    local_folder: Path | None,
    disable: Collection[str],
    repos: Sequence[RepoRules] = (),
    mandate: Mandate = NO_MANDATE,
) -> list[Entry]:
    """Every rule, in name order.

    A local or policy rule replaces the starter of its name, unless it is `apart`; `live.running` says when
    the starter acts all the same. Two other sources that have one name are both loaded, so that neither can
    switch the other off. Where they have the same version, the first is taken.
    """
    starters = {
        file.name: Entry("starter", file, file.name in disable)
        for file in load_together(read_folder(RULES_FOLDER))
    }
    origins: list[tuple[str, str | None, RuleText]] = [
        *(("local", None, text) for text in (read_folder(local_folder) if local_folder else ())),
        *((repo.name, repo.commit, text) for repo in repos for text in repo.rules),
    ]
    given = []
    for source, commit, text in origins:
        apart = bool(text.scope) or mandate.excludes(text.stem, source)
        replaces = None if apart else starters.get(text.stem)
        given.append(Entry(source, load_rule(text), text.stem in disable, replaces, commit, apart))
    replaced = {entry.file.name for entry in given if entry.replaces}
    given += [starter for name, starter in starters.items() if name not in replaced]

    by_name = defaultdict[str, list[Entry]](list)
    for entry in sorted(given, key=lambda entry: (entry.file.name, entry.apart)):
        rule, named = entry.file.rule, by_name[entry.file.name]
        if not rule or rule.hash not in [each.file.rule.hash for each in named if each.file.rule]:
            named.append(entry)
    return [_with_twins(entry, named) for named in by_name.values() for entry in named]


def _with_twins(entry: Entry, named: Sequence[Entry]) -> Entry:
    """Projects choose their names without regard for each other."""
    others = ", ".join(other.source for other in named if other is not entry and not other.file.origin.scope)
    if not others:
        return entry
    said = f"another source ({others}) has another version of this rule, and both run; rename or remove one"
    warnings = (*entry.file.warnings, Problem(reason="duplicate_name", message=said))
    return replace(entry, file=replace(entry.file, warnings=warnings))


def load_together(texts: Iterable[RuleText]) -> list[RuleFile]:
    """Load each file once. Files that share a name are all disabled."""
    files = [load_rule(text) for text in {text.path: text for text in texts}.values()]
    uses = Counter(file.name for file in files)
    return [_as_duplicate(file, files) if uses[file.name] > 1 else file for file in files]


def _as_duplicate(file: RuleFile, files: list[RuleFile]) -> RuleFile:
    others = ", ".join(other.origin.path for other in files if other.name == file.name and other is not file)
    problem = Problem(reason="duplicate_name", message=f"{others} has the same name; rename or remove one")
    return replace(file, rule=None, errors=(*file.errors, problem))
