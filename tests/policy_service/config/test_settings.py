import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import DAY, MINUTE
from policy_service.config.loading import load_config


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
        ('[sources]\ncommand = ["/a"]', "[notify] or [one_shot.NAME]"),
        ('[rules]\nenforce = ["a"]', "write [memory.rules]"),
        ("[memory.rules]\n[sources]\n[memory.rules]", "move these keys under the first such heading"),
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


def policy_repo(tmp_path, keys, name="ops"):
    path = tmp_path / "policy.toml"
    path.write_text(f"[policy_repo.{name}]\n{keys}")
    return load_config(path).policy_repo[name]


@pytest.mark.parametrize(
    ("remote", "scheme", "forge"),
    [
        ("https://forge.example:8443/acme/policy.git", "https", "gitea"),
        ("https://GitHub.com/acme/policy", "https", "github"),
        ("git@github.com:acme/policy.git", "ssh", "github"),
        ("ssh://git@forge.example:2222/acme/policy.git", "ssh", "gitea"),
        ("~/my policy", "file", "gitea"),
        ("file:///srv/policy.git", "file", "gitea"),
    ],
)
def test_the_forms_of_a_remote(tmp_path, remote, scheme, forge):
    repo = policy_repo(tmp_path, f'remote = "{remote}"')
    assert (repo.address.scheme, repo.forge, repo.branch, repo.public) == (scheme, forge, "main", True)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('remote = "https://me:s3cret@forge.example/r"', ':2: "policy_repo.ops.remote": .*credential_file'),
        ('remote = "https://s3cret@forge.example/r"', "credential_file"),
        ('remote = "https://me:s3cret/x@forge.example/r"', "credential_file"),
        ('remote = "https://forge.example/r?token=s3cret"', "credential_file"),
        ('remote = "ssh://me:s3cret@forge.example/r"', "credential_file"),
        ('remote = "me:s3cret@forge.example:r"', "use https://"),
        ('remote = "https://forge.example:s3cret/r"', "faulty host or port"),
        ('remote = "git://forge.example/r"', "use https://"),
        ('remote = "../policy"', "starts with /"),
        ('branch = "main"', '"policy_repo.ops.remote" is missing'),
        ('remote = "/r"\ntoken = "s3cret"', ':3: unknown key "policy_repo.ops.token"'),
        ('remote = "/r"\nbranch = "a..b"', "no branch of that name"),
        ('remote = "/r"\nbranch_prefix = ""', "start of a branch"),
        ('remote = "/r"\nbranch_prefix = "ma"', "another branch_prefix"),
        ('remote = "/r"\napi_url = "http://forge.example/api/v1"', "use https://"),
        ('remote = "/r"\nmax_proposals_per_week = true', "whole number"),
    ],
)
def test_a_faulty_policy_repo_is_named_without_its_secret(tmp_path, keys, said):
    with pytest.raises(RefusedError, match=said) as refusal:
        policy_repo(tmp_path, keys)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["starter", "local", "file", '"../up"', '""', "Ops"])
def test_a_policy_repo_needs_a_name_that_is_free_and_fits_a_folder(tmp_path, name):
    with pytest.raises(RefusedError, match=r"another source|cannot name a repo"):
        policy_repo(tmp_path, 'remote = "/r"', name)
