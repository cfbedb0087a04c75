"""Labels and reviewers, set once a pull request is open: neither forge does it reliably at creation."""

from harness_policy.errors import RefusedError
from policy_service.config.settings import PolicyRepoConfig
from policy_service.workflows.forges.forge import Forge, Pull
from policy_service.workflows.forges.rest import ForgeError

_DECLINED = (403, 404, 422)


def check_reviewers(config: PolicyRepoConfig, user: str | None) -> None:
    if user and user.casefold() in _reviewers(config):
        raise RefusedError(
            f"reviewers lists {user}, whose token this is, and nobody can review their own pull request; "
            "remove that name, or use another user's token"
        )


def route(forge: Forge, pull: Pull, commit: str, config: PolicyRepoConfig) -> list[str]:
    """Gives what the forge declined. One bad name keeps nothing else from being set."""
    faults = []
    present = {label.casefold() for label in pull.labels}
    wanted = {label.strip().casefold(): label.strip() for label in config.labels if label.strip()}
    for label in (label for key, label in wanted.items() if key not in present):
        try:
            forge.add_label(pull.number, label)
        except ForgeError as error:
            if error.status not in _DECLINED:
                raise
            faults.append(f'the label "{label}" was not applied: {error}')

    # Asking again would call back someone who has answered, or their whole team.
    reviewers = _reviewers(config)
    answered = {login.casefold() for login in forge.reviewers_of(pull.number, commit)} if reviewers else set()
    for reviewer in reviewers:
        if reviewer in {*answered, pull.author.casefold()} or ("/" in reviewer and answered):
            continue
        try:
            forge.request_review(pull.number, reviewer)
        except ForgeError as error:
            if error.status not in _DECLINED:
                raise
            faults.append(
                f"{reviewer} was not asked to review; correct reviewers, or give them access: {error}"
            )
    return faults


def _reviewers(config: PolicyRepoConfig) -> list[str]:
    return list(dict.fromkeys(name.strip().removeprefix("@").casefold() for name in config.reviewers))
