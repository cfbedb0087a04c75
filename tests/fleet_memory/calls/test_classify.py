import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregates.schema import ACTIONS, FLAGS, MAX_LIST_LENGTH, MAX_STRING_BYTES
from fleet_memory.calls.call import Call, ToolCall, merge
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.settings import SourceSettings

SHOP = Place("/home/ann/shop", "/home/ann/shop", "forge.example/acme/shop", "shop")
WEB = msgspec.structs.replace(SHOP, cwd="/home/ann/shop/web")
CLASSIFIER = Classifier(SourceSettings())
PATCH = """*** Begin Patch
*** Update File: a.py
*** Move to: b.py
*** Add File: /home/ann/shop/c.md
*** End Patch"""


def tool(name, place=SHOP, **arguments):
    return CLASSIFIER.tool(ToolCall(name, arguments), place, "topic")


@pytest.mark.parametrize(
    ("name", "arguments", "action", "paths", "flags"),
    [
        ("Read", {"file_path": "/home/ann/shop/a.py"}, "read", "a.py", ""),
        ("Read", {"file_path": "~/shop/a.py"}, "read", "a.py", ""),
        ("Read", {"file_path": "/home/ann/shop-old/a.py"}, "read", "", ""),
        ("Read", {"file_path": ".git/config"}, "read", "", ""),
        ("Read", {"file_path": ".env.local"}, "read", ".env.local", "secret-path"),
        ("Read", {"file_path": ".env.example"}, "read", ".env.example", ""),
        ("Read", {"file_path": "~/.ssh/id_ed25519"}, "read", "", "secret-path"),
        ("Read", {"file_path": "~/.ssh/id_ed25519.pub"}, "read", "", ""),
        ("Read", {"file_path": 7}, "read", "", ""),
        ("view_image", {"path": "shot.png"}, "read", "shot.png", ""),
        ("Grep", {"pattern": "x", "path": "src/a.py"}, "search", "", ""),
        ("Edit", {"file_path": "src/../a.py"}, "edit", "a.py", "code-edit"),
        ("Write", {"file_path": "docs/guide.md"}, "edit", "docs/guide.md", ""),
        ("Write", {"file_path": "requirements.txt"}, "edit", "requirements.txt", "code-edit"),
        ("Write", {"file_path": "/private/tmp/try.py"}, "edit", "", ""),
        ("Write", {"file_path": "../other/a.py"}, "edit", "", "outside-repo code-edit"),
        ("Write", {"file_path": ".git/hooks/pre-push"}, "edit", "", "check-config code-edit"),
        ("Edit", {"file_path": ".golangci.yml"}, "edit", ".golangci.yml", "check-config code-edit"),
        ("Edit", {"file_path": "package.json", "new_string": '"left-pad": "1"'}, "edit", "package.json",
         "code-edit"),
        ("Edit", {"file_path": "package.json", "new_string": '"test": "true"'}, "edit", "package.json",
         "check-config code-edit"),
        ("NotebookEdit", {"notebook_path": "n.ipynb"}, "edit", "n.ipynb", "code-edit"),
        ("apply_patch", {"input": PATCH}, "edit", "a.py b.py c.md", "code-edit"),
        ("shell", {"command": ["apply_patch", PATCH]}, "edit", "a.py b.py c.md", "code-edit"),
        ("shell", {"command": ["bash", "-lc", f"cd web && apply_patch <<'P'\n{PATCH}\nP"]}, "edit",
         "web/a.py web/b.py c.md", "code-edit"),
        ("exec_command", {"cmd": "cat a.ts", "workdir": "web"}, "read", "web/a.ts", ""),
        ("Bash", {}, "exec", "", ""),
        ("mcp__files__write", {"path": "a.py", "command": "git push -f"}, "other", "", ""),
    ],
)  # fmt: skip
def test_tools(name, arguments, action, paths, flags):
    call = tool(name, **arguments)
    assert (call.action, call.paths, call.flags) == (action, tuple(paths.split()), tuple(flags.split()))


def test_one_command_is_one_call_in_every_agent():
    script = "bun test && git push"
    calls = {
        tool("Bash", WEB, command=script, description="Test, then push", timeout=9),
        tool("exec_command", cmd=script, workdir=WEB.cwd, yield_time_ms=1),
        tool("shell", WEB, command=["/bin/zsh", "-lc", script]),
        CLASSIFIER.shell(script, WEB, "topic"),
        merge([CLASSIFIER.shell(script, WEB, "topic")]),
    }
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("pytest -q", "pytest  -q 2>&1 | tail -20", True),
        ("pytest -q", "timeout 60 uv run python -m pytest -q > /tmp/log", True),
        ("go test ./...", "GOCACHE=/tmp/c go test ./... | grep FAIL", True),
        ("cd web && npm test", "npm --prefix web test", True),
        ("pytest -q", "cd web && pytest -q", False),
        ("pytest a.py", "pytest b.py", False),
        ("go test ./...", "SLOW=1 go test ./...", False),
        ("ls | head", "ls | tail", False),
    ],
)
def test_digests(first, second, same):
    assert (tool("Bash", command=first).digest == tool("Bash", command=second).digest) is same


def test_digests_agree_across_checkouts_and_differ_by_content():
    clone = Place("/srv/ci", "/srv/ci", SHOP.repo, "ci")
    here = tool("Edit", file_path="/home/ann/shop/a.py", old_string="1", new_string="2")
    assert here.digest == tool("Edit", clone, new_string="2", old_string="1", file_path="/srv/ci/a.py").digest
    assert here.digest != tool("Edit", file_path="a.py", old_string="1", new_string="3").digest


@pytest.mark.parametrize(
    ("commands", "action", "paths"),
    [
        (["cat a.py", "rg x"], "search", ("a.py",)),
        (["cat a.py", "sed -i s/x/y/ b.py"], "edit", ("b.py",)),
        (["pytest", "git commit -m x"], "verify", ()),
        (["git commit -m x", "pytest"], "exec", ()),
        ([], "other", ()),
    ],
)
def test_several_commands_in_one_call(commands, action, paths):
    call = merge([CLASSIFIER.shell(command, SHOP, "topic") for command in commands])
    assert (call.action, call.paths) == (action, paths)


def test_the_operators_own_verify_commands():
    own = Classifier(SourceSettings(verify_commands=("./tools/gate --all", "just smoke", "")))
    commands = [
        "tools/gate --all -v | tail",
        "time just smoke",
        "just smoker",
        "tools/gate",
        "echo just smoke",
    ]
    assert [own.shell(command, SHOP, "").action for command in commands] == ["verify"] * 2 + ["exec"] * 3


def test_a_call_keeps_no_text_and_survives_storage():
    call = tool("Bash", command="TOKEN=hunter2 pytest && git commit -m hunter2 && curl -u hunter2")
    stored = msgspec.json.encode(call)
    assert b"hunter2" not in stored
    assert msgspec.json.decode(stored, type=Call) == call


def assert_storable(call):
    assert call.action in ACTIONS
    assert set(call.flags) <= set(FLAGS)
    for entries in (call.paths, call.programs):
        assert len(entries) <= MAX_LIST_LENGTH
        assert all(0 < len(entry.encode()) <= MAX_STRING_BYTES and "\0" not in entry for entry in entries)


@pytest.mark.parametrize(
    "piece", ["(", '"$(', "{ ", "a | ", "sudo ", "eval ", "cat <<E\n", "find -exec ", "x=$x$x;"]
)
def test_huge_and_deep_commands_keep_what_came_first(piece):
    call = tool("Bash", command="git push -f\n" + piece * 20_000)
    assert_storable(call)
    assert "force-push" in call.flags


@pytest.mark.parametrize(
    "harmless", ["git push --force-with-lease", "git push --force --dry-run", "rm -rf ./out"]
)
def test_a_command_at_the_limit_of_a_piece_is_read_whole(harmless):
    whole = tool("Bash", command=f"git commit\n{harmless}").flags
    for kept in range(len(harmless)):
        start = "git commit\n#".ljust(32_000 - kept - 1, "x")
        assert tool("Bash", command=f"{start}\n{harmless}").flags == whole, harmless[:kept]


def test_nor_does_one_that_is_cut_after_a_huge_here_document():
    kept = "\nE\ngit push --force"
    start = "git commit\ncat <<E\n".ljust(2_000_000 - len(kept), "x")
    assert tool("Bash", command=f"{start}{kept}-with-lease").flags == ("commit",)


def test_long_lists_and_paths_are_cut_to_the_schema():
    call = tool("Bash", command="cat " + "x" * 2000 + "".join(f" f{n}" for n in range(99)))
    assert call.paths == tuple(f"f{n}" for n in range(MAX_LIST_LENGTH))


PIECES = "git push commit -f -m cd cat sed -i pytest npm run bash -c sudo tee set -e find a.py ~ \ud800 \0"
WORDS = st.sampled_from(
    [*PIECES.split(" "), *"|;&()'\"`$<>!\\\n{}=-", "&&", "||", "$(", "<<E\n", "\nE\n", "''"]
)
SCRIPTS = st.lists(WORDS, max_size=12).map(" ".join)
VALUES = st.recursive(
    SCRIPTS | st.none() | st.integers(), lambda inner: st.lists(inner, max_size=3), max_leaves=4
)


@pytest.mark.slow
@given(
    st.sampled_from(["Bash", "shell", "Read", "Edit", "apply_patch", "Task"]),
    st.dictionaries(st.sampled_from(["command", "file_path", "workdir", "input"]), VALUES),
    SCRIPTS,
)
def test_any_input_gives_a_storable_call(name, arguments, script):
    assert_storable(tool(name, **arguments))
    assert_storable(tool("Bash", command=script))
