"""Write a synthetic usual month as native events: `python -m tools.benchmarks.month FILE [--events N]`."""

from argparse import ArgumentParser
from pathlib import Path

from cli.demo.synthetic.fleet import END, write_fleet
from harness_policy.errors import UsageError
from harness_policy.times import clock

USUAL_EVENTS = 1_500_000


def write_month(path: Path, events: int, end: int = END) -> None:
    write_fleet(path, events=events, harnesses=40, days=30, end=end, seed=1)


def main() -> None:
    parser = ArgumentParser(
        prog="python -m tools.benchmarks.month", description="Write 30 days of 40 synthetic harnesses."
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--events", type=int, default=USUAL_EVENTS, help="default: %(default)s")
    parser.add_argument("--recent", action="store_true", help="end now, not on a fixed day")
    arguments = parser.parse_args()
    try:
        write_month(arguments.file, arguments.events, clock() if arguments.recent else END)
    except (UsageError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
