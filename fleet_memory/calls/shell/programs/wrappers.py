"""Programs that run another program, and tools that have subcommands."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fleet_memory.calls.shell.parsing.syntax import ShellStep
from fleet_memory.calls.shell.programs.options import EVERYDAY, names, split_command, split_options
from harness_policy.credentials import (
    has_known_extension,
    is_known_program,
    is_known_subcommand,
    is_program,
    looks_like_credential,
    looks_like_password,
)


class _Wrapper(NamedTuple):
    valued: frozenset[str] = frozenset()
    """Its options that take a value."""
    operands: int = 0
    """How many operands come before the command."""
    chdir: frozenset[str] = frozenset()
    switches: frozenset[str] = frozenset()
    """Its options that take none."""


_UV = names(
    "--with --with-requirements --with-editable --python -p --project --directory --extra --group"
    " --only-group --package --env-file --from --index --cache-dir"
)
_SWITCHES = names(
    "-q -v -y --quiet --silent --verbose --yes --offline --frozen --locked --isolated --active --dev --script"
    " --module --all-extras --all-groups --all-packages --bun --bare --paginate --recursive --global --debug"
    " --foreground --preserve-status --preserve-env --ignore-environment --null --rm --interactive --tty"
)
"""Options that take no value in any wrapper or tool, unless its own table says so."""
_NPX = _Wrapper(names("-p --package -w --workspace --registry --cache"))
_IN_CONTAINER = _Wrapper(
    names("-e -u -v -w --env --env-file --user --volume --workdir --name"), 1, switches=names("-i -t -T -d")
)
_WRAPPERS = {
    **dict.fromkeys(names("command builtin exec nohup noglob setsid caffeinate unbuffer"), _Wrapper()),
    **dict.fromkeys(("poetry run", "pdm run", "hatch run", "pipenv run", "pipx run", "rye run"), _Wrapper()),
    **dict.fromkeys(("bundle exec", "cross-env", "xvfb-run", "xcrun", "go tool"), _Wrapper()),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "bun x", "pnpm exec", "pnpm dlx"), _NPX),
    **dict.fromkeys(("yarn exec", "yarn dlx"), _NPX),
    **dict.fromkeys(("uv run", "uvx"), _Wrapper(_UV, chdir=names("--directory"), switches=names("-m"))),
    **dict.fromkeys(
        ("sudo", "doas"),
        _Wrapper(names("-u -g -h -p -C -D --user --group"), switches=names("-A -E -H -S -b -i -k -n -s")),
    ),
    **dict.fromkeys(("timeout", "gtimeout"), _Wrapper(names("-k -s --kill-after --signal"), operands=1)),
    **dict.fromkeys(("conda run", "micromamba run"), _Wrapper(names("-n -p --name --prefix"))),
    **dict.fromkeys(("direnv exec", "flock", "rustup run"), _Wrapper(operands=1)),
    "env": _Wrapper(names("-u -C --unset --chdir"), chdir=names("-C --chdir"), switches=names("-i")),
    "time": _Wrapper(names("-f -o --format --output"), switches=names("-p -l")),
    "nice": _Wrapper(names("-n")),
    "stdbuf": _Wrapper(names("-i -o -e")),
    "dotenv": _Wrapper(names("-e -f -v")),
    "xargs": _Wrapper(
        names("-I -J -n -P -L -d -s -a -E --max-args --max-procs --delimiter"), switches=names("-0 -r -t")
    ),
    "coverage run": _Wrapper(
        names("--source --rcfile --include --omit"), switches=names("-m -a -p --branch")
    ),
    **dict.fromkeys(("docker exec", "docker compose exec", "docker compose run"), _IN_CONTAINER),
    **dict.fromkeys(("rtk", "rtk test", "rtk lint", "rtk err", "rtk proxy", "rtk summary"), _Wrapper()),
}
"""By the words that name them."""
_WRAPPER_PROGRAMS = {name.partition(" ")[0] for name in _WRAPPERS}
SHELLS = names("bash sh zsh dash ksh")
_AFTER_DASHES = ("mise exec", "mise x", "op run", "doppler run", "devbox run")

_NODE = names("-C -w -F --prefix --cwd --dir --filter --workspace")
_TOOLS = {
    **dict.fromkeys(names("npm pnpm yarn bun"), _NODE),
    **dict.fromkeys(
        names(
            "deno pip pip3 pipx poetry pdm hatch pipenv rye conda micromamba bundle gem composer dotnet swift"
            " mix zig dart flutter brew apt apt-get systemctl rustup ruff biome golangci-lint playwright"
            " pre-commit coverage direnv op doppler devbox terraform tofu bazel next vite cypress"
            " ty pyrefly"
        ),
        frozenset[str](),
    ),
    **dict.fromkeys(names("gh glab"), names("-R --repo")),
    **dict.fromkeys(names("docker podman"), names("-H -c --host --context")),
    **dict.fromkeys(names("kubectl helm"), names("-n --namespace --context --kube-context --kubeconfig")),
    "git": names("-C -c --git-dir --work-tree --namespace"),
    "go": names("-C"),
    "cargo": names("-C -Z --config --color"),
    "uv": _UV,
    "mise": names("-C -E --cd --env"),
}
"""Tools whose subcommand is recorded, each with its options before the subcommand that take a value."""

_CHDIR = names("-C --cd --prefix --cwd --dir --directory")
_NAME = re.compile(r"\w[\w.+-]{0,63}")
_SUBCOMMAND = re.compile(r"[a-z][a-z-]{0,23}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
_EMPTIED = names("IFS PAGER GIT_PAGER LANG LC_ALL CI DEBUG DISPLAY CDPATH GOFLAGS PYTHONPATH NODE_OPTIONS")
"""Variables that are often emptied on purpose."""
_MAX_WRAPPERS = 8
_ALONE = EVERYDAY | names("find pytest")
"""An optimisation: well-known programs that wrap none, and have no subcommands."""


class Invocation(NamedTuple):
    """The command that is left once its wrappers are taken off."""

    program: str
    """Its base name; empty if a variable or a substitution stands there."""
    subcommand: str
    arguments: list[str]
    """What follows the subcommand, or else the program."""
    layers: list[list[str]]
    """The words from each wrapper on, outermost first. The last is the command itself."""
    programs: list[str]
    assignments: list[str]
    folders: list[str]
    """Changes of directory that options ask for."""


def unwrap(words: list[str], prefix: tuple[str, ...], *, is_sure: bool) -> Invocation:
    """`prefix` holds the `NAME=value` words before the command. Unless it `is_sure`, it may be mere text."""
    if words[0] in _ALONE:
        return Invocation(words[0], "", words[1:], [words], words[:1], list(prefix), [])
    layers: list[list[str]] = []
    programs: list[str] = []
    assignments = list(prefix)
    folders: list[str] = []
    is_sure = is_sure and not _lacks_value(prefix)
    while True:
        layers.append(words)
        program, subcommand, arguments = _program(words[0]), "", words[1:]
        if program and _is_kept(program, words, is_sure):
            programs.append(program)
        if program in _TOOLS:
            subcommand, arguments, is_subcommand = _subcommand(program, arguments, folders)
            if is_known_subcommand(subcommand) or (is_subcommand and is_sure):
                programs.append(f"{program} {subcommand}")
        words, is_command = (
            _wrapped(program, subcommand, arguments, folders) if len(layers) <= _MAX_WRAPPERS else ([], False)
        )
        start = 0
        while start < len(words) and _ASSIGNMENT.match(words[start]):
            start += 1
        if start == len(words):
            return Invocation(program, subcommand, arguments, layers, programs, assignments, folders)
        assignments += words[:start]
        is_sure = is_sure and is_command and not _lacks_value(words[:start])
        words = words[start:]


def _lacks_value(assignments: Sequence[str]) -> bool:
    """Whether the next word may be the rest of the last: `TOKEN= abc`, `AUTH=Bearer abc`."""
    if not assignments:
        return False
    name, _, value = assignments[-1].partition("=")
    return value.lower() in ("bearer", "basic", "token") or (not value and name not in _EMPTIED)


def _is_kept(program: str, words: list[str], is_sure: bool) -> bool:
    if _is_evident(words[0]):
        return not looks_like_credential(program)
    if not is_sure or looks_like_credential(words[0]) or ":" in words[0] or words[1:2] == ["="]:
        return False
    if len(words) == 1 and not program.islower():
        return False
    # Arguments vouch for a name that is built like a password, such as `server2`, unless they are a command.
    return is_program(program) or (program.islower() and len(words) > 1 and not is_known_program(words[1]))


@lru_cache(1024)
def _is_evident(word: str) -> bool:
    """Whether it is a program even where a value could stand."""
    return is_known_program(word) and (
        "/" in word or not (has_known_extension(word) and looks_like_password(word))
    )


@lru_cache(1024)
def _program(word: str) -> str:
    name = word.rpartition("/")[2].partition("@")[0]
    return name if _NAME.fullmatch(name) else ""


def _subcommand(program: str, arguments: list[str], folders: list[str]) -> tuple[str, list[str], bool]:
    """The subcommand, what follows it, and whether it surely is one."""
    is_sure = True
    rest = arguments[1:] if arguments and arguments[0].startswith("+") else arguments  # cargo +nightly
    if rest and rest[0].startswith("-"):
        options, rest, is_sure = split_command(rest, _TOOLS[program], _SWITCHES, is_known_subcommand)
        folders += [value for name, value in options.items() if name in _CHDIR]
    if rest and _SUBCOMMAND.fullmatch(rest[0]):
        return rest[0], rest[1:], is_sure and not looks_like_credential(rest[0])
    return "", rest if program in ("npm", "pnpm", "yarn", "bun", "mise") else arguments, False


def _wrapped(
    program: str, subcommand: str, arguments: list[str], folders: list[str]
) -> tuple[list[str], bool]:
    """The command that it runs, and whether that surely starts there."""
    name = f"{program} {subcommand}" if subcommand else program
    if program in _WRAPPER_PROGRAMS and arguments and f"{name} {arguments[0]}" in _WRAPPERS:
        name, arguments = f"{name} {arguments[0]}", arguments[1:]
    if wrapper := _WRAPPERS.get(name):
        options, rest, is_sure = split_command(
            arguments, wrapper.valued, _SWITCHES | wrapper.switches, _is_evident, wrapper.operands
        )
        if program == "command" and ("-v" in options or "-V" in options):
            return [], False
        folders += [value for option, value in options.items() if option in wrapper.chdir]
        return rest, is_sure
    if name in _AFTER_DASHES and "--" in arguments:
        return arguments[arguments.index("--") + 1 :], True
    if "-m" in arguments and _PYTHON.fullmatch(program):
        options, rest = split_options(arguments, ("-W", "-X", "-c"), leading=True)
        return rest if "-m" in options and "-c" not in options else [], True
    return [], False


def inner_script(invocation: Invocation, step: ShellStep) -> str | None:
    """The script that `bash -c`, `bash <<EOF` or `eval` runs."""
    if invocation.program == "eval":
        return " ".join(invocation.arguments)
    if invocation.program.removesuffix(".exe") in ("pwsh", "powershell", "cmd"):
        words = invocation.arguments
        starts = [n for n, word in enumerate(words, 1) if word.lower() in ("-c", "-command", "/c", "//c")]
        return " ".join(words[starts[0] :]).replace("\\", "/").replace("$env:", "$") if starts else None
    if invocation.program not in SHELLS:
        return None
    options, operands = split_options(invocation.arguments, ("-o",), leading=True)
    if "-n" in options:
        return None
    if operands:
        return operands[0] if "-c" in options else None
    return step.stdin or None
