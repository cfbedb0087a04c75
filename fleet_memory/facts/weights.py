"""`weights/models.toml`: what a model's word weighs at the start, and which family it belongs to."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from statistics import fmean
from typing import Annotated

from pydantic import Field, ValidationError

from harness_policy.errors import RefusedError
from harness_policy.models import Model, findings
from harness_policy.toml import TomlError, key_offset, line_and_column, parse_toml

WEIGHTS_PATH = "weights/models.toml"
MAX_WEIGHTS_BYTES = 256 * 1024
UNLISTED_WEIGHT = 0.25
NO_FAMILY = ""

_DECORATION = re.compile(r"\[.*\]$|[-@]20\d\d-?\d\d-?\d\d(?=$|\[)")


class Benchmark(Model):
    """A published ranking of models, and its scores."""

    source: str
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    scores: dict[str, Annotated[float, Field(strict=True, allow_inf_nan=False)]]


class Weights(Model):
    """The content of `weights/models.toml`."""

    benchmarks: dict[str, Benchmark] = {}
    families: dict[str, list[str]] = {}
    """For each family, patterns such as `claude-*`. The first family that matches has the model."""

    def family(self, model: str) -> str:
        name = model_key(model)
        for family, patterns in self.families.items():
            if name and any(fnmatchcase(name, _spelt(pattern)) for pattern in patterns):
                return family
        return NO_FAMILY

    def start(self, model: str) -> float:
        return self._starts.get(model_key(model), UNLISTED_WEIGHT) if model else UNLISTED_WEIGHT

    @cached_property
    def _starts(self) -> dict[str, float]:
        places: dict[str, list[float]] = {}
        for benchmark in self.benchmarks.values():
            scores = benchmark.scores
            low, high = min(scores.values(), default=0), max(scores.values(), default=0)
            # Of several spellings of one model, the best score stands.
            for name, score in {
                model_key(n): scores[n] for n in sorted(scores, key=scores.__getitem__)
            }.items():
                places.setdefault(name, []).append((score - low) / (high - low) if high > low else 0.5)
        return {name: 0.5 + fmean(each) for name, each in places.items()}


def model_key(model: str) -> str:
    """`anthropic/Claude-Sonnet-4.5-20250929` and `claude-sonnet-4-5` are one model."""
    return _spelt(_DECORATION.sub("", model.strip()))


def _spelt(name: str) -> str:
    """Without the provider, and with one case and one separator."""
    return re.sub(r"[\s._]+", "-", name.rpartition("/")[2].lower())


def record_factor(upheld: int, retracted: int) -> float:
    """What a family's record multiplies its models' weights by: 1 without a record."""
    return min(1.25, max(0.25, (4 + upheld) / (5 + upheld + retracted) / 0.8))


def parse_weights(text: str, place: str) -> Weights:
    """`place` names the file in a message."""
    try:
        return Weights.model_validate(parse_toml(text))
    except TomlError as error:
        faults = [(error.offset, str(error))]
    except ValidationError as error:
        faults = [(key_offset(text, keys), said) for keys, said in list(findings(error, Weights))[:10]]
    raise RefusedError("\n".join(f"{place}:{line_and_column(text, at)[0]}: {said}" for at, said in faults))
