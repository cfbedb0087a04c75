import logging
import socket
import threading
import traceback
from contextlib import ExitStack

import pytest
from pydantic import SecretStr

from harness_policy.errors import RefusedError
from harness_policy.times import SECOND
from policy_service.workflows.forges.connect import open_forge
from policy_service.workflows.forges.rest import ForgeError
from tests.github import serving

TOKEN = "s3cret-t0ken"
ME = 200, {"login": "bot"}
NOW = 1_800_000_000


@pytest.fixture
def scripted():
    """A forge whose server gives these answers in turn, and the last one for ever."""
    with ExitStack() as stack:

        def start(*answers, timeout=30):
            requests, slept = [], []

            def answer(request):
                requests.append(request)
                reply = answers[min(len(requests), len(answers)) - 1]
                return reply() if callable(reply) else reply

            url = stack.enter_context(serving(answer))
            options = {"sleep": slept.append, "now": lambda: NOW * SECOND, "timeout": timeout}
            forge = stack.enter_context(open_forge("github", url, "a", "b", SecretStr(TOKEN), **options))
            return forge, requests, slept

        yield start


@pytest.mark.parametrize(
    ("trouble", "wait"),
    [
        ((502, b"Bad gateway"), 1),
        (None, 1),
        ((429, {}, {"retry-after": 7}), 7),
        ((429, {}, {"retry-after": "9" * 400}), 60),
        ((429, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": "9" * 400}), 60),
        ((429, {}, {"retry-after": "Fri, 15 Jan 2027 08:00:09 GMT"}), 9),
        ((403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": NOW + 20}), 21),
        ((403, {"message": "You have exceeded a secondary rate limit."}), 60),
    ],
)
def test_passing_trouble_is_waited_out(scripted, trouble, wait):
    forge, _, slept = scripted(trouble, ME)
    assert (forge.user, slept) == ("bot", [wait])


@pytest.mark.parametrize(
    ("trouble", "tries", "said"),
    [
        ((500, {"message": f"bad header {TOKEN}"}), 4, r"500 to GET user; bad header \[token\]"),
        (None, 4, "no answer"),
        ((429, {}), 4, "limiting requests"),
        ((403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": NOW + 3000}), 1, "in 3,001 seconds"),
        ((401, {"message": "Bad credentials"}), 1, "wrong or has expired"),
        ((200, b"<html>Sign in</html>"), 1, "JSON"),
        ((200, []), 1, "not understood"),
        ((302, b"", {"location": "/user"}), 4, "redirects more than"),
    ],
)
def test_lasting_trouble_is_an_error_without_the_token(scripted, caplog, trouble, tries, said):
    caplog.set_level(logging.DEBUG)
    forge, requests, _ = scripted(trouble)
    with pytest.raises(ForgeError, match=said) as error:
        _ = forge.user
    assert len(requests) == tries
    assert TOKEN not in "".join(traceback.format_exception(error.value)) + caplog.text


def test_a_forge_that_is_down_is_an_error_at_once():
    slept = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with (
            open_forge("gitea", url, "a", "b", SecretStr(TOKEN), sleep=slept.append) as forge,
            pytest.raises(ForgeError, match=": Connection refused; check its address"),
        ):
            _ = forge.user
    assert slept == []


def test_a_silent_server_times_out(scripted):
    released = threading.Event()
    forge, _, _ = scripted(lambda: released.wait() and None, timeout=0.02)
    with pytest.raises(ForgeError, match="timed out"):
        _ = forge.user
    released.set()


def test_nothing_goes_to_another_server(scripted, monkeypatch):
    strays = []
    with serving(strays.append) as other:
        monkeypatch.setenv("HTTP_PROXY", other)
        monkeypatch.setenv("NO_PROXY", "")
        forge, _, _ = scripted((307, b"", {"location": f"{other}/user"}))
        with pytest.raises(ForgeError, match="token is not sent"):
            _ = forge.user
        review = {"id": 1, "state": "APPROVED", "commit_id": "c", "user": {"login": "first"}}
        second = review | {"id": 2, "user": {"login": "second"}}
        forge, requests, _ = scripted((200, [review], {"link": f'<{other}/x>; rel="next"'}), (200, [second]))
        assert forge.reviewers_of(1, "c") == ["first", "second"]
    assert (strays, requests[1].query["page"]) == ([], "2")


def test_a_renamed_repository_is_followed(scripted):
    forge, requests, _ = scripted((307, b"", {"location": "/repositories/9/pulls/1"}), (200, {}))
    forge.edit_body(1, "new")
    followed = requests[1]
    assert (followed.method, followed.path, followed.json) == (
        "PATCH",
        "/repositories/9/pulls/1",
        {"body": "new"},
    )


def test_a_failed_create_is_repeated_only_after_looking(scripted):
    none, made = (200, []), (201, {"id": 1, "body": "<!-- m -->\n\nx", "html_url": "there"})
    forge, requests, _ = scripted(none, (502, b""), none, made)
    assert forge.keep_comment(1, "m", "x") == "there"
    assert [request.method for request in requests] == ["GET", "POST", "GET", "POST"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("all_proxy", "socks://me:hunter2@127.0.0.1:1"),
        ("https_proxy", "http://me:hunter2@127.0.0.1:port"),
        ("SSL_CERT_FILE", "/no/such/file.pem"),
        ("SSL_CERT_FILE", __file__),
    ],
)
def test_a_setting_that_the_http_library_cannot_use_is_named(monkeypatch, variable, value):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(RefusedError, match=variable.upper()) as refusal:
        open_forge("github", "https://forge.invalid", "a", "b", SecretStr(TOKEN))
    assert "hunter2" not in str(refusal.value)
