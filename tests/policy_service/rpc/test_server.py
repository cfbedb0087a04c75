import json
import os
import re
import socket
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx2
import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import SECOND
from policy_service.api.events import SendRequest
from policy_service.api.groups import Api
from policy_service.api.live import ClearRequest
from policy_service.api.operation import DeniedError
from policy_service.api.rules import BacktestRequest
from policy_service.config.access import Caller
from policy_service.rpc.connect import connect
from policy_service.rpc.schema.procedures import MAX_REQUEST_BYTES, all_procedures
from policy_service.rpc.server import listen
from policy_service.rpc.server.listen import serving
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.runtime.enforcing import enforce
from tests.policy_service.runtime.running import START, Running, running
from tests.served import eventually
from tests.support import event

TIERS = ("read", "ingest", "control")
RULES, EVENTS = "/harness_policy.v1.RuleService/", "/harness_policy.v1.EventService/"


@dataclass
class Site:
    live: Running
    folder: Path
    url: str

    def api(self, tier):
        return connect(server=self.url, token_file=self.folder / tier)

    def post(self, tier, path, **options):
        headers = {"authorization": f"Bearer {token(tier)}", "content-type": "application/json"}
        connection = httpx2.HTTPTransport(verify=False)  # Plain HTTP: this saves loading certificates.
        with httpx2.Client(transport=connection, headers=headers, timeout=60) as client:
            return client.post(self.url + path, **options)

    def lines(self, *events):
        now = (self.live.clock.now - START) / SECOND
        return "".join(json.dumps(event(now, **each)) + "\n" for each in events)

    @property
    def rows(self):
        return self.live.rows("SELECT count(*) FROM journal")


def token(tier):
    return f"{tier}-0123456789abcdef"


@contextmanager
def listening(folder, scheme="http", more=""):
    config = f"[server]\nlisten = '127.0.0.1:0'\n{more}\n"
    for tier in TIERS:
        (folder / tier).write_text(f"\ufeff{token(tier)}\r\n")
        names = "harnesses = ['far']" if tier == "ingest" else ""
        config += f"[server.tokens.{tier}]\nfile = '{folder / tier}'\ntier = '{tier}'\n{names}\n"
    enforce(folder, more=config)
    with running(folder) as live, serving(live.service) as (host, port):
        yield Site(live, folder, f"{scheme}://{host}:{port}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The harness `h` is held."""
    with listening(tmp_path_factory.mktemp("site")) as site:
        site.live.send(tool="worse")
        yield site


def held(api):
    return {hold.held for hold in api.live.holds().holds}


def test_only_a_control_token_clears_a_hold(site):
    site.api("control").events.send(
        SendRequest(lines=site.lines({"harness": "k", "run": "k#1", "tool": "worse"}))
    )
    for tier in ("read", "ingest"):
        with pytest.raises(DeniedError, match="use a token of the tier control"):
            site.api(tier).live.clear(ClearRequest(name="k"))
    assert held(site.api("read")) == {"h", "k"}
    site.api("control").live.clear(ClearRequest(name="k"))
    assert held(site.api("read")) == {"h"}


@pytest.mark.parametrize("pid", [0, 2**22 + 1], ids=["in another namespace", "gone"])
def test_a_process_that_cannot_be_seen_clears_no_hold(site, pid):
    api = Api(replace(Workspace.of(site.live.service), caller=Caller(pid=pid)))
    with pytest.raises(DeniedError, match="cannot see the calling process"):
        api.live.clear(ClearRequest(name="h"))
    assert "h" in held(api)


def test_a_read_token_sends_no_events(site):
    before = site.rows
    assert site.post("read", EVENTS + "Send", json={"lines": site.lines({})}).status_code == 403
    assert site.rows == before


@pytest.mark.parametrize(
    "other",
    [
        {"harness": "h", "run": "h#1"},
        {"harness": "far", "run": "h#1"},
        {"harness": "far", "run": "far#1", "session": "a-session-of-this-machine"},
        {"event_type": "edge_added", "harness": "far", "run": "far#1"},
    ],
)
def test_an_ingest_token_sends_only_run_events_of_its_names(site, other):
    own, before = {"harness": "far", "run": "far#1", "tool": str(other)}, site.rows
    send = site.api("ingest").events.send
    with pytest.raises(DeniedError, match="line 2: "):
        send(SendRequest(lines=site.lines(own, other)))
    assert site.rows == before
    assert send(SendRequest(lines=site.lines(own))).admitted == 1


def test_each_tier_is_refused_all_that_is_not_its_own(site):
    reach = {"read": {"read"}, "ingest": {"ingest"}, "control": {"read", "ingest", "control"}}
    for tier in TIERS:
        for procedure in all_procedures():
            if procedure.operation.access not in {"gate", *reach[tier]}:
                assert site.post(tier, procedure.path, json={}).status_code == 403, (tier, procedure.path)


@pytest.mark.parametrize("path", [RULES + "ListHolds", "/metrics", "/nothing"])
def test_a_wrong_token_learns_nothing(site, path):
    answer = site.post("wrong", path, json={})
    assert (answer.status_code, answer.json()["code"]) == (401, "unauthenticated")


def test_an_oversized_request_is_refused_however_it_is_sent(site):
    lines, before = site.lines({"tool": "oversized"}) + " " * MAX_REQUEST_BYTES, site.rows
    body = json.dumps({"lines": lines}).encode()
    for content in (body, iter([body])):  # With its length, and in chunks.
        assert site.post("control", EVENTS + "Send", content=content).status_code == 429
    with pytest.raises(RefusedError, match="larger than 4 MiB"):
        site.api("control").events.send(SendRequest(lines=lines))
    assert site.rows == before


@pytest.mark.parametrize("body", ["{", '{"rul": "r"}', '{"limit": 0}', '{"mode": "loud"}'])
def test_a_bad_request_is_the_callers_fault(site, body):
    answer = site.post("read", RULES + "ListFires", content=body)
    assert (answer.status_code, answer.json()["code"]) == (400, "invalid_argument")


def test_two_backtests_run_at_once_and_other_calls_pass_them(site, monkeypatch):
    begun, go = [], threading.Event()

    def waiting(*_):
        begun.append(go.is_set())
        go.wait(60)
        raise RefusedError("done")

    monkeypatch.setattr("policy_service.api.rules.chosen_rules", waiting)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(site.api("read").rules.backtest, BacktestRequest()) for _ in range(3)]
        try:
            eventually(lambda: [each.name for each in threading.enumerate()].count("Backtest") == 3)
            eventually(lambda: len(begun) >= 2)
            assert "h" in held(site.api("read"))
        finally:
            go.set()
    assert [str(call.exception()) for call in calls] == ["done"] * 3
    assert begun == [False, False, True]


def test_a_fault_tells_the_caller_nothing_of_its_cause(site, monkeypatch):
    monkeypatch.setattr("policy_service.api.rules.chosen_rules", lambda *_: {}["secret"])
    answer = site.post("read", RULES + "Backtest", json={})
    assert answer.status_code == 500
    assert "secret" not in answer.text


def test_the_socket_is_its_owners_alone(site):
    assert stat.S_IMODE(site.live.service.home.socket.stat().st_mode) == 0o600


def test_an_agents_descendant_may_read_but_not_clear(site):
    def as_agent(method, body):
        curl = ["curl", "-sS", "--unix-socket", site.live.service.home.socket, "-d", body]
        curl += ["-H", "content-type: application/json", f"http://localhost{RULES}{method}"]
        agent = ["env", "HARNESS_RUN=h#1", "sh", "-c", 'env -u HARNESS_RUN "$@"; :', "sh"]
        return json.loads(subprocess.check_output([*agent, *curl]))

    assert "a process of an agent (h#1)" in as_agent("ClearHolds", '{"name": "h"}')["message"]
    assert [hold["held"] for hold in as_agent("ListHolds", "{}")["holds"]] == ["h"]


def test_metrics_count_from_the_services_start(site):
    text = site.post("read", "/metrics").text
    assert re.search(r'^harness_policy_fires_total\{.*rule="other"\} [1-9]', text, re.MULTILINE)
    assert site.post("ingest", "/metrics").status_code == 403


def test_the_documented_curl_calls_work(site):
    page = (Path(__file__).parents[3] / "docs/reference/api.md").read_text()
    calls = [block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if block.startswith("curl")]
    places = {"SOCKET": str(site.live.service.home.socket), "SERVER": site.url, "TOKEN": token("ingest")}
    fires, sent, metrics = (
        subprocess.check_output(["sh", "-c", call], env={"PATH": os.environ["PATH"]} | places, text=True)
        for call in calls
    )
    assert json.loads(fires)["fires"][-1]["rule"] == "other"
    assert json.loads(sent)["admitted"] == "1"
    assert "harness_policy_journal_rows" in metrics


@pytest.mark.parametrize("line", ["events", "rules backtest --since all", "rules list", "rules holds"])
def test_a_command_asks_the_server_it_is_given(site, command, monkeypatch, line):
    by_file = command(*line.split(), "--json", "--server", site.url, "--token-file", site.folder / "read")
    monkeypatch.setenv("HARNESS_POLICY_TOKEN", token("read"))
    assert command(*line.split(), "--json", "--server", site.url + "/") == by_file
    assert by_file[0] == 0
    assert by_file != command(*line.split(), "--json")


def test_another_machine_sends_its_events_and_asks_the_gate(site, command, tmp_path, monkeypatch):
    monkeypatch.setattr("policy_service.workflows.send.MAX_SENT_LINES", 2)
    far = ("--server", site.url, "--token-file", site.folder / "ingest")
    calls = [{"harness": "far", "run": "far#9", "tool": tool, "id": tool} for tool in ("a", "b", "worse")]
    events = tmp_path / "e.jsonl"
    events.write_bytes(f"\ufeff{site.lines(*calls)}".replace("\n", "\r\n").encode() + b'{"type": 1}\n\xff\n')
    assert command("gate", "far", *far)[0] == 0

    code, said, errors = command("ingest", events, *far)

    assert (code, said.splitlines()[0]) == (1, "Admitted 3 events (2 rejected).")
    assert re.findall(r"e\.jsonl:(\d+): ", errors) == ["4", "5"]
    assert json.loads(command("ingest", events, "--json", *far)[1])["duplicates"] == 3
    assert command("gate", "far", *far)[0] == 75
    assert command("gate", "h", *far) == (1, "", "error: this token may ask only about far\n")
    assert command("gate", "h", "--server", site.url, "--token-file", site.folder / "read")[0] == 75
    site.api("control").live.clear(ClearRequest(name="far"))


def test_no_transcript_is_sent_to_a_server(site, command, tmp_path):
    ClaudeCode("s").bash("ls").write(tmp_path / "s.jsonl")
    far, before = ("--server", site.url, "--token-file", site.folder / "control"), site.rows
    code, _, errors = command("ingest", tmp_path / "s.jsonl", *far)
    assert (code, site.rows) == (1, before)
    assert "native events only" in errors
    assert command("ingest", *far)[0] == 2


def test_a_report_suggests_commands_for_the_same_server(site, command):
    options = f"--server {site.url} --token-file {site.folder / 'read'}"
    assert options in command("rules", "backtest", "--since", "all", *options.split())[1]


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ("--server {url}", 2, "set HARNESS_POLICY_TOKEN"),
        ("--token-file {folder}/read", 2, "give its URL with --server"),
        ("--server {url} --journal j.parquet", 2, "give one"),
        ("--server 127.0.0.1 --token-file {folder}/read", 2, "takes a URL"),
        ("--server http://me:secret@127.0.0.1:0", 2, "takes a URL"),
        ("--server {url} --token-file {folder}/policy.toml", 1, "holds no token"),
        ("--server {url} --token-file {folder}/ingest", 1, "tier read or control"),
    ],
)
def test_mistakes_with_server_name_their_remedy(site, command, options, code, said):
    ended, _, errors = command("events", *options.format(url=site.url, folder=site.folder).split())
    assert ended == code
    assert said in errors
    assert "secret" not in errors


@pytest.mark.slow
def test_tls_needs_a_trusted_certificate_and_a_reload_withdraws_a_token(home, monkeypatch):
    cert, key = home / "cert.pem", home / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    words = [*request.split(), *extensions.split(), "-out", cert, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    with listening(home, "https", f"tls_cert = '{cert}'\ntls_key = '{key}'") as site:
        with pytest.raises(RefusedError, match="SSL_CERT_FILE"):
            held(site.api("read"))
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        reader = site.api("read")
        assert held(reader) == set()
        (home / "read").write_text(token("another"))
        site.api("control").admin.reload()
        with pytest.raises(RefusedError, match="the token is missing or wrong"):
            held(reader)
        assert held(site.api("read")) == set()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("listen = '0.0.0.0:7411'", "in the clear"),
        ("listen = '7411'", "a host and a port"),
        ("tls_cert = '/cert.pem'", "both tls_cert and tls_key"),
        ("tokens.a = {file = '/a', tier = 'ingest'}", "lists the harnesses"),
    ],
)
def test_unsafe_server_settings_do_not_load(home, keys, said):
    (home / "policy.toml").write_text(f"[server]\n{keys}\n")
    with pytest.raises(RefusedError, match=said):
        connect().admin.reload()


@pytest.mark.slow
@pytest.mark.parametrize("sent", [b"", b"GET /metrics HTTP/1.1\r\nHost:"], ids=["nothing", "half"])
def test_a_connection_that_makes_no_request_is_closed(site, monkeypatch, sent):
    monkeypatch.setattr(listen, "MAX_IDLE_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", httpx2.URL(site.url).port), timeout=30) as silent:
        silent.sendall(sent)
        assert silent.recv(1) == b""
