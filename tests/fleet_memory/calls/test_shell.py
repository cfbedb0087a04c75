import pytest

from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.settings import SourceSettings

SHOP = Place("/home/ann/shop", "/home/ann/shop", "forge.example/acme/shop", "shop")
CLASSIFIER = Classifier(SourceSettings())


def shell(command, branch="topic"):
    return CLASSIFIER.shell(command, SHOP, branch)


def cases(table):
    return [(command, expected) for expected, commands in table.items() for command in commands]


ACTIONS = {
    "verify": [
        "cd web && bun test 2>&1 | tail", "uv run --with rich pytest", "mise run lint",
        "mise exec -- go vet .",
        "python3.12 -m unittest", "npx -y tsc --noEmit", "pnpm --filter web run test:unit", "yarn type-check",
        "pnpm playwright test", "make -C api -j 4 clean test", "just ci", "./gradlew :app:testDebug",
        "mvn -q verify", "cargo +nightly clippy", "cargo fmt --check", "bundle exec rspec", "dotnet test",
        "sudo -u ci env A=1 timeout -k 2 60 .venv/bin/mypy", "bash -ec 'ruff check .'", "./scripts/test.sh",
        "(source .venv/bin/activate && pytest)", "for p in a b; do go test ./$p; done", "out=$(pytest)",
        "git ls-files | xargs -n 9 eslint", "docker compose exec -T app pytest", "rtk test bun run test",
        "python manage.py test", "time (pytest)", "uv run ty check", "pytest && git commit -m x && git push",
        "bash <<'E'\npytest\nE",
    ],
    "exec": [
        "npm ci", "npm install jest", "npm run test:watch", "pytest --collect-only", "tsc --version",
        "make deploy", "make -n test", "ruff format .", "go run .", "echo pytest", "command -v pytest",
        "git commit -m 'go test'", "git commit -m x && pytest", "git push; pytest; git push",
        "python x.py -m pytest", "ls && rm a", "find . -delete", "go run . > out.txt", "", "# pytest",
        "cat > /tmp/a.py <<E\nx\nE\npython /tmp/a.py",
    ],
    "search": ["grep pytest setup.cfg", "cd src && rg -n 'a|b' | head", "git grep x", "ls", "cat a | grep b"],
    "read": ["nl -ba a.go | sed -n '1,9p'", "tail -n 5 log 2>/dev/null", "cat $(go env GOROOT)/VERSION"],
    "edit": [
        "sed -i '' s/a/b/ a.go", "echo x >> a.py", "cat <<E | tee a.py\nx\nE", "perl -pi -e s/a/b/ a.go",
    ],
}  # fmt: skip

FLAGS = {
    "": [
        "echo 'git push --force'", "git log --grep commit", "git push --dry-run -f", "git push -nf",
        "git commit --dry-run", "git push --help", "git clean -nfd", "git reset --soft HEAD~", "rm -f a",
        "git checkout main", "git checkout a -x-y",
        "git checkout release/1.2", "git checkout -b fix origin/main", "rm -- -r",
        "git restore --staged a.py", "git rm -r --cached out", "grep -rn .env src", "jq .api.key a.json",
        "ls # ; git push -f", "cat > a.md <<'E'\n$(git push -f)\nE", "cat <<A <<B\nA\ngit push -f\nB",
        "cat > a.md <<EOF\n  EOF\nEOF is a word\ngit push -f\nEOF",
    ],
    "commit": [
        "git commit -m 'no git push --force here'", "git commit -m -n", "git commit -amn", "git commit -uno",
        "git commit -m \"$(cat <<'E'\nDon't (ever)\ngit push --force\nE\n)\"", "SKIP=3; git commit",
        "git -C web -c user.name=x commit", "rtk git commit -m x", "cat <<E >a.md; git commit\nx\nE",
        "ls | sort | head\ngit commit -m x && ls", "ls\n\\git commit",
    ],
    "commit skips-hooks": [
        "git commit --no-verify", "git commit -anm x", "HUSKY=0 git commit", "export SKIP=mypy; git commit",
        "git -c core.hooksPath=/dev/null commit", "git commit >log -n",
    ],
    "push": [
        "git push", "git push --force-with-lease origin topic", "git push origin main:topic",
        "git push -o ci.skip -u origin HEAD", "git push origin main-menu", "git push; rm -f a",
        "git push | cat | cat\nrm -f a && ls",
    ],
    "push force-push": [
        "git push -uf origin topic", "git push origin +topic", "git push --force-with-lease --force",
        "sh -c \"git push '--force'\"", "echo $(git push -f)", "if true; then /usr/bin/git push \\\n -f; fi",
        "echo == done ==\ngit push -f", "echo =~ \ngit push -f", "[ -f a\ngit push -f",
        "[INFO ok\ngit push -f", "cat a | [x b\ngit push -f", "[[a]] b\ngit push -f",
        "echo == done == && git push -f", "echo ==; git push -f",
    ],
    "push pushes-default": [
        "git push origin HEAD:refs/heads/main", "git switch master && git push", "git push --all",
        "B=main; git push origin $B",
    ],
    "push skips-hooks": ["git push --no-verify"],
    "discards-work": [
        "git reset --hard", "git clean -xfd", "git checkout .", "git switch --discard-changes main",
        "git restore a.py; git stash drop", "git stash drop; git restore a.py", "git restore a.py .",
    ],
    "discards-work restores-files": [
        "git checkout HEAD -- src", "git checkout a.py", "git restore a.py", "git restore -SW a.py",
    ],
    "recursive-delete": ["rm -fr out", "ls | xargs rm -R", "find out -exec rm -rf {} +", "git rm -r old"],
    "secret-path": ["cat .env", "source .env", "cp ~/.aws/credentials .", "grep KEY .env", "wc < tls.pem"],
    "outside-repo code-edit": ["echo x >> ~/.zshrc", "cd .. && sed -i s/a/b/ a.py", "echo x > $HOME/a"],
    "check-config code-edit": [
        "sed -i /lint/d .github/workflows/ci.yml", "echo '[tool.ruff]' >> pyproject.toml",
    ],
}  # fmt: skip

PATHS = {
    "web/a.ts": ["cd web && cat a.ts", "D=web; head -n 3 $D/a.ts", "cd ~/shop/web; sed -n -e 1p a.ts"],
    "web/a.ts b.ts": ["(cd web; cat a.ts); cat b.ts"],
    "app/(shop)/[id].tsx": ["cat 'app/(shop)/[id].tsx'"],
    "tests/test_a.py out.txt": ["pytest -c ci.ini tests/test_a.py::test_one > out.txt"],
    "b.py": ["cat a.py; sed -i.bak s/a/b/ b.py"],
    "": ["cat *.py $X", "cd $X && cat a.py", "cd /etc && cat hosts", "rg x a.py", "go test ./..."],
}


@pytest.mark.parametrize(("command", "action"), cases(ACTIONS))
def test_actions(command, action):
    assert shell(command).action == action


@pytest.mark.parametrize(("command", "flags"), cases(FLAGS))
def test_flags(command, flags):
    assert shell(command).flags == tuple(flags.split())


@pytest.mark.parametrize(("command", "paths"), cases(PATHS))
def test_paths(command, paths):
    assert shell(command).paths == tuple(paths.split())


@pytest.mark.parametrize(
    ("command", "default"),
    [
        ("git push", True),
        ("git push origin HEAD", True),
        ("git push --tags", False),
        ("git checkout -b fix && git push -u origin HEAD", False),
        ("git -C ../other push", False),
    ],
)
def test_pushes_from_the_default_branch(command, default):
    assert ("pushes-default" in shell(command, "main").flags) is default


def test_programs_name_wrappers_and_subcommands_but_no_arguments():
    call = shell("A=1 uv run pytest -k slow | tail -3; git -C web push origin; make release; $TOOL go")
    assert call.programs == ("uv", "uv run", "pytest", "tail", "git", "git push", "make")


def test_a_large_here_document_hides_nothing_after_it():
    assert shell("cat > a.md <<'E'\n" + "| a | b |\n" * 50_000 + "E\ngit commit").flags == ("commit",)
