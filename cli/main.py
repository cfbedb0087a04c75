"""The entry point of `harness` and `harness-policy`."""

import sys

from aggregates.errors import RefusedError, UsageError
from cli.output import complain


def main() -> None:
    from cli.app import app

    try:
        app()
    except RefusedError as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
