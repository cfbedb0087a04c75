"""Which commands verify: tests, linters, type checkers and builds."""

import re
from collections.abc import Iterable
from itertools import pairwise

from aggregates.schema import CHECK_SORTS
from fleet_memory.calls.shell.parsing.syntax import parse
from fleet_memory.calls.shell.programs.options import EVERYDAY, names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation
from harness_policy.credentials import has_known_extension, looks_like_password

_SORT_OF_PROGRAM = {
    **dict.fromkeys(
        names("pytest py.test unittest nose2 jest vitest mocha ava gotestsum rspec phpunit pest ctest bats"),
        "test",
    ),
    **dict.fromkeys(names("tox nox"), "test"),
    **dict.fromkeys(names("mypy pyright basedpyright tsc tsgo vue-tsc svelte-check phpstan psalm"), "types"),
    **dict.fromkeys(names("py_compile compileall"), "build"),
    **dict.fromkeys(
        names(
            "pylint flake8 pyflakes lint-imports eslint oxlint stylelint staticcheck govulncheck rubocop"
            " shellcheck actionlint hadolint yamllint markdownlint swiftlint ktlint clang-tidy"
        ),
        "lint",
    ),
}
_PROGRAMS = frozenset(_SORT_OF_PROGRAM)
_SUBCOMMANDS = {
    "go": names("test vet build"),
    "cargo": names("test t nextest check clippy build"),
    "golangci-lint": names("run"),
    **dict.fromkeys(names("ruff ty pyrefly"), names("check")),
    "biome": names("check lint ci"),
    "deno": names("test lint check"),
    "pre-commit": names("run"),
    "npm": names("t"),
    **dict.fromkeys(names("playwright hatch"), names("test")),
    **dict.fromkeys(names("dotnet swift zig bazel"), names("test build")),
    **dict.fromkeys(names("dart flutter"), names("test analyze")),
    **dict.fromkeys(names("next vite"), names("build lint")),
    **dict.fromkeys(names("terraform tofu"), names("validate test")),
    "cypress": names("run"),
    "mix": names("test credo dialyzer compile"),
}
_WITH_OPTION = {
    **dict.fromkeys(names("ruff black isort prettier cargo deno rustfmt"), names("--check --check-only")),
    "node": names("--test --check"),
    "cmake": names("--build"),
}
"""Programs that verify only when given one of these options."""

_NODE = names("-w -F -C --filter --workspace --cwd --prefix --dir")
_MAKE = names("-C -f -I -o --directory --file")
_TASK_RUNNERS = {
    **dict.fromkeys(names("npm pnpm yarn bun deno composer mise turbo nx lerna poe pixi"), _NODE),
    **dict.fromkeys(names("make gmake ninja"), _MAKE),
    **dict.fromkeys(names("just task rake rails mage invoke sbt stack cabal"), names("-f -d -t --justfile")),
    **dict.fromkeys(
        names("gradle gradlew mvn mvnw xcodebuild"), names("-x -p -pl -f -scheme --exclude-task")
    ),
}
"""Programs that run named tasks, each with its options that take a value."""
_MANY_TASKS = names("make gmake ninja just task rake sbt gradle gradlew mvn mvnw xcodebuild")
_RUN = names("run r run-script task")
_TASK_WORDS = names(
    "test tests spec e2e lint check checks typecheck tsc vet verify validate build compile clippy"
)
_SORT_OF_WORD = {
    **dict.fromkeys(names("test tests t spec e2e nextest cypress"), "test"),
    **dict.fromkeys(names("lint vet clippy credo fmt format style prettier"), "lint"),
    **dict.fromkeys(names("type types typecheck dialyzer analyze ty pyrefly"), "types"),
    **dict.fromkeys(names("build compile cmake"), "build"),
    **_SORT_OF_PROGRAM,
}
_NOT_TASK_WORDS = names(
    "watch dev serve clean setup install update generate gen deploy publish release push docker image seed ui"
)
_WORD = re.compile(r"[A-Z]?[a-z0-9]+")
_PLAIN_WORD = re.compile(r"[A-Za-z:][\w:.-]{0,39}", re.A)
_PACKAGE_MANAGERS = names("npm pnpm yarn bun")
_INTERPRETERS = re.compile(r"bash|sh|zsh|node|tsx|ruby|php|python[\d.]*")
_SCRIPT = re.compile(
    r"(?:run[-_]?)?(?:tests?|lint|checks?|verify|ci)\.(?:sh|py)|test_\w+\.py|.+[._]test\.\w+"
)
_SOURCE_FILE = re.compile(r"[^=:]+\.[A-Za-z]{1,5}(?=::|$)")
_NOT_BEFORE_CHECKED_FILE = names(
    "-o -c -f -k -m -p -t -run -coverprofile --config --project --output --ignore"
)
_INCIDENTAL_VARIABLE = re.compile(r"\w{0,40}(?:CACHE|TMP|COLOR)\w{0,40}=|PATH=")
_RUNS_NOTHING = names(
    "--help -h --version -version --collect-only --co --list --listTests -list --init --showConfig"
    " --print-config --dry-run --watch --watchAll --fixtures --markers --show-settings"
)

CHECKERS = frozenset({*_PROGRAMS, *_SUBCOMMANDS, *_WITH_OPTION, *_TASK_RUNNERS})
"""The programs that can verify."""


class Checks:
    """The built-in verify commands and the operator's own."""

    def __init__(self, commands: Iterable[str]) -> None:
        own = [step.words for command in commands for step in parse(command)[:1] if step.words]
        self._own = [_plain(words) for words in own]

    def __contains__(self, invocation: Invocation) -> bool:
        if self._own and any(
            _plain(layer[: len(own)]) == own for own in self._own for layer in invocation.layers
        ):
            return True
        return (
            invocation.layers[-1][0] not in EVERYDAY
            and _is_check(invocation)
            and _RUNS_NOTHING.isdisjoint(invocation.layers[-1])
        )


def _plain(words: list[str]) -> list[str]:
    return [words[0].rpartition("/")[2], *words[1:]]


def _is_check(invocation: Invocation) -> bool:
    program, subcommand, arguments = invocation[:3]
    if program in _PROGRAMS or subcommand in _SUBCOMMANDS.get(program, ()):
        return True
    if program in _WITH_OPTION and not _WITH_OPTION[program].isdisjoint(arguments):
        return True
    if program in _TASK_RUNNERS:
        return _runs_check_task(program, subcommand, arguments)
    if arguments and _INTERPRETERS.fullmatch(program):
        script = arguments[0].rpartition("/")[2]
        return arguments[1:2] == ["test"] if script in ("manage.py", "artisan") else _is_script(script)
    command = invocation.layers[-1][0]
    return "/" in command and (_is_script(program) or (program in ("test", "lint") and "bin/" not in command))


def _is_script(name: str) -> bool:
    return len(name) < 100 and bool(_SCRIPT.fullmatch(name))


def _runs_check_task(program: str, subcommand: str, arguments: list[str]) -> bool:
    options, tasks = split_options(arguments, _TASK_RUNNERS[program])
    if program in ("make", "gmake", "just") and "-n" in options:
        return False
    if program in _MANY_TASKS:
        tasks = [task for task in tasks if "=" not in task and not task.isdigit()]
        return any(map(_is_check_task, tasks)) or (not tasks and program in ("make", "gmake", "ninja"))
    tasks = [subcommand, *tasks] if subcommand else tasks
    if tasks[:1] == ["workspace"]:
        tasks = tasks[2:]
    if tasks and tasks[0] in _RUN:
        tasks = tasks[1:]
    elif tasks[:1] == ["ci"]:  # `npm ci` installs.
        return False
    if len(tasks) > 1 and tasks[1] in _SUBCOMMANDS.get(tasks[0], ()):  # pnpm playwright test
        return True
    return bool(tasks) and _is_check_task(tasks[0])


def _is_check_task(task: str) -> bool:
    """By the words of its name: `test`, `test:unit`, `type-check`, `:app:testDebug`; not `test:watch`."""
    if task in _PROGRAMS or task == "ci":
        return True
    if "/" in task or "." in task:
        return False
    words = {word.lower() for word in _WORD.findall(task)}
    return not _TASK_WORDS.isdisjoint(words) and _NOT_TASK_WORDS.isdisjoint(words)


def name_of(check: Invocation) -> str:
    """`pytest`, `go test`, `npm run lint`: the program, and only such words as name a check."""
    program = check.program if check.program in check.programs else "check"
    words = [word for word in (check.subcommand, *check.arguments[:16]) if _PLAIN_WORD.fullmatch(word)]
    if program in _TASK_RUNNERS:
        tasks = [word for word in words if word in _RUN or _is_check_task(word) or word in _SUBCOMMANDS]
        return " ".join([program, *tasks[:3]])
    if _INTERPRETERS.fullmatch(program):
        script = "".join(check.arguments[:1]).rpartition("/")[2]
        return script if _is_script(script) and _PLAIN_WORD.fullmatch(script) else program
    return f"{program} {check.subcommand}" if f"{program} {check.subcommand}" in check.programs else program


def sorts_of(check: Invocation) -> tuple[str, ...]:
    """A task whose name does not tell, such as `make check` or the operator's own, is of every sort."""
    program, name = check.program, name_of(check)
    words = {*name.split(), *(word.lower() for word in _WORD.findall(name))}
    if program not in _TASK_RUNNERS:
        words.add(check.subcommand)
    if program in _PROGRAMS:
        return (_SORT_OF_PROGRAM[program],)
    if "--test" in check.arguments or (_INTERPRETERS.fullmatch(program) and "test" in check.arguments):
        return ("test",)
    if told := {_SORT_OF_WORD[word] for word in words & _SORT_OF_WORD.keys()}:
        return tuple(sort for sort in CHECK_SORTS if sort in told)
    if name in ("cargo check", "node", "make", "gmake", "ninja"):
        return ("build",)
    if program in _SUBCOMMANDS.keys() - _TASK_RUNNERS.keys() or program in _WITH_OPTION:
        return ("types",) if name == "deno check" else ("lint",)
    # In a package's scripts, `check` seldom runs the tests.
    return ("types", "lint") if program in _PACKAGE_MANAGERS and "check" in words else CHECK_SORTS


def work_of(check: Invocation) -> list[str]:
    """The words that say what a verify command checks, without its wrappers and where it keeps its caches."""
    settings = sorted(word for word in check.assignments if not _INCIDENTAL_VARIABLE.match(word))
    words = (
        [check.subcommand, *check.arguments] if check.folders and check.subcommand else check.layers[-1][1:]
    )
    return [*settings, check.program, *words]


def checked_files(check: Invocation) -> list[str]:
    """A check has options of its own making, so only a word's form tells a file from an option's value."""
    arguments = check.arguments
    operands = split_options([word for word in arguments if word != "--"], _NOT_BEFORE_CHECKED_FILE)[1]
    values = {word for option, word in pairwise(arguments) if option[:1] == "-" and "=" not in option}
    return [
        file[0]
        for word in operands
        if (file := _SOURCE_FILE.match(word[:1024]))
        and (has_known_extension(file[0]) or ("/" in word and word not in values))
        and not (
            word in values and "/" not in word and looks_like_password(word) and "test" not in word.lower()
        )
    ]
