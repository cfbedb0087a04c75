"""What an installed hook still lacks before it can refuse anything."""

from collections.abc import Iterator

from harness_policy.errors import RefusedError
from policy_service.config.home import Home
from policy_service.config.loading import load_config
from policy_service.processes.probe import service_answers


def remaining_steps(home: Home) -> Iterator[str]:
    """In the order in which to take them."""
    try:
        config = load_config(home.config_file)
    except RefusedError:
        yield f"Mend {home.config_file}; `harness doctor` names the fault."
        return
    if not home.config_file.exists():
        yield "Run `harness init`, which writes a first policy.toml."
    elif not config.sources.follow:
        yield "For sessions without the hook, list the transcripts in `follow` under [sources]."
    if not config.memory.rules.enforce:
        yield (
            f"No rule is enforced, so the hook refuses nothing. To refuse force-pushes and `rm -rf ~`, set "
            f'enforce = ["destructive-command"] under [memory.rules] in {home.config_file}. '
            "For a rule of your own that denies one call, start with `harness rules new NAME`."
        )
    is_up = service_answers(home)
    if not (is_up or config.service.on_demand):
        yield "Start the service, which the hook asks: `harness service start`."
    elif is_up and not (config.memory.rules.enforce and config.sources.follow):
        yield "After a change, run `harness reload`."
