import pytest

from harness_policy.errors import RefusedError
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.workflows.credentials import forge_token


def token_in(path, content):
    if content is not None:
        path.write_bytes(content)
    return forge_token(PolicyRepoConfig(remote="/r", credential_file=path))


@pytest.mark.parametrize("content", [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret\r\n", b"\n s3cret \n\n"])
def test_a_token_as_editors_save_it(tmp_path, content):
    token = token_in(tmp_path / "token", content)
    assert (token.get_secret_value(), "s3cret" in repr(token)) == ("s3cret", False)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot be read"),
        (b"\n", "is empty"),
        (b"s3cret\nmore", "token alone"),
        (b'"s3cret"', "token alone"),
        ("s3cret".encode("utf-16"), "UTF-8"),
        (b"s3cret" * 1000, "larger"),
    ],
    ids=range(6),
)
def test_a_fault_is_named_without_the_content(tmp_path, content, said):
    with pytest.raises(RefusedError, match=said) as refusal:
        token_in(tmp_path / "token", content)
    assert "s3cret" not in str(refusal.value)


def test_no_file_no_token():
    assert forge_token(PolicyRepoConfig(remote="/r")) is None
