import pytest

from aggregates.errors import RefusedError
from aggregates.times import DAY, MINUTE
from policy_service.config import load_config


def test_a_whole_file_saved_on_windows(tmp_path, home):
    path = tmp_path / "policy.toml"
    text = """\ufeff[memory.rules]
        enforce = ["a", "b@3f2a9c1e07b4d215"]
        journal_retention = "90d"
        [sources]
        follow = ["~/logs"]
        [graph]
        presence_window = "5m"
        [repos]
        "local/app" = "forge.example/acme/app"
    """
    path.write_bytes(text.replace("\n", "\r\n").encode())

    config = load_config(path)

    assert config.memory.rules.enforce == ("a", "b@3f2a9c1e07b4d215")
    assert config.memory.rules.journal_retention == 90 * DAY
    assert config.sources.follow == (home.parent / "logs",)
    assert config.source_settings.presence_window == 5 * MINUTE
    assert config.source_settings.repo_aliases == {"local/app": "forge.example/acme/app"}


def test_without_a_file_nothing_is_enforced(tmp_path):
    assert load_config(tmp_path / "policy.toml").memory.rules.enforce == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[memory.rules]\n\nenforc = []", ':3: unknown key "memory.rules.enforc"; did you mean "enforce"'),
        ("\n[memory.rule]", ':2: unknown key "memory.rule"; did you mean "rules"'),
        ('[memory.rules]\nenforce = "a"', ':2: "memory.rules.enforce" must be a list'),
        ('[memory.rules]\nenforce = ["a@3f2a"]', "16 or more digits"),
        ('[memory.rules]\njournal_retention = "36d"', "from 37d"),
        ('[sources]\nfollow = ["logs"]', "start it with / or ~/"),
        ('enforce = ["a"]', "it belongs under [memory.rules]"),
        (
            "[graph]\npresence_window =\u00a0'5m'",
            ":2: not valid TOML: invalid value; this is a no-break space",
        ),
        ("[memory.rules\n", ":1: not valid TOML"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, said):
    path = tmp_path / "policy.toml"
    path.write_text(text)
    with pytest.raises(RefusedError) as refusal:
        load_config(path)
    assert said in str(refusal.value)
    assert str(refusal.value).startswith(str(path))
