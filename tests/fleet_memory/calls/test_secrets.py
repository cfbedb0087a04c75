"""No secret reaches `programs` or `paths`, wherever it stands, and real programs and paths do."""

import random
import string

import msgspec
import pytest

from fleet_memory.calls.call import ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.settings import SourceSettings
from harness_policy.credentials import is_path

SHOP = Place("/home/ann/shop", "/home/ann/shop", "forge.example/acme/shop", "shop")
CLASSIFIER = Classifier(SourceSettings())
RANDOM = random.Random(8)
BASE62 = string.ascii_letters + string.digits


def drawn(letters, length):
    return "".join(RANDOM.choices(letters, k=length))


TOKENS = [
    token
    for _ in range(5)
    for token in (
        "ghp_" + drawn(BASE62, 36),
        "glpat-" + drawn(BASE62, 20),
        "AKIA" + drawn(string.ascii_uppercase, 16),
        "sk-ant-api03-" + drawn(BASE62 + "-_", 40),
        "xoxb-" + drawn(string.digits, 12) + "-" + drawn(BASE62, 24),
        drawn(BASE62, 32),
        drawn(string.ascii_lowercase + string.digits, 32),
        drawn("0123456789abcdef", 40),
        drawn(BASE62, 13) + "/" + drawn(BASE62 + "+", 26),
    )
] + [
    "wJalrXUtnFEMI/K7MDENG/bPxRfiCYSECsEXAMPLEKEY",
    "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
    "je7MtGbClwBF/2Zp9Utk/h3yCo8nvbEXAMPLEKEY",
]
PASSWORDS = ["Hunter2.abc", "Tr0ub4dor", "hunter22", "p@ssw0rd", "Summer2024"]
PLAIN = ["swordfish", "correct-horse", "open.sesam", "Swordfish", "blue_whale"]

# Here the place alone shows that the word is no program and no path.
VALUES = [
    "pytest --password §", "pytest --db § tests/a.py", "pytest -W §", "npm test -- --login §", "make test §",
    "go test ./... -args -secret §", "npx --token § vercel", "npx --whatever § vercel", "npx -z § mytool",
    "uv run --index-key § pytest", "uvx --what § --ever § mytool", "sudo --prompt § ls", "xargs -R § echo",
    "docker exec --what § app ls", "docker exec --what x § ls", "env -S § ls", "dotenv -v § ls",
    "kubectl --token § get pods", "docker --what § login", "npm --otp § publish", "git --what § push",
    "sed -i .bak 's/§/x/' f", "sed -i bak 's/x/§/g' f", "sed -i '' 's|§|x|' f", "sed -Ei .b -e s/§// f",
    "sed --what 9 s/§/x/ f", "sed -i s/a/b/ s/§/x/ f", "perl -Mre -i -p -e s/§/x/ f", "awk '{print}' pw=§ f",
    "gawk -i inplace '/§/' f", "yq eval '.a = \"§\"' f", "jq --indent 2 '.a=\"§\"' f", "jq --arg a § . f",
    "jq -n '$ARGS' --args §", "less -p § f", "cat --password § f", "tail --what § f",
    "cat https://ann:§@example.com/a.txt", "pytest ann:§@db.example.com", "https://ann:§@example.com/x",
    "TOKEN= § curl", "env A=1 B= § curl", "AUTH=Bearer § curl", "TOKEN=§; $TOKEN", "PASS=§; cat $PASS",
    'git commit -m "rotate `§` now"', 'git commit -m "use `§ --flag` now"', 'echo "key: $(§)"', "echo `§`",
    'git commit -m "use `git §`"', "cat > a.md <<E\n$(date) `§`\nE", "git commit -m 'it's\n§ is it'",
    "bash -c 'npx --token § vercel'", "find . -exec npx --token § vercel ;",
]  # fmt: skip
# Here only its form does.
ANYWHERE = ["§", "A=b § curl", "sudo §", "npx § ls", "python -m §", "git §", "cat §", "echo x > §", "wc < §"]


def shell(command):
    return CLASSIFIER.shell(command, SHOP, "topic")


def leaked(call, secret):
    kept = msgspec.json.encode([call.programs, call.paths]).decode()
    return any(part in kept for part in secret.replace("@", "/").split("/") if len(part) > 4)


@pytest.mark.parametrize("command", VALUES + ANYWHERE)
def test_no_secret_is_kept(command):
    secrets = TOKENS + PASSWORDS + (PLAIN if command in VALUES else [])
    assert [each for each in secrets if leaked(shell(command.replace("§", each)), each)] == []


@pytest.mark.parametrize(
    ("tool", "key", "form"),
    [
        ("Read", "file_path", "§"),
        ("Write", "file_path", "§"),
        ("view_image", "path", "https://ann:§@example.com/a.png"),
        ("apply_patch", "input", "*** Add File: §"),
        ("Skill", "skill", "§"),
    ],
)
def test_nor_by_other_tools(tool, key, form):
    for secret in TOKENS:
        assert not leaked(CLASSIFIER.tool(ToolCall(tool, {key: form.replace("§", secret)}), SHOP, ""), secret)


@pytest.mark.parametrize(
    ("command", "programs", "paths"),
    [
        ("pytest --password Hunter2.abc -v tests/a.py", "pytest", "tests/a.py"),
        ("npx --token abc vercel", "npx,vercel", ""),
        ("npx --token abc mytool", "npx,mytool", ""),
        ("npx --what abc vercel", "npx,vercel", ""),
        ("npx -y mytool go", "npx,mytool", ""),
        ("sudo -EH mytool", "sudo,mytool", ""),
        ("kubectl --token abc get pods", "kubectl,kubectl get", ""),
        ("git --no-pager lg", "git,git lg", ""),
        ("sed -i .bak 's/KEY/x/' f", "sed", "f"),
        ("jq --arg a b . data.json", "jq", "data.json"),
        ("GH_TOKEN= gh auth status", "gh,gh auth", ""),
        ("API_KEY=abc mytool", "mytool", ""),
        ('echo "built by $(mytool --version) on `date`"', "mytool,date,echo", ""),
        ("python3.12 x; 7z x; s3cmd ls; Rscript x", "python3.12,7z,s3cmd,Rscript", ""),
        ("x86_64-linux-gnu-gcc-12 a.c; ./build/MyApp2", "x86_64-linux-gnu-gcc-12,MyApp2", ""),
        ("pydoc3 os; bugpoint-14", "pydoc3,bugpoint-14", ""),
        ("npx --what Hunter2.js vercel", "npx,vercel", ""),
        ("deploy; server2 --port 1; mkfs.ext4 x", "deploy,server2,mkfs.ext4", ""),
    ],
)
def test_what_is_real_stays(command, programs, paths):
    call = shell(command)
    assert (call.programs, call.paths) == (tuple(programs.split(",")), tuple(paths.split()))


@pytest.mark.parametrize(
    "path",
    [
        "Makefile", "LICENSE-2.0", "output2", ".env2", "OAuth2Client.java", "docs/Q3 plan.md",
        "data/year=2024/part-0.csv", "db/3f2a9c1e7b4d5a6f8e9d0c1b2a3f4e5d_add_users.py", "src/s/a/b.py",
        "runs/0b9f6c1e-7a4d-4c2b-9e3f-5d8a1b2c3d4e.json", "src/HTTP2ServerPushV2HandlerTest.kt", "bin/token",
        "db/V20240101120000__AddUsers.sql", "node_modules/@types/node/LICENSE", "文档/说明.md",
        "img/logo@2x.png",
    ],
)  # fmt: skip
def test_real_paths_stay(path):
    assert shell(f"cat '{path}'").paths == shell(f"echo x > '{path}'").paths == (path,)


def test_an_option_hides_no_command_and_no_key_file():
    assert shell("openssl req -key tls.key").flags == ("secret-path",)
    assert "force-push" in shell("sudo --what ever git --and so push -f").flags


@pytest.mark.parametrize(
    "fault",
    ["echo ${a[", "echo ${a", "echo $((1 +", "a=(1 2", "echo $[", "echo $(", "case x", "echo `a", "a[", "((",
     "echo ${a[\necho ${b[", "for", "echo 'a\nb' ${a[", "echo ${(f)a}", "f() {", "ls >"],
)  # fmt: skip
def test_malformed_shell_hides_no_later_line(fault):
    assert shell(f"git commit\n{fault}\ngit push -f\nls").flags == ("commit", "push", "force-push")


def test_nor_does_it_turn_text_into_commands():
    assert shell("echo ${a[ 'x\ngit push -f\n'\ncat <<E\ngit push -f").flags == ()


@pytest.mark.parametrize("quote", "'\"")
def test_brackets_in_quoted_code_hide_no_later_command(quote):
    call = shell(f"python -c {quote}{'f({1});' * 900}{quote}; cat 'app/(shop)/a.ts'; git push -f")
    assert (call.flags, call.paths) == (("push", "force-push"), ("app/(shop)/a.ts",))


def test_a_key_with_slashes_is_no_path_and_names_with_capitals_are():
    """The migration asks this of stored paths, in which a key follows the folder of its command."""
    keys = [f"{drawn(BASE62, 13)}/{drawn(BASE62, 7)}/{drawn(BASE62, 18)}" for _ in range(500)] + TOKENS[-3:]
    assert [key for key in keys if is_path(key) or is_path(f"my_app/src/{key}")] == []
    names = [
        "Sources/API/SDK/iOS/UIKit/NSURLSession/README",
        "src/main/java/com/acme/HTTPClientURLParser",
        "Drivers/STM32F4xx/CMSIS/Device/ST/Include/LICENSE",
        "docs/RFC/HTTP2/TLS13/ALPN/NOTES/CHANGELOG/old",
    ]
    assert list(filter(is_path, names)) == names
