import pytest
from pydantic import SecretStr

from harness_policy.errors import RefusedError
from policy_service.workflows.forges.connect import locate, open_forge


@pytest.mark.parametrize(
    ("remote", "kind", "given", "api_url"),
    [
        ("https://forge.example/acme/policy.git", None, None, "https://forge.example/api/v1"),
        (
            "https://forge.example:8443/a/git/acme/policy/",
            None,
            None,
            "https://forge.example:8443/a/git/api/v1",
        ),
        ("git@forge.example:acme/policy.git", "gitea", None, "https://forge.example/api/v1"),
        ("ssh://git@forge.example:2222/acme/policy.git", "gitea", None, "https://forge.example/api/v1"),
        ("http://[::1]:3000/acme/policy", "gitea", None, "http://[::1]:3000/api/v1"),
        ("git@github.com:acme/policy.git", None, None, "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/acme/policy.git", "github", None, "https://api.github.com"),
        ("https://code.example/acme/policy.git", "github", None, "https://code.example/api/v3"),
        ("https://acme.ghe.com/acme/policy.git", "github", None, "https://api.acme.ghe.com"),
        ("/srv/acme/policy.git", "gitea", "https://forge.example/", "https://forge.example/api/v1"),
        ("git@ssh.example:acme/policy", "gitea", "https://web.example/api/v1", "https://web.example/api/v1"),
    ],
)
def test_locate(remote, kind, given, api_url):
    assert locate(remote, kind, given)[1:] == (api_url, "acme", "policy")


@pytest.mark.parametrize(
    ("remote", "said"),
    [
        ("/srv/acme/policy.git", "local path"),
        ("https://forge.example/policy.git", "OWNER/REPOSITORY"),
        ("https://forge.example/../policy.git", "OWNER/REPOSITORY"),
        ("https://me:s3cret@forge.example/acme/policy.git", "password"),
    ],
)
def test_remotes_without_a_forge(remote, said):
    with pytest.raises(RefusedError, match=said) as refusal:
        locate(remote)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("api_url", "token", "said"),
    [
        ("http://forge.invalid/api/v1", "s3cret", "plain http"),
        ("http://127.0.0.1.forge.invalid", "s3cret", "plain http"),
        ("https://me:s3cret@forge.invalid", "s3cret", "no user"),
        ("forge.invalid", "s3cret", "https://HOST"),
        ("https://forge.invalid", "s3cret\nmore", "holds a space"),
    ],
)
def test_refused_before_any_connection(api_url, token, said):
    with pytest.raises(RefusedError, match=said) as refusal:
        open_forge("gitea", api_url, "acme", "policy", SecretStr(token))
    assert "s3cret" not in str(refusal.value)
