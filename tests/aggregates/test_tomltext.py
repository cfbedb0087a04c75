import pytest

from aggregates.tomltext import TomlError, parse_toml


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
