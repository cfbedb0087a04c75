import pytest

from harness_policy.toml import TomlError, line_and_column, parse_toml


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("e = { fires = True }", "lower case"),
        ("e = [\n{ a = 1 }\n{ a = 2 }\n]", "a comma is missing"),
        ('e = { a = "1" b = 2 }', "a comma is missing"),
        ("e = { a = 1,\n b = 2 }", "must close on the line"),
        ("e = { a = 1\n}", "must close on the line"),
        ("e = {\n a = 1 }", "must close on the line"),
        ("e = { a = 1, }", "remove the comma"),
        ("e = [1\n", "a ] is missing"),
        ("e = { at = 5m }", "a duration needs quotes"),
        ("cooldown = 1h", "a duration needs quotes"),
        ("a =\n", "a value is missing"),
        ("a = notify", "straight quotes"),
    ],
)
def test_the_hint_fits_the_slip(text, hint):
    with pytest.raises(TomlError, match=hint):
        parse_toml(text)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("a." * 32 + "a = 1", "more than 32 parts"),
        ("[" + "\"a.\" . 'b'." * 16 + "a]", "more than 32 parts"),
        ("a = 0x" + "f" * 9000, "more than 3,000 digits"),
        ("a = [" + "9" * 9000 + "]", "more than 3,000 digits"),
    ],
    ids=["key", "table", "hexadecimal", "decimal"],
)
def test_a_key_or_number_past_its_limit_is_refused_with_its_line(line, said):
    text = "b." * 31 + f"b = 1\n{line}\n"
    with pytest.raises(TomlError, match=said) as raised:
        parse_toml(text)
    assert line_and_column(text, raised.value.offset)[0] == 2
