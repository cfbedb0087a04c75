import json
from io import BytesIO

from fleet_memory.ingest import lines
from fleet_memory.ingest.lines import Lines

LINE = json.dumps({"a": 'é}"', "b": [True, None, -1.5e-9, {}], "c": "\x01"}, ensure_ascii=False).encode()


def test_a_last_line_waits_wherever_it_is_cut_and_is_read_once_whole():
    for length in range(1, len(LINE) + 1):
        read = Lines(BytesIO(b"{}\n" + LINE[:length]))
        data = b"".join(chunk.data for chunk in read)
        assert (data, read.unfinished_line) == (
            (b"{}\n", 2) if length < len(LINE) else (b"{}\n" + LINE, None)
        )


def test_a_last_line_that_can_never_be_json_does_not_wait():
    for tail in (b"nonsense", b'{"a":,}', b"{}{}"):
        assert [chunk.data for chunk in Lines(BytesIO(tail))] == [tail]


def test_a_line_past_the_limit_is_skipped_and_later_lines_keep_their_numbers(monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 8)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 20)
    text = b"a\n" + b"x" * 21 + b"\n" + b"y" * 20 + b"\n" + b"z" * 99 + b"\nb\n"
    read = Lines(BytesIO(text))
    assert [(chunk.first_line, None if chunk.too_long else chunk.data) for chunk in read] == [
        (1, b"a\n"),
        (2, None),
        (3, b"y" * 20 + b"\n"),
        (4, None),
        (5, b"b\n"),
    ]
    assert Lines(BytesIO(text)).skip_to(read.position)
