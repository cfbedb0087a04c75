import os

import pytest

from backtest.testing.files import RuleAndTests
from harness_policy.errors import RefusedError
from policy_engine.rules.source import MAX_FOLDER_RULES, RuleText, read_folder, read_rules


def test_a_pipe_that_never_ends_is_refused_at_the_limit(tmp_path):
    os.mkfifo(pipe := tmp_path / "rule.toml")
    with pipe.open("r+b", buffering=0) as writer:
        writer.write(b"#" * 11)
        assert RuleText.read(pipe, 10).fault == "the file is larger than 10 bytes"


def test_a_file_at_the_limit_is_read(tmp_path):
    (file := tmp_path / "rule.toml").write_bytes(b"#" * 10)
    assert RuleText.read(file, 10).text == "#" * 10


def test_a_pipe_among_the_rules_or_their_tests_is_not_waited_for(tmp_path):
    for folder in ("rules", "tests"):
        (tmp_path / folder).mkdir()
        os.mkfifo(tmp_path / folder / "rule.toml")
    (rule,) = read_folder(tmp_path / "rules")
    assert rule.fault == RuleAndTests.of(rule).tests.fault == "it is a pipe; put a plain file in its place"


def test_a_folder_with_too_many_rules_is_refused(tmp_path):
    for number in range(MAX_FOLDER_RULES):
        (tmp_path / f"r{number}.toml").touch()
    assert len(read_rules(tmp_path)) == MAX_FOLDER_RULES
    (tmp_path / "more.toml").touch()
    with pytest.raises(RefusedError, match="holds 1,001 rules; keep it to 1,000"):
        read_rules(tmp_path)
