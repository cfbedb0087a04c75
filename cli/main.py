"""The entry point of `harness` and `harness-policy`."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        # An agent waits for this before each tool call, and would take Typer's usage error for a refusal.
        if sys.argv[1:2] == ["hook"] and sys.argv[2:3] not in (["harness-notify"], ["--help"], ["-h"]):
            from cli.hook import run_hook

            sys.exit(run_hook(sys.argv[2:]))
        _run()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except RuntimeError as error:
        # DuckDB reports Ctrl-C during a query in this way.
        if str(error) != "Query interrupted":
            raise
        sys.exit(_INTERRUPTED)


def _run() -> None:
    from aggregates.collector import collect_rarely

    collect_rarely()
    from cli.app import app
    from cli.failures import reporting_failures

    with reporting_failures(sys.argv[1:]):
        sys.exit(app(standalone_mode=False) or 0)
