import json
import logging
import os
import re
import select
import socket

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import SECOND, to_datetime
from policy_engine.levels import Action
from policy_engine.live.fire_log import LiveFire
from policy_service.config.loading import load_config
from policy_service.config.settings import Config
from policy_service.runtime.notify import check_urls, deliver
from tests.policy_service.runtime.webhook import SECRET, webhook
from tests.support import START

FIRE = LiveFire(
    id="r@3f2a9c1e/e1",
    rule="r",
    hash="3f2a9c1e" * 8,
    at=to_datetime(START + 5),
    seq=1,
    event_id="e1",
    target="run:h#1",
    mode="active",
    declared_level="stop",
    level="notify",
    action="notify",
    aggregates=[],
    message="h is looping",
    harness="h",
    run="h#1",
    repo="",
    branch="",
    path="",
)


def config(timeout=15 * SECOND, **keys):
    made = Config.model_validate({"notify": keys})
    made.notify.timeout = timeout
    return made


def shell(script, *arguments):
    return ["/bin/sh", "-c", script, "sh", *map(str, arguments)]


def received(tmp_path, fire):
    """What the command got on standard input, and in its environment."""
    command = shell('cat > "$1/in"; env > "$1/env"', tmp_path)
    assert deliver(config(command=command), fire) is None
    variables = dict(re.findall("^HARNESS_NOTIFY_(\\w+)=(.*)$", (tmp_path / "env").read_text(), re.MULTILINE))
    return json.loads((tmp_path / "in").read_text()), variables


def test_the_command_gets_the_form_of_harnesss_hook(tmp_path):
    notice, variables = received(tmp_path, FIRE)
    shared = {
        "event": "rule_fired",
        "harness": "h",
        "host": socket.gethostname(),
        "state": "",
        "message": "h is looping",
        "hint": "harness rules explain r@3f2a9c1e/e1",
        "rule": "r",
        "level": "notify",
        "declared_level": "stop",
        "fire_id": "r@3f2a9c1e/e1",
    }
    assert notice == shared | {"version": 1, "cause": "r fired on run:h#1", "time": "2026-03-02T00:00:00Z"}
    assert variables == {name.upper(): value for name, value in shared.items()}


@pytest.mark.parametrize("action", ["hold", "stop", "target_gone"])
def test_a_hold_is_told_as_one(tmp_path, action):
    notice, _ = received(tmp_path, FIRE.model_copy(update={"action": Action(action)}))
    assert (notice["state"], notice["hint"]) == ("held", "harness rules holds")


def test_agent_text_arrives_as_one_bounded_line(tmp_path):
    text = "a\nb\0\x1b[2J $(true) é"
    notice, variables = received(tmp_path, FIRE.model_copy(update={"message": text, "harness": "x" * 10**6}))
    assert notice["message"] == variables["MESSAGE"] == r"a\nb\x00\x1b[2J $(true) é"
    assert len(variables["HARNESS"]) == 1000


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ([], None),
        (shell("exec <&-"), None),
        (shell("head -c 5000000 /dev/zero; head -c 5000000 /dev/zero >&2"), None),
        (shell("cat >&2; exit 3"), "the notify command exited with 3"),
        (shell("kill -9 $$"), "the notify command was ended by signal 9"),
        (["/no/such/program"], "the notify command could not be started: No such file or directory"),
    ],
)
def test_what_a_command_does_is_told_without_its_output(command, failure, capfd):
    assert deliver(config(command=command), FIRE) == failure
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_hung_command_is_killed_with_its_children_and_the_urls_are_still_told(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with (
        os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held,
        webhook() as server,
    ):
        command = shell('exec > "$1"; trap "" TERM; sleep 600 & echo started; wait', pipe)
        hung = config(SECOND, command=command, urls=[server.url])
        assert deliver(hung, FIRE) == "the notify command was killed after 1s"
        assert held.read(100) == b"started\n"
        # The pipe ends only when every process that has it open is gone.
        assert select.select([held], [], [], 20)[0] and held.read(100) == b""
    assert len(server.posts) == 1


def test_a_url_gets_plain_text_that_mentions_nobody():
    message = "@everyone <@123> <!channel> <#1> :smile: a\\nb"
    with webhook() as server:
        assert deliver(config(urls=[server.url]), FIRE.model_copy(update={"message": message})) is None
    (post,) = server.posts
    assert post["title"] == "harness-policy: r (notify)"
    assert post["message"].replace("\u200b", "").splitlines()[0] == message
    assert not re.search(r"@\w|<[!#@]", post["message"].splitlines()[0])
    assert post["message"].splitlines()[-1] == "harness rules explain r@3f2a9c1e/e1"


@pytest.mark.parametrize(("form", "markup"), [("html", "<b>"), ("markdown", "[a](b)")])
def test_markup_is_escaped_where_the_destination_would_read_it(form, markup):
    with webhook() as server:
        fire = FIRE.model_copy(update={"message": f"see {markup}"})
        assert deliver(config(urls=[f"{server.url}?format={form}"]), fire) is None
    assert "see" in server.posts[0]["message"] and markup not in server.posts[0]["message"]


def test_a_retry_goes_only_where_it_failed_and_nothing_quotes_a_url(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    command, reached = shell('echo >> "$1"', tmp_path / "calls"), set()
    with webhook() as good, webhook(500) as bad:
        first = config(command=command, urls=[good.url, bad.url])
        assert deliver(first, FIRE, reached) == "notify URL 2 answered with status 500"
        bad.status = 200
        assert deliver(config(command=command, urls=[bad.url, good.url]), FIRE, reached) is None
    assert (len(good.posts), len(bad.posts), (tmp_path / "calls").read_text()) == (1, 2, "\n")
    assert SECRET not in caplog.text + repr(first)


def test_a_url_that_never_answers_is_given_up():
    with webhook(None) as server:
        failure = deliver(config(SECOND // 5, urls=[server.url]), FIRE)
    assert failure == "notify URL 1 could not be reached, or refused the message"


def test_a_url_that_apprise_cannot_use_is_named_by_position(capfd):
    bad = config(urls=["json://127.0.0.1/fine", f"nosuch://{SECRET}", f"tgram://{SECRET}"])
    with pytest.raises(RefusedError) as refusal:
        check_urls(bad)
    assert re.findall(r"URL (\d)", str(refusal.value)) == ["2", "3"]
    assert SECRET not in str(refusal.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f'urls = ["ntfy://a", "{SECRET}"]', "URL 2 does not start with a scheme"),
        (f'urls = "ntfy://{SECRET}"', "must be a list"),
        (f"urls = [ntfy://{SECRET}]", ""),
        (f'urls = ["ntfy://{SECRET}]', ""),
        (f"urls = {json.dumps([f'ntfy://{SECRET}'] * 21)}", "at most 20"),
        ('command = ["page-me"]', "absolute path"),
        ('command = "/bin/page-me now"', "must be a list"),
        ('timeout = "5m"', "from 1s to 1m"),
    ],
)
def test_a_bad_section_is_refused_with_its_line(tmp_path, line, said):
    (path := tmp_path / "policy.toml").write_text(f"[notify]\n{line}\n")
    with pytest.raises(RefusedError, match=f"policy.toml:2: .*{said}") as refusal:
        load_config(path)
    assert SECRET not in str(refusal.value)
