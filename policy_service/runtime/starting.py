"""The settings and rules with which a service starts, and the last good ones, for a start on faulty files."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_policy.errors import RefusedError
from harness_policy.files import read_named_file, replace_file
from harness_policy.models import parse_checked
from harness_policy.store.sql import Database
from policy_engine.live.running import Policy, last_enforce_list
from policy_service.config.home import Home
from policy_service.config.loading import MAX_CONFIG_BYTES, load_config, load_own_config, under_management
from policy_service.config.managed import is_managed
from policy_service.config.settings import Config
from policy_service.runtime.notify import check_urls
from policy_service.runtime.rule_sources import load_policy

_log = logging.getLogger(__name__)


class Start(NamedTuple):
    """What a service starts with."""

    config: Config
    policy: Policy
    fault: str = ""
    """Why that is not what the files say."""


def starting_settings(home: Home, db: Database, *, despite_faults: bool) -> Start:
    """No faulty file keeps a managed machine's service down, nor with `despite_faults` one that has run."""
    try:
        config = load_config(home.config_file)
        check_urls(config)
        policy = load_policy(home, config)
    except RefusedError as error:
        has_run = home.last_good_config.exists() or last_enforce_list(db)
        if not (is_managed() or (despite_faults and has_run)):
            raise
        fault = str(error)
        _log.error("started without a faulty file", extra={"cause": fault})
    else:
        keep_last_good(home, config)
        return Start(config, policy)
    config = _what_loads(home, last_enforce_list(db))
    try:
        return Start(config, load_policy(home, config), fault)
    except RefusedError:
        return Start(config, load_policy(home, config, with_local=False), fault)


def keep_last_good(home: Home, config: Config) -> None:
    """Copy `policy.toml`, if it is the one in force.

    The enforce list alone would not do: with the defaults, a service would store the command text that the
    operator forbade, and rules would see other repos and checks.
    """
    path = home.config_file
    with suppress(OSError, RefusedError):  # On a full disk the earlier copy stays.
        text = read_named_file(path, MAX_CONFIG_BYTES) if path.exists() else ""
        if parse_checked(Config, text, path) == config.own:
            replace_file(home.last_good_config, text.encode())


def _what_loads(home: Home, last_listed: tuple[str, ...]) -> Config:
    """What a faulty file lists is unknown, so the list that was last in force stays."""
    sound = _if_sound(home.config_file)
    own = sound or _if_sound(home.last_good_config) or Config()
    listed = (*sound.memory.rules.enforce, *last_listed) if sound else last_listed
    carried = own.with_rules(enforce=tuple(dict.fromkeys(listed)))
    with suppress(RefusedError):
        return under_management(sound or carried)
    return carried


def _if_sound(path: Path) -> Config | None:
    with suppress(RefusedError):
        check_urls(config := load_own_config(path))
        return config
    return None
