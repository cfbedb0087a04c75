import pytest

from harness_policy.errors import RefusedError
from policy_service.config.loading import load_config
from policy_service.config.settings import Config

TOKEN = "0123456789abcdef" * 2


@pytest.mark.parametrize("key", ["credential_file", "ssh_key", "remote", "api_url"])
@pytest.mark.parametrize(
    "value", ["s3cret", "~s3cret", f"ghp_s3cret{TOKEN}", f"~/s3cret{TOKEN}", "/a\\ns3cret"]
)
def test_a_secret_pasted_in_place_of_a_path_is_not_echoed(home, key, value):
    keys = {"remote": "/srv/policy.git", key: value}
    file = home / "policy.toml"
    file.write_text("[policy_repo.ops]\n" + "".join(f'{name} = "{text}"\n' for name, text in keys.items()))
    with pytest.raises(RefusedError, match=rf"ops\.{key}") as refusal:
        load_config(file)
    assert "s3cret" not in str(refusal.value)


def test_the_published_digest_cannot_confirm_a_guess_at_a_notify_url():
    assert Config(notify={"urls": ["ntfy://topic"]}).digest == Config().digest
    assert Config(memory={"rules": {"enforce": ["r"]}}).digest != Config().digest
