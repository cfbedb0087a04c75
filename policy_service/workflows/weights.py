"""Reading public rankings, and proposing their scores as a pull request.

Nothing applies before that is merged and synced.
"""

import hashlib
import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import httpx2
import tomlkit
import yaml

from backtest.reports.markdown import cell, code
from fleet_memory.facts.support import (
    MAX_WEIGHTS_BYTES,
    WEIGHTS_PATH,
    Benchmark,
    Weights,
    model_key,
    parse_weights,
)
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.text import clipped, counted
from policy_repo_template import template_files
from policy_service.api.groups import Api
from policy_service.workflows.credentials import forge_token
from policy_service.workflows.forges.connect import locate, open_forge
from policy_service.workflows.git import Clone
from policy_service.workflows.propose.publication import route
from policy_service.workflows.propose.run import chosen_repo, required_token

MAX_RANKING_BYTES = 32 * 2**20
MAX_YAML_BYTES = 2**20
"""YAML is read far more slowly than JSON."""

Scores = Iterator[tuple[str, Any]]

_REMARK = re.compile(r"\s*\(.*")
_VERSION_FIRST = re.compile(r"^claude-([4-9](?:-[0-9])?)-(opus|sonnet|haiku)\b")
"""Rankings write `claude-4-opus` for the model that agents report as `claude-opus-4`."""
_MODEL_OPTION = re.compile(r"--model[ =](\S+)")


def read_ranking(name: str, source: str) -> Benchmark:
    """`name` is a key of RANKINGS, and `source` a URL or a file. Of a model's entries, the best stands."""
    form, entries, most = RANKINGS[name]
    is_url = re.match("https?://", source)
    shown, content = _download(source, most) if is_url else _read(Path(source).expanduser(), most)
    if len(content) > most:
        raise RefusedError(f"{shown} is larger than {most // 2**20} MiB; it should be {form}")
    scores: dict[str, float] = {}
    try:
        for model, score in entries(content.decode("utf-8-sig")):
            if not 0 <= float(score) <= 100:
                raise RefusedError(f"{shown}: the score of {clipped(model, 80)} is no percentage")
            key = _VERSION_FIRST.sub(r"claude-\2-\1", model_key(model))
            if key and len(key) <= 100 and key.isprintable():
                scores[key] = max(round(float(score), 2), scores.get(key, 0.0))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
        raise RefusedError(f"{shown} is not {form}") from None
    if not scores:
        raise RefusedError(f"{shown} ranks no model; it should be {form}")
    return Benchmark(
        source=shown, sha256=hashlib.sha256(content).hexdigest(), scores=dict(sorted(scores.items()))
    )


def _swe_bench(text: str) -> Scores:
    """`bash-only` runs the Verified tasks too. An entry counts if it has one model and one attempt."""
    for board in json.loads(text)["leaderboards"]:
        for entry in board["results"] if board["name"].lower() in ("verified", "bash-only") else ():
            tags = entry.get("tags") or []
            models = [tag.removeprefix("Model:").strip() for tag in tags if tag.startswith("Model:")]
            retries = any(re.fullmatch(r"System: Attempts - (?!1$).*", tag) for tag in tags)
            if len(models) == 1 and not retries:
                yield models[0], entry["resolved"]


def _aider_polyglot(text: str) -> Scores:
    """`model` is a title, such as `o3-mini (high)`; the command often has the name that agents report."""
    for entry in yaml.load(text, yaml.BaseLoader):  # which makes only text, lists and tables
        if entry.get("edit_format") != "architect" and " + " not in entry["model"]:
            title = _REMARK.sub("", entry["model"])
            option = _MODEL_OPTION.search(entry.get("command", ""))
            # Without a digit it is an alias, such as `sonnet`, which means another model each year.
            is_exact = option and re.search("[0-9]", option[1].rpartition("/")[2]) and " " in title
            yield option[1] if option and is_exact else title, entry["pass_rate_2"]


RANKINGS: dict[str, tuple[str, Callable[[str], Scores], int]] = {
    "swe-bench-verified": (
        "SWE-bench's leaderboards.json, with its Verified board",
        _swe_bench,
        MAX_RANKING_BYTES,
    ),
    "aider-polyglot": ("Aider's polyglot_leaderboard.yml", _aider_polyglot, MAX_YAML_BYTES),
}


def _read(file: Path, most: int) -> tuple[str, bytes]:
    """Only the file's name is recorded, since the policy repo may be public."""
    try:
        with file.open("rb") as opened:
            return file.name, opened.read(most + 1)
    except OSError as error:
        raise RefusedError(f"{file} cannot be read: {error.strerror}") from None


def _download(source: str, most: int) -> tuple[str, bytes]:
    """No token is sent, and a login or query in the URL is not recorded."""
    shown, content = re.sub(r"(?<=://)[^/]*@|[?#].*", "", source), bytearray()
    try:
        with httpx2.stream(
            "GET", source, follow_redirects=True, timeout=30, trust_env=source.startswith("https")
        ) as response:
            if not response.is_success:
                raise RefusedError(f"{shown} answered {response.status_code}; check the address")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > most:
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise RefusedError(f"{shown} cannot be read: {error}; download it, and give the file") from None
    return shown, bytes(content)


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
