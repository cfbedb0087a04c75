"""Generated secrets, in many positions, are nowhere in the store: not after an ingest, nor after a hook."""

import json
import random
import string
from datetime import UTC, datetime
from itertools import cycle

import pytest

from fleet_memory.calls.call import ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.settings import SourceSettings
from harness_policy.times import SECOND
from policy_service.api.agents import HookRequest
from policy_service.api.events import IngestRequest
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.policy_service.features.hooks.calls import hook_input
from tests.policy_service.runtime.running import running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

RANDOM = random.Random(14)
BASE62 = string.ascii_letters + string.digits

# The place gives these away, so even a plain word must go.
BY_PLACE = [
    "A=§ run", "export A=§", "env a=§ run", "docker run -e a=§ app", "docker run --env=A=§ app",
    "A=§; run $A", "A=§; bash -c \"run $A\"", "docker build --build-arg A=§ .", "docker exec -e A=§ db ls",
    "heroku config:set A=§", "run --password §", "run --api-key=§", "run -token §",
    "run --client-secret '§ b'", "mysql -u root -p§", "kubectl exec db -- mysql -p§", "ssh h 'mysql -p§'",
    "docker run a sh -c 'A=§ run'", "sshpass -p § ssh h", "redis-cli -a § ping", "redis-cli auth §",
    "redis-cli config set requirepass §", "docker login -u a -p §",
    "npm config set //r.example/:_authToken §", "aws configure set aws_secret_access_key §", "vault login §",
    "git config user.password §", "curl -u a:§ h", "curl -sSu a:§ h", "curl --user=a:§ h", "curl -b s=§ h",
    "curl -H 'Authorization: Bearer §' h", "curl -H 'X-Api-Key:§' h", "curl '-HCookie: a=b; c=§' h",
    "curl --header='Authorization: Basic §' h", "curl -d '{\"a\":1,\"password\":\"§\"}' h",
    "curl -d 'a=1&pass=§' h", "curl -d \"{\\\"token\\\": \\\"a §\\\"}\" h",
    "curl 'https://h/a?x=1&access_token=§'", "curl https://h/?sig=§", "git clone https://a:§@h/r.git",
    "psql postgres://a:§@h/db", "run a:§@tcp", "psql 'host=h password=§ user=a'",
    "psql -c \"ALTER USER a PASSWORD '§'\"", "mysql -e \"CREATE USER a IDENTIFIED BY '§'\"",
    "run 'Server=h;Pwd=§;'", "helm install a --set db.password=§", "java -Ddb.password=§ A",
    "terraform apply -var a=§", "zip -P § a.zip b", "kubectl create secret generic a --from-literal=b=§",
    "gh secret set A --body §", "gh secret set A -b§", "echo § | docker login --password-stdin", "echo § > f",
    "printf § >> f", "(echo §) | tee f", "run <<< §", "cat > f <<E\n§\nE", "cat > f <<E\n$(date) §\nE",
    "A=$(echo §) run", "sed -i s/a/§/ f", "htpasswd -b f a §", "git commit -m §", "git commit -am§",
    "git tag -a v1 -m '§ b'", "git commit -m \"$(cat <<E\n§\nE\n)\"", "gh pr create --title § --body §",
    "gh issue comment 1 -b §", "python -c 'connect(password=\"§\")'", "openssl enc -pass pass:§",
    "ssh-keygen -N §", "az login -u a -p §", "bash -c 'echo §' > f",
]  # fmt: skip
BY_FORM = [
    "run §",
    "run --what=§",
    "§",
    "curl https://h/§/a",
    "git clone https://§@h/r",
    "echo 'a § b'",
    "rm §",
]
INPUTS = [
    {"password": "§"}, {"url": "https://a:§@h/"}, {"url": "https://h/?key=§"}, {"content": "§"},
    {"prompt": "§"}, {"headers": {"Authorization": "Bearer §"}}, {"env": {"A": "§"}},
    {"envs": ["a=§"]}, {"envs": {"a": "§"}}, {"set": ["A=§"]},
    {"sql": "ALTER ROLE a PASSWORD '§'"},
]  # fmt: skip


def drawn(length, letters=BASE62):
    return "".join(RANDOM.choices(letters, k=length))


def token(number):
    """Its start, and the part that is secret."""
    return [
        ("ghp_", drawn(36)), ("glpat-", drawn(20)), ("AKIA", drawn(16, string.ascii_uppercase)),
        ("sk-ant-api03-", drawn(60)), ("xoxb-123456789012-", drawn(24)), ("sk_live_", drawn(24)),
        ("npm_", drawn(36)), ("", drawn(32)), ("", drawn(64, "0123456789abcdef")), ("AIza", drawn(35)),
        ("eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.", drawn(43)),
    ][number % 11]  # fmt: skip


def planted():
    """200 calls, each with a secret of its own."""
    forms = [("Bash", {"command": form}) for form in BY_PLACE] + [("mcp__a__b", form) for form in INPUTS]
    plain = [(form, "", drawn(10, string.ascii_lowercase)) for form in forms]
    anywhere = cycle(("Bash", {"command": form}) for form in BY_FORM)
    tokens = [(next(anywhere), *token(number)) for number in range(200 - len(plain))]
    return [
        (tool, json.loads(json.dumps(given, ensure_ascii=False).replace("§", start + secret)), secret)
        for (tool, given), start, secret in plain + tokens
    ]


PLANTED = planted()


def test_no_call_holds_one():
    classifier, place = Classifier(SourceSettings()), Place("/w/app", "/w/app", "local/app", "app")
    calls = [(classifier.tool(ToolCall(tool, given), place, ""), secret) for tool, given, secret in PLANTED]
    assert [call.commands or call.args for call, secret in calls if secret in repr(call)] == []


def everything_stored(live):
    """The file is compressed, so the tables are read too."""
    tables = [name for (name,) in live.rows("SELECT table_name FROM duckdb_tables() WHERE NOT temporary")]
    return repr([live.rows(f'FROM "{name}"') for name in tables]).encode()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["ingest", pytest.param("hook", marks=pytest.mark.system)])
def test_nor_does_the_store(home, tmp_path, way):
    write_rule(home / "rules", 'invokes("curl")', on="call")
    with running(home) as live:
        sessions = [
            agent(start=datetime.fromtimestamp(live.clock.now // SECOND - 600, UTC))
            for agent in (ClaudeCode, Codex)
        ]
        for number, (tool, given, _) in enumerate(PLANTED):
            if way == "hook":
                call = {"tool_name": tool, "tool_use_id": f"c{number}", "tool_input": given}
                said = json.dumps(hook_input("claude-code", "PreToolUse", **call))
                live.api.agents.answer_hook(HookRequest(agent="claude-code", input=said))
            else:  # Unanswered, the calls stay in the state of their files' cursors.
                sessions[number % 2].call("shell" if tool == "Bash" else tool, given)
        if way == "ingest":
            paths = [str(each.write(tmp_path / "in" / f"{n}.jsonl")) for n, each in enumerate(sessions)]
            live.api.events.ingest(IngestRequest(paths=paths))
        stored = everything_stored(live)
    assert b"redis-cli -a <secret> ping" in stored
    stored += b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert [given for _, given, secret in PLANTED if secret.encode() in stored] == []
