import sys

import pytest

from tools.benchmarks.__main__ import main
from tools.benchmarks.bench import Bench, BenchmarkError
from tools.benchmarks.targets.start_up import heavy_imports


@pytest.fixture
def bench(tmp_path):
    return Bench(1, tmp_path / "cache", tmp_path)


def test_a_failing_command_is_never_timed(bench):
    with pytest.raises(BenchmarkError, match="exited with 1:\nbroken"):
        bench.time(sys.executable, "-c", "raise SystemExit('bro' + 'ken')")


def test_a_timed_command_gets_a_home_of_its_own(bench, tmp_path):
    timing = bench.time(sys.executable, "-c", "import os; print(os.environ['HARNESS_POLICY_HOME'])")
    assert timing.output.startswith(str(tmp_path))


def test_data_is_generated_once_and_never_kept_half_written(bench):
    def fail(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.generated("data", fail)
    assert bench.generated("data", lambda path: path.write_text("whole")).read_text() == "whole"
    assert bench.generated("data", fail).read_text() == "whole"


def test_a_heavy_import_is_noticed():
    assert "duckdb" in heavy_imports("-c", "import harness_policy.store.sql")


@pytest.mark.slow
def test_a_row_is_printed_with_its_verdict(tmp_path, capsys):
    assert main(["start-up", "--cache", str(tmp_path)]) == 0
    cells = [cell.strip() for cell in capsys.readouterr().out.splitlines()[2].split("|")]
    assert (cells[1], cells[4], cells[6]) == ("harness --help", "loads none", "yes")


@pytest.mark.parametrize(
    ("arguments", "message"), [(["volum"], 'did you mean "volume"'), (["--scale", "0"], "from 0.001 to 10")]
)
def test_wrong_usage_is_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err
