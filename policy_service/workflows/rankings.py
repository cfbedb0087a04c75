"""Reading public rankings of models."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx2
import yaml

from fleet_memory.facts.support import (
    Benchmark,
    model_key,
)
from harness_policy.errors import RefusedError
from harness_policy.text import clipped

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
