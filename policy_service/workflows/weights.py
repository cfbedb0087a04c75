"""Proposing the scores of public rankings as a pull request. Nothing applies before it is merged."""

import hashlib
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import tomlkit

from backtest.reports.markdown import cell, code
from fleet_memory.facts.support import (
    MAX_WEIGHTS_BYTES,
    WEIGHTS_PATH,
    Benchmark,
    Weights,
    parse_weights,
)
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.text import counted
from policy_repo_template import template_files
from policy_service.api.groups import Api
from policy_service.workflows.credentials import forge_token
from policy_service.workflows.forges.connect import locate, open_forge
from policy_service.workflows.git import Clone
from policy_service.workflows.propose.publication import route
from policy_service.workflows.propose.run import chosen_repo, required_token
from policy_service.workflows.rankings import (
    read_ranking,
)

_TITLE = "Refresh the models' weights"
_MAX_ROWS = 200


class WeightChange(Model):
    """One model's score, before and after a refresh."""

    model: str
    before: float
    after: float


class Refresh(Model):
    """The result of `harness memory weights refresh`."""

    state: Literal["unchanged", "dry_run", "opened", "already_open", "declined"]
    """`declined`: a pull request with this very file was closed, and is not opened again."""
    policy_repo: str
    url: str | None = None
    changes: list[WeightChange] = []
    """Of the models' starting weights."""
    warnings: list[str] = []


def refresh_weights(
    api: Api,
    sources: Mapping[str, str],
    policy_repo: str | None = None,
    *,
    dry_run: bool = False,
    sleep: Callable[[float], None] = time.sleep,
) -> Refresh:
    """`sources` gives a URL or file for each ranking to replace. The rest of the file stays as it is."""
    name, config = chosen_repo(api, policy_repo)
    if config.only:
        raise RefusedError(f'no weights are read from "{name}", which has `only`; choose another policy repo')
    token = forge_token(config) if dry_run else required_token(name, config)
    rankings = {ranking: read_ranking(ranking, source) for ranking, source in sources.items()}
    with tempfile.TemporaryDirectory(prefix="harness-policy-weights-") as folder:
        clone = Clone(Path(folder, "clone"), config, token)
        clone.fetch()
        base = clone.configured_tip()
        text = _weights_text(clone, base)
        before = parse_weights(text, WEIGHTS_PATH)
        known = {ranking: each.scores for ranking, each in before.benchmarks.items()}
        rankings = {ranking: each for ranking, each in rankings.items() if each.scores != known.get(ranking)}
        if not rankings:
            return Refresh(state="unchanged", policy_repo=name)
        text = _with_rankings(text, rankings)
        changes = _changes(before, parse_weights(text, WEIGHTS_PATH))
        result = Refresh(state="dry_run", policy_repo=name, changes=changes)
        if dry_run or token is None:
            return result
        # Named by its content, so that running again, also after a crash, finds the same pull request.
        branch = f"harness-weights/{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        with open_forge(*locate(config.remote, config.forge, config.api_url), token, sleep=sleep) as forge:
            ours = [pull for pull in forge.pulls() if pull.branch == branch and not pull.from_fork]
            if ours and ours[-1].state != "merged":
                result.state = "already_open" if ours[-1].state == "open" else "declined"
                result.url = ours[-1].url
                return result
            tip = clone.tip(branch)
            if ours or not tip:
                parents = [tip, base] if tip and not clone.is_ancestor(tip, base) else [base]
                tip = clone.commit({WEIGHTS_PATH: text}, parents, _TITLE, base=base)
                clone.push(tip, branch)
            pull = forge.open_pull(branch, config.branch, _TITLE, _body(rankings, changes))
            result.state, result.url = "opened", pull.url
            result.warnings = route(forge, pull, tip, config)
    return result


def _weights_text(clone: Clone, commit: str) -> str:
    try:
        content = clone.read_file(commit, WEIGHTS_PATH, MAX_WEIGHTS_BYTES) or template_files()[WEIGHTS_PATH]
    except RefusedError as error:
        raise RefusedError(f"{WEIGHTS_PATH}: {error}") from None
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise RefusedError(f"{WEIGHTS_PATH} is not UTF-8 text; save the file as UTF-8") from None


def _with_rankings(text: str, rankings: Mapping[str, Benchmark]) -> str:
    document = tomlkit.parse(text)
    benchmarks = document.setdefault("benchmarks", tomlkit.table(is_super_table=True))
    for name, ranking in rankings.items():
        benchmarks[name] = ranking.model_dump()
    text = tomlkit.dumps(document)
    if len(text.encode()) > MAX_WEIGHTS_BYTES:
        raise RefusedError(f"{WEIGHTS_PATH} would be larger than {MAX_WEIGHTS_BYTES // 1024} KiB")
    return text


def _changes(before: Weights, after: Weights) -> list[WeightChange]:
    models = {
        model for each in (before, after) for ranking in each.benchmarks.values() for model in ranking.scores
    }
    changes = (
        WeightChange(model=model, before=round(before.start(model), 2), after=round(after.start(model), 2))
        for model in sorted(models)
    )
    return [change for change in changes if change.before != change.after]


def _body(rankings: Mapping[str, Benchmark], changes: list[WeightChange]) -> str:
    lines = [
        "These scores set what a model's support weighs when a fact is considered for the whole fleet. "
        "They apply once this is merged and `harness policy sync` has run.",
        "",
        *(
            f"- {name}: {counted(len(each.scores), 'model')} from {code(each.source)}, "
            f"SHA-256 `{each.sha256}`"
            for name, each in rankings.items()
        ),
    ]
    if changes:
        lines += ["", "| Model | Starting weight now | Proposed |", "|---|---|---|"]
        lines += [
            f"| {cell(each.model)} | {each.before:.2f} | {each.after:.2f} |" for each in changes[:_MAX_ROWS]
        ]
    if len(changes) > _MAX_ROWS:
        lines += ["", f"And {len(changes) - _MAX_ROWS:,} more."]
    return "\n".join(lines)
