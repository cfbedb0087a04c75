"""What a rule sees of a call: `commands`, `args`, the changed paths, and where it acts."""

import shlex
import subprocess

import pytest

from aggregates.schema import MAX_LIST_LENGTH, MAX_STRING_BYTES
from fleet_memory.agents.base import HookContext
from fleet_memory.agents.formats import Readers
from fleet_memory.calls.call import ToolCall, merge
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.given import cleaned
from fleet_memory.calls.places import Place
from fleet_memory.settings import SourceSettings
from harness_policy.credentials import looks_like_credential
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.agents.reading import tools

SHOP = Place("/home/ann/shop", "/home/ann/shop", "forge.example/acme/shop", "shop")
CLASSIFIER = Classifier(SourceSettings())
HASH, UUID = "3f2a9c1e7b4d5a6f8e9d0c1b2a3f4e5d6c7b8a90", "0b9f6c1e-7a4d-4c2b-9e3f-5d8a1b2c3d4e"


def shell(command):
    return CLASSIFIER.shell(command, SHOP, "topic")


def tool(name, **arguments):
    return CLASSIFIER.tool(ToolCall(name, arguments), SHOP, "topic")


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("sudo -E env A=1 npx prisma migrate reset | tee log", "prisma migrate reset ¦ tee log"),
        ("bash -lc 'cd a && (uv run pytest -q)'; eval 'rm x'", "cd a ¦ pytest -q ¦ rm x"),
        ("ls $(git rev-parse HEAD)/a | xargs -n1 rm", "git rev-parse HEAD ¦ ls '$(...)/a' ¦ rm"),
        ("find -exec a {} + -exec b {} +", "find -exec a {} + -exec b {} + ¦ a {} ¦ b {}"),
        ("docker exec -e A=b db psql", "docker exec -e A=<text> db ¦ psql"),
        ('TF=terraform; D=prod; $TF apply $D; sh -c "ls $D"', "terraform apply $D ¦ ls $D"),
        ("git commit -am 'fix it' --message=more", "git commit -am <text> --message=<text>"),
        ("git commit -m \"$(cat <<'E'\nfix\nE\n)\"", "cat ¦ git commit -m <text>"),
        ("pnpm prisma migrate; pnpm install", "pnpm prisma migrate ¦ prisma migrate ¦ pnpm install"),
        ("fly secrets set a=b", "fly secrets set a=<text>"),
        ("git -C a branch -m old new", "git -C a branch -m old new"),
        ("gh pr create -t a -b b", "gh pr create -t <text> -b <text>"),
        ("cat > a <<E\nrm x\nE\nwc <<< text", "cat ¦ wc"),
        ("echo a > f; { echo b; } >> g; printf c | tee h", "echo <text> ¦ printf <text> ¦ tee h"),
        ("echo 'DROP TABLE a' | psql", "echo 'DROP TABLE a' ¦ psql"),
        ("sed -i 's/a/b/' f.py", "sed -i <text> f.py"),
        ("ssh h 'A=b mysql -pX; echo y > f'", "ssh h 'mysql -p<secret>; echo <text>'"),
        ("curl -su a:b 'https://h/?token=x&n=1'", "curl -su a:<secret> 'https://h/?token=<secret>&n=1'"),
        ("ls '\x1b[2Ja'", "ls ?[2Ja"),
    ],
)
def test_commands(script, commands):
    assert shell(script).commands == tuple(commands.split(" ¦ "))


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf ~ $HOME/a *.o",
        "psql -c 'drop table if exists old users cascade'",
        f"git revert {HASH} {HASH}...HEAD",
        "rg -n SocketsHttpHandler",
        f"kubectl --context prod delete pod api-7d9f8b6c5d-x2x4z {UUID}",
        "git push origin feature/JIRA-1234-add-oauth2-login",
        "docker run -p 80:80 -u 1000:1000 app",
        "mysql -p shop",
        "aws secretsmanager delete-secret --secret-id prod/db",
        f"docker pull app:1@sha256:{'3f2a9c1e' * 8}",
        "make deploy ENV=prod",
        "npm i a@npm:b@1.2.3 @types/node@20",
        "cat db/3f2a9c1e7b4d5a6f8e9d0c1b2a3f4e5d_add_users.py",
        "curl https://localhost:4873/@acme/ui",
        "aws s3api delete-object --bucket prod --key backups/db.sql",
        "kubectl delete secret api -n prod",
        "gh pr merge -m 12 -d",
        "git add token src",
        "docker login --password-stdin registry.example",
    ],
)
def test_what_rules_need_stays(command):
    assert shell(command).commands == (command,)


@pytest.mark.parametrize(
    "padding",
    [
        "".join(f"echo {n};" for n in range(500)),
        f"echo '{'x ' * 40_000}'; ",
        "true | true\n" * 1500,
        "echo ${a[\n",
        "go test |  | .. |." + " | ..\n a" * 100 + " | grep -E 'a'\n",
        "go test |  | .. |." + " | .." * 100 + " | grep -E 'a'\n",
    ],
    ids=["commands", "one word", "pipes", "malformed", "malformed lines", "malformed pipeline"],
)
def test_padding_hides_no_command_and_is_marked(padding):
    call = shell(f"{padding}git push -f")
    assert "force-push" in call.flags and "git push -f" in call.commands
    assert call.commands[-1] == "<cut>" and len(call.commands) <= MAX_LIST_LENGTH


@pytest.mark.parametrize("padding", ["é" * 5000, " ".join(f"file{n}" for n in range(400))], ids=len)
def test_a_long_command_keeps_its_options(padding):
    (command,) = shell(f"rm {padding} -rf").commands
    assert shlex.split(command)[-2:] == ["-rf", "<cut>"] and len(command.encode()) <= MAX_STRING_BYTES


def test_powershell_and_merged_calls():
    call = tool("PowerShell", command="$env:A = 'b'; Remove-Item -Recurse .\\out; terraform apply")
    assert call.commands == ("Remove-Item -Recurse ./out", "terraform apply")
    both = merge([shell("pytest a.py"), shell("rm b")])
    assert (both.commands, both.paths, both.changed_paths) == (("pytest a.py", "rm b"), ("a.py", "b"), ("b",))


def test_what_is_typed_may_be_a_passphrase():
    session = Codex().call("write_stdin", {"session_id": 1, "chars": "git pull\ncorrect horse battery\n"})
    assert [each.commands for each in tools(session)] == [("git pull", "<cut>")]


@pytest.mark.parametrize("later", ["echo it's done", 'echo "', "git commit -m 'it's\nswordfish\nthat is it'"])
def test_a_stray_quote_hides_no_earlier_line(later):
    commands = shell(f"cd 'a b'\nterraform destroy -auto-approve\n{later}").commands
    assert commands[:2] == ("cd 'a b'", "terraform destroy -auto-approve")
    assert "swordfish" not in repr(commands)


@pytest.mark.parametrize("script", ["§; git push -f", "(§; git push -f)", "(§\n§ && git push -f)"])
@pytest.mark.parametrize("heading", ["echo == done ==", "echo == a", "echo =~ a", "echo 'a ==; b'"])
def test_a_comparison_sign_is_a_word(script, heading):
    assert shell(script.replace("§", heading)).commands == (heading, "git push -f")
    assert shell(heading).commands == shell(f"({heading})").commands == (heading,)


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("mysql -pX shop; rm 'a;b'", "mysql -p<secret> shop; rm 'a;b'"),
        ("git commit -m a && git push -f", "git commit -m <text>; git push -f"),
        ("""curl -d '{"token":"a","b":1}' h""", """curl -d '{"token":<secret>,"b":1}' h"""),
        ("pnpm prisma migrate", "pnpm prisma migrate; prisma migrate"),
    ],
)
def test_cleaning_again_as_a_hub_does_changes_nothing(script, kept):
    commands, args = shell(script).commands, tool("mcp__a__run", command=script).args
    assert cleaned("args", args) == [*args] == [f"command={kept}"]
    assert cleaned("commands", commands) == [*commands]


def test_our_marks_in_a_given_command_keep_no_assignment():
    assert "swordfish" not in repr(cleaned("commands", ["DB=swordfish run '$(...)'"]))


def test_a_sound_script_may_have_many_pipes():
    assert shell("cat $f" + " | sort" * 50 + " | wc").commands == ("cat $f", "sort", "wc")


def test_args():
    given = {
        "project": "prod",
        "dry": False,
        "ids": [1, 2],
        "to": {"zone": "eu", "apiKey": "x"},
        "long": "x" * 300,
    }
    given |= {
        "sql": "DROP\nTABLE a",
        "url": "https://a:b@h/?sig=c",
        "prompt": "p",
        "newString": "n",
        "body": "b",
    }
    assert tool("mcp__db__run", **given).args == (
        *("project=prod", "dry=false", "ids=1", "ids=2", "to.zone=eu", "to.apiKey=<secret>"),
        *("sql=DROP\nTABLE a", "url=https://a:<secret>@h/?sig=<secret>"),
    )
    assert tool("Edit", file_path="a.py", old_string="a", new_string="b").args == ("file_path=a.py",)
    given = {"environment": "production", "env": {"A": "b"}, "command": "mysql -pX", "why": "it is so " * 3}
    assert tool("mcp__ops__run", **given).args == ("environment=production", "command=mysql -p<secret>")
    assert tool("Bash", command="ls", description="d").args == ()


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("cat m/a && rm b", "b"),
        ("cat m/a && python x.py; pytest m/test_a.py", ""),
        ("git checkout main -- m/a; git restore -s HEAD n; git checkout o", "m/a n"),
        ("pytest && rm m/x", "m/x"),
        ("rm -r m; git rm -q n/a; git mv o p", "m n/a o p"),
        ("cp m/a b; cp c d m; mv e n/", "b m/c m/d e n/e"),
        ("rm m/*.sql; sed -i s/a/b/ n/$f; find o -delete", "m/ n/ o/"),
        ("cd m && gen | tee a > b; { gen; } >> c", "m/b m/a m/c"),
        ("sed -i s/a/b/ m/a && pytest", "m/a"),
        ("rm /tmp/a ../b; ls > /dev/null 2>&1; git rm -n c", ""),
    ],
)
def test_changed_paths(script, changed):
    call = shell(script)
    assert call.changed_paths == tuple(changed.split())
    assert set(call.changed_paths) <= set(call.paths)


@pytest.mark.parametrize(
    "name", ["TestPHPClosureBodyResolvesToClass", "newSmartHTTPServerV2", "NewConnWithHTTPClient"]
)
def test_a_name_with_an_acronym_is_no_secret(name):
    assert shell(f"go test -run {name}").commands == (f"go test -run {name}",)


@pytest.mark.parametrize("key", ["gdQNBaqWuzilxSuu", "vFyebuGuebdFNgwNEozzkexzVuvyQANV", "xkcdqwrtzplmnbvd"])
def test_random_letters_still_are(key):
    assert shell(f"go test -run {key}").commands == ("go test -run <secret>",)


def test_a_format_that_only_the_list_knows():
    assert looks_like_credential("xoxb-123456789012-1234567890123-abcdef")


def checkout(folder, branch):
    subprocess.run(["git", "init", "-qb", branch, folder], check=True)
    return str(folder)


@pytest.mark.parametrize("agent", [ClaudeCode, Codex])
def test_where_a_call_acts(agent):
    session = agent(cwd="/w/app", branch="main")
    for command in (
        "cd /w/other && git switch -c main && rm a && git push",
        "git -C /w/other commit",
        "cd sub && git commit",
        "rm a; cd /w/other; npm i",
        "git checkout -b fix && git commit",
        "git push",
    ):
        session.bash(command)
    assert [
        (each.repo.split("/")[-1], each.branch, each.paths, "pushes-default" in each.flags)
        for each in tools(session)
    ] == [
        ("other", "main", ("a",), True),
        ("other", "main", (), False),
        ("app", "main", (), False),
        ("app", "main", ("a",), False),
        ("app", "fix", (), False),
        ("app", "fix", (), False),
    ]


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_hook_reads_the_other_checkouts_branch(agent, tmp_path):
    here, _ = checkout(tmp_path / "app", "topic"), checkout(tmp_path / "lib", "main")
    reader = Readers(SourceSettings()).open(agent, tmp_path / "s1.jsonl", None)
    request = ToolCall("exec_command", {"cmd": "git -C ../lib push"})
    attempt = reader.hooked_attempt("c1", request, HookContext("s1", here, here, "topic"), 1)
    assert (attempt.repo, attempt.branch, attempt.flags) == ("local/lib", "main", ("push", "pushes-default"))
