import re
from types import NoneType
from typing import get_args

from harness_policy.models import Model
from policy_service.config.settings import Config
from tests.docs.pages import ROOT


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        *key, table = [each for each in get_args(field.annotation) if each is not NoneType] or [
            field.annotation
        ]
        if isinstance(table, type) and issubclass(table, Model):
            yield from keys_of(table, f"{prefix}{name}." + "NAME." * len(key))
        else:
            yield prefix + name


def test_the_page_has_a_row_for_each_key_and_for_no_other():
    page = (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8")
    tables = re.findall(r"^\| Key \|.*?\n\n", page, re.MULTILINE | re.DOTALL)
    cells = re.findall(r"^\| (`.*?) \|", "".join(tables), re.MULTILINE)
    listed = set(re.findall(r"`(.*?)`", " ".join(cells)))
    assert listed == {key.removeprefix("policy_repo.NAME.") for key in keys_of(Config)}
