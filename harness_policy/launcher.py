"""The entry point of `harness` and `harness-policy`, and of the Python processes that they start.

Our packages have common names, such as `cli`, and agents run in projects that set PYTHONPATH. So the user's
folders leave `sys.path` before anything is imported. The variable stays as it is, for the user's commands.
Import only what Python has loaded at its start.
"""

# ruff: noqa: PTH100, PTH120

import os
import site
import sys

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_RUN_MODULE = (
    "import sys; sys.path[:] = sys.argv.pop(1).split(':'); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def main() -> None:
    sys.path[:] = _own_path()
    # An agent waits for this before each tool call, and would take Typer's usage error for a refusal.
    if sys.argv[1:2] == ["hook"] and sys.argv[2:3] not in (["harness-notify"], ["--help"], ["-h"]):
        sys.exit(_hook(sys.argv[2:]))
    from cli.main import main as run_command

    run_command()


def python_command(module: str, *arguments: str) -> list[str]:
    """As `python -m`, but the child imports from where this process does, whatever its environment says."""
    return [
        sys.executable,
        "-S",
        "-P",
        "-c",
        _RUN_MODULE,
        ":".join(filter(None, sys.path)),
        module,
        *arguments,
    ]


def is_found_by_pythonpath() -> bool:
    """As after `pip install --target`."""
    return _OURS in _pythonpath()


def _pythonpath() -> set[str]:
    given = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    return {os.path.abspath(folder) for folder in given.split(":")} if given else set()


def _own_path() -> list[str]:
    """`sys.path` without the script's folder and those of PYTHONPATH."""
    path, users = sys.path if sys.flags.safe_path else sys.path[1:], _pythonpath()
    # Python lists a folder once, so one of its own that PYTHONPATH repeats must come back.
    standard = os.path.dirname(os.__file__)
    needed = [standard, f"{standard}/lib-dynload", _OURS, *site.getsitepackages()]
    if is_found_by_pythonpath():  # So perhaps are our dependencies.
        needed += [each for each in path if each.endswith("/site-packages")]
    return [each for each in path if each not in users] + [each for each in needed if each in users]


def _hook(arguments: list[str]) -> int:
    """An agent runs the call after any exit code but 2, so not even a broken installation may raise."""
    try:
        from cli.hook import run_hook

        return run_hook(arguments)
    except BaseException as error:
        closed, cause = "--fail-closed" in arguments, type(error).__name__
        doing = "refuses this" if closed else "is letting work through unchecked"
        note = f"harness-policy {doing}: its hook crashed ({cause}). Run `harness doctor`."
        try:  # noqa: SIM105
            os.write(
                *(2, f"{note}\n".encode()) if closed else (1, f'{{"systemMessage": "{note}"}}\n'.encode())
            )
        except OSError:
            pass
        return 2 if closed else 0
