"""Which rules a request is about."""

from aggregates.errors import RefusedError, did_you_mean
from aggregates.model import Model
from policy_engine.rules.catalog import Entry, load_catalog, load_together
from policy_engine.rules.source import RuleText
from policy_service.workspace import Workspace


class RuleChoice(Model):
    """Loaded rules by name, and rule files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleText] = []


def chosen_rules(workspace: Workspace, choice: RuleChoice) -> list[Entry]:
    given = [Entry("file", file, silenced=False) for file in load_together(choice.files)]
    if given and not choice.names:
        return given
    catalog = load_catalog(workspace.home.rules_folder, workspace.config.memory.rules.disable)
    if not choice.names:
        return [entry for entry in catalog if not entry.silenced]
    known = {entry.file.name: entry for entry in catalog}
    for name in choice.names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; the loaded rules are {', '.join(known)}"
            raise RefusedError(f'no rule or file is named "{name}"{hint}')
    return [known[name] for name in dict.fromkeys(choice.names)] + given
