import json
import logging
import subprocess
import sys

import pytest

from policy_service.runtime.logs import RuleLog
from tests.policy_service.runtime.running import running
from tests.support import write_rule

_NOISY_PROGRAM = """
import logging, threading, warnings, duckdb
from policy_service.runtime.logs import configure

configure()
own, text = logging.getLogger("policy_service.serve"), "PRI" + "VATE"
own.info("started %s", text, extra={"job": "time", "path": ValueError(text)})
try:
    duckdb.execute("SELECT ?::INTEGER", [text])
except duckdb.Error:
    own.exception("job failed")
logging.getLogger("uvicorn.access").warning(text)
logging.getLogger("uvicorn.error").info(text)
logging.getLogger("asyncio").error(f"never retrieved: {text}")
warnings.warn(text)
thread = threading.Thread(target=open, args=[text])
thread.start()
thread.join()
raise ValueError(text)
"""


def test_every_line_is_json_and_none_quotes_what_was_being_handled(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", _NOISY_PROGRAM], capture_output=True, text=True, cwd=tmp_path
    )
    assert "PRIVATE" not in done.stderr and not done.stdout
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert [(line["severity"], line["message"], line.get("exception", {}).get("type")) for line in lines] == [
        ("info", "started %s", None),
        ("error", "job failed", "ConversionException"),
        ("error", "a library reported a problem", None),
        ("warning", "a library reported a problem", None),
        ("error", "thread crashed", "FileNotFoundError"),
        ("critical", "crashed", "ValueError"),
    ]
    assert lines[0]["job"] == "time" and lines[0]["time"].endswith("Z")
    assert lines[1]["exception"]["frames"] == ["__main__:9"]
    assert lines[4]["exception"]["os_error"] == "No such file or directory"


@pytest.mark.slow
def test_each_fire_and_each_end_of_a_hold_is_logged_once_without_its_target(home, caplog):
    caplog.set_level(logging.INFO, "policy_service.runtime.logs")
    write_rule(home / "rules", 'event.tool == "Bash"', level="hold", target="harness")
    (home / "policy.toml").write_text('[memory.rules]\nenforce = ["r"]')
    with running(home) as live:
        RuleLog(live.service)
        live.send(tool="Bash", id="private-1", harness="private", run="private#1")
        ((rule_hash,),) = live.rows("SELECT hash FROM holds")
    (home / "policy.toml").unlink()
    for _ in range(2):
        live.clock.now += 1
        with running(home, live.clock) as live:
            log = RuleLog(live.service)
            log.log_ended_holds()
            log.log_ended_holds()
    fired, ended = caplog.records
    assert (fired.msg, fired.rule, fired.hash, fired.action) == ("rule fired", "r", rule_hash, "hold")
    assert (ended.msg, ended.rule, ended.hash, ended.reason) == (
        "hold ended",
        "r",
        rule_hash,
        "rule_withdrawn",
    )
    assert "private" not in repr([vars(fired), vars(ended)]).replace(fired.pathname, "")
