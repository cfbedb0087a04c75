"""Running a command, once the launcher has settled where modules come from."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except RuntimeError as error:
        # DuckDB reports Ctrl-C during a query in this way.
        if str(error) != "Query interrupted":
            raise
        sys.exit(_INTERRUPTED)


def _run() -> None:
    from harness_policy.collector import collect_rarely

    collect_rarely()
    from cli.app import app
    from cli.failures import reporting_failures

    with reporting_failures(sys.argv[1:]):
        sys.exit(app(standalone_mode=False) or 0)
