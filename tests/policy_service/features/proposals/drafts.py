from policy_service.features.proposals.models import ProposalDraft
from tests.support import rule_text


def draft(name, tool=None, when=None, **given):
    """A rule that fires on `tool`, or on the tool of its own name."""
    keys = {key: given.pop(key) for key in list(given) if key not in ProposalDraft.model_fields}
    text = rule_text(when or f'event.tool == "{tool or name}"', name, **keys)
    return ProposalDraft(**{"text": text, "rationale": "It came first.", "evidence": ["e1"]} | given)
