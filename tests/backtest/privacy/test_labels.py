import pytest

from backtest.privacy.labels import KEY_FILE, KEY_VARIABLE, Labeller, existing_labeller, load_labeller
from harness_policy.errors import RefusedError


def test_a_label_depends_on_the_key_and_never_drifts():
    assert Labeller(b"one").label("run", "h#1") == "run-505c1eb9" != Labeller(b"two").label("run", "h#1")
    assert Labeller(b"one").label("run", "") == ""
    assert "one" not in repr(Labeller(b"one"))


def test_the_key_is_made_once_and_is_private(tmp_path):
    state = tmp_path / "state"
    assert existing_labeller(state) is None
    assert load_labeller(state) == load_labeller(state) != load_labeller(tmp_path / "other")
    assert [(path.name, path.stat().st_mode & 0o777) for path in state.iterdir()] == [(KEY_FILE, 0o600)]


def test_the_variable_carries_the_key_to_another_machine(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "")
    here, there = load_labeller(tmp_path / "here"), load_labeller(tmp_path / "there")
    monkeypatch.setenv(KEY_VARIABLE, (tmp_path / "here" / KEY_FILE).read_text())
    assert load_labeller(tmp_path / "there") == here != there


def test_a_key_file_as_an_editor_saves_it(tmp_path):
    (tmp_path / KEY_FILE).write_bytes(b"\xef\xbb\xbf0123456789abcdef\r\n")
    assert load_labeller(tmp_path) == Labeller(b"0123456789abcdef")


@pytest.mark.parametrize("key", [b"", b"short", b"\xff" * 20])
def test_a_bad_key_is_refused_and_kept(tmp_path, key):
    (tmp_path / KEY_FILE).write_bytes(key)
    with pytest.raises(RefusedError, match=KEY_FILE):
        load_labeller(tmp_path)
    assert (tmp_path / KEY_FILE).read_bytes() == key
