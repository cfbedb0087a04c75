"""The operator's hand-written `policy.toml`. The product only ever reads it."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from aggregates.errors import RefusedError
from aggregates.model import Model
from aggregates.textfile import read_text_file
from aggregates.times import DAY, MINUTE, parse_duration
from aggregates.tomltext import TomlError, key_offset, line_and_column, parse_toml
from aggregates.validation import Duration, findings
from fleet_memory.settings import SourceSettings
from policy_engine.authority import ENFORCE_ENTRY

MAX_CONFIG_BYTES = 256 * 1024


def _enforce_entry(entry: str) -> str:
    if not ENFORCE_ENTRY.fullmatch(entry):
        raise ValueError(f'"{entry}" is neither a rule name nor name@hash with 16 or more digits of the hash')
    return entry


def _between(shortest: str, longest: str) -> AfterValidator:
    def check(duration: int) -> int:
        if not parse_duration(shortest) <= duration <= parse_duration(longest):
            raise ValueError(f"choose a duration from {shortest} to {longest}")
        return duration

    return AfterValidator(check)


def _absolute(path: Path) -> Path:
    try:
        path = path.expanduser()
    except RuntimeError:
        raise ValueError(f'"{path}" names an unknown user') from None
    if not path.is_absolute():
        raise ValueError(f'"{path}" would depend on the current folder; start it with / or ~/')
    return path


UserPath = Annotated[Path, AfterValidator(_absolute)]


class RulesConfig(Model):
    enforce: tuple[Annotated[str, AfterValidator(_enforce_entry)], ...] = ()
    disable: tuple[str, ...] = ()
    shadow_period: Annotated[Duration, _between("0s", "365d")] = 7 * DAY
    journal_retention: Annotated[Duration, _between("37d", "36500d")] = 45 * DAY
    """At least a backtest's 30 days and the longest window."""


class MemoryConfig(Model):
    rules: RulesConfig = Field(default_factory=RulesConfig)


class SourcesConfig(Model):
    follow: tuple[UserPath, ...] = ()
    verify_commands: tuple[str, ...] = ()


class GraphConfig(Model):
    presence_window: Annotated[Duration, _between("1s", "1d")] = 10 * MINUTE


class Config(Model):
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    sources: SourcesConfig = Field(default_factory=SourcesConfig)
    graph: GraphConfig = Field(default_factory=GraphConfig)
    repos: dict[str, str] = Field(default_factory=dict)

    @property
    def source_settings(self) -> SourceSettings:
        return SourceSettings(self.sources.verify_commands, self.repos, self.graph.presence_window)


def load_config(path: Path) -> Config:
    """Without a file, every key has its default."""
    if not path.exists():
        return Config()
    try:
        text = read_text_file(path, MAX_CONFIG_BYTES)
        return Config.model_validate(parse_toml(text))
    except RefusedError as error:
        raise RefusedError(f"{path}: {error}") from None
    except TomlError as error:
        faults = [(error.offset, str(error))]
    except ValidationError as error:
        faults = [(key_offset(text, keys), said) for keys, said in list(findings(error, Config))[:10]]
    raise RefusedError("\n".join(f"{path}:{line_and_column(text, at)[0]}: {said}" for at, said in faults))
