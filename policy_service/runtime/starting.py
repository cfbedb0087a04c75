"""The settings and rules with which a service starts. On a managed machine, no faulty file keeps it down."""

import logging
from contextlib import suppress

from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database
from policy_engine.live.running import Policy, last_enforce_list
from policy_service.config.home import Home
from policy_service.config.managed import is_managed
from policy_service.config.settings import Config, load_config, load_own_config, under_management
from policy_service.runtime.notify import check_urls
from policy_service.runtime.rule_sources import load_policy

_log = logging.getLogger(__name__)


def starting_settings(home: Home, db: Database) -> tuple[Config, Policy]:
    try:
        config = load_config(home.config_file)
        check_urls(config)
        return config, load_policy(home, config)
    except RefusedError as error:
        if not is_managed():
            raise
        _log.error("started without a faulty file", extra={"cause": str(error)})
    config = _what_loads(home, last_enforce_list(db))
    try:
        return config, load_policy(home, config)
    except RefusedError:
        return config, load_policy(home, config, with_local=False)


def _what_loads(home: Home, last_listed: tuple[str, ...]) -> Config:
    """What a faulty file lists is unknown, so the list that was last in force stays."""
    try:
        own, is_sound = load_own_config(home.config_file), True
        check_urls(own)
    except RefusedError:
        own, is_sound = Config(), False
    rules = own.memory.rules
    carried = own.with_rules(enforce=tuple(dict.fromkeys((*rules.enforce, *last_listed))))
    with suppress(RefusedError):
        return under_management(own if is_sound else carried)
    return carried
