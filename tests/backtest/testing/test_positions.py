from backtest.testing.cases import Positions
from harness_policy.toml import line_and_column, parse_toml

TEXT = '''\
# [[case]] in a comment
[[case]]
name = """
[[case]] { "in" = 'a string' \\""" """
start = 2026-03-07 22:00:00.5Z
events = [ # {
  { at = "}", paths = ["]", 'a,b'], nested = { x = [[1], []] } }, {},
  { "fi\\u0072es" = 1.5 }
]
[[ "case" ]]
defaults.run = 'x'
[[case.events]]
[[case.events]]
at = 1'''
LINES = {
    ("case", 0): 2,
    ("case", 0, "start"): 5,
    ("case", 0, "events", 1): 7,
    ("case", 0, "events", 2, "fires"): 8,
    ("case", 1, "absent"): 10,
    ("case", 1, "defaults", "run"): 11,
    ("case", 1, "events", 1): 13,
    ("case", 1, "events", 1, "at"): 14,
}


def test_lines_are_found_past_strings_comments_and_nesting():
    assert len(parse_toml(TEXT)["case"]) == 2
    positions = Positions(TEXT)
    assert {path: line_and_column(TEXT, positions.offset(path))[0] for path in LINES} == LINES
