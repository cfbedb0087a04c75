from pathlib import Path

import pytest

from backtest.testing.files import read_with_tests


def found(argument):
    return {
        pair.rule.stem: ("no rule" if pair.rule.fault else pair.rule.text, pair.tests and pair.tests.text)
        for pair in read_with_tests(Path(argument))
    }


@pytest.mark.parametrize("rules", ["rules", "."])
def test_a_rule_and_its_tests_are_found_from_either_side(tmp_path, monkeypatch, rules):
    for path in (f"{rules}/a", f"{rules}/bare", "tests/a", "tests/stray"):
        file = tmp_path / f"{path}.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"\xef\xbb\xbf" + (b"tests\r\n" if path.startswith("tests") else b"rule"))
    a, bare, stray = {"a": ("rule", "tests\n")}, {"bare": ("rule", None)}, {"stray": ("no rule", "tests\n")}
    monkeypatch.chdir(tmp_path)
    assert found(".") == found(rules) == a | bare | stray
    assert found("tests") == a | stray
    assert found("tests/a.toml") == found(f"{rules}/a.toml") == a
    monkeypatch.chdir(tmp_path / "tests")
    assert (found("."), found("a.toml")) == (a | stray, a)
    monkeypatch.chdir(tmp_path / rules)
    assert (found("."), found("a.toml")) == (a | bare | stray, a)
