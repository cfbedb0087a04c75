import pytest

from policy_engine.cel.program import compile_expression
from tests.policy_engine.cel.case_files import blocks


@pytest.mark.parametrize("block", blocks("normal_forms.txt"))
def test_normal_forms_are_pinned(block):
    """A block is a normal form, then its spellings. Stored hashes depend on them: never edit a first line."""
    normal, *spellings = block.splitlines()
    assert {compile_expression(source, "run_event").normalised for source in spellings} == {normal}
