import json

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import format_time
from policy_service.rpc.connect import connect
from policy_service.workflows.harness_notify import MAX_MESSAGE_BYTES, pass_on
from tests.policy_service.runtime.running import running
from tests.support import START

MESSAGE = {
    "version": 1,
    "event": "loop_stopped",
    "harness": "nightly",
    "host": "box",
    "message": "the same call 8 times",
    "time": format_time(START),
    "tool": "Bash",
    "count": 8,
    "run_id": 7,
}


def message(**changes):
    return json.dumps(MESSAGE | changes).encode()


def test_only_a_loop_stop_is_journalled_and_only_once(home):
    with running(home) as live:
        sent = message(), message(), message(event="failed"), message(event="rule_fired")
        assert [pass_on(live.api, each).admitted for each in sent] == [1, 0, 0, 0]
        rows = live.rows("SELECT harness, run, tool, at_us, live FROM journal WHERE type = 'loop_stopped'")
    assert rows == [("nightly", "nightly#7", "Bash", START, True)]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "must hold the JSON"),
        (message(harness=""), 'needs "harness"'),
        (message(time="soon"), "was refused"),
        (b" " * (MAX_MESSAGE_BYTES + 1), "larger than 1 MiB"),
    ],
    ids=["empty", "nameless", "timeless", "huge"],
)
def test_a_bad_message_is_refused(raw, cause):
    with pytest.raises(RefusedError, match=cause):
        pass_on(connect(), raw)
