import sys

from fleet_memory.derive import reconcile
from harness_policy import nodes


def test_node_ids_are_those_of_python(db):
    spaces = "".join(char for char in map(chr, range(sys.maxunicode + 1)) if char.isspace())
    parts = ["", "a/b.py", "a#1", "a#b#c d", "#", "x@y:%20", f"é{spaces}😀#\n", "a\r\nb", "e\u0301 \u0301"]
    spellings = reconcile.run_node("p"), reconcile.file_node("p", "p"), reconcile.branch_node("p", "p")
    query = f"SELECT {', '.join(spellings)} FROM unnest(?) _(p)"
    assert db.execute(query, [parts]).fetchall() == [
        (nodes.run_node(part), nodes.file_node(part, part), nodes.branch_node(part, part)) for part in parts
    ]
