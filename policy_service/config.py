"""The operator's `policy.toml`."""

from pathlib import Path

from aggregates.model import Model
from aggregates.times import DAY
from fleet_memory.settings import SourceSettings


class RulesConfig(Model):
    journal_retention: int = 45 * DAY


class MemoryConfig(Model):
    rules: RulesConfig = RulesConfig()


class SourcesConfig(Model):
    follow: tuple[Path, ...] = ()


class Config(Model):
    memory: MemoryConfig = MemoryConfig()
    sources: SourcesConfig = SourcesConfig()

    @property
    def source_settings(self) -> SourceSettings:
        return SourceSettings()


def load_config(path: Path) -> Config:
    return Config()
