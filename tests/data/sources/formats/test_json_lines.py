import gzip
import json

import pytest

from repro_pipelines.errors import DataError

ROWS = [
    {"id": 2**63 - 1, "x": 1.5, "at": "2026-01-05T10:00:00+05:30", "tags": [{"k": "a\u2028b"}]},
    {"id": 2, "x": 1e300, "at": "2026-01-05", "tags": []},
]
SAVED = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.jsonl", SAVED),
        ("f.ndjson", "\ufeff" + SAVED.replace("\n", "\r\n\r\n").rstrip()),
        ("part-00000-ab-c000.json", SAVED),
        ("f.jsonl.gz", gzip.compress(SAVED.encode())),
    ],
)
def test_every_value_comes_back_as_it_was_written(read, name, content):
    assert read({name: content}).to_dicts() == ROWS


def test_a_key_may_first_appear_on_any_line_of_any_file(read, small_blocks):
    files = {
        "a.jsonl": '{"n": 1, "o": null}\n{"n": 0.5, "o": {"a": 1}}\n',
        "empty.jsonl": "",
        "b.jsonl": '{}\n{"late": "x", "o": {"b": [true]}}\n',
    }
    assert read(files).rows() == [
        (1.0, None, None),
        (0.5, {"a": 1, "b": None}, None),
        (None, None, None),
        (None, {"a": None, "b": [True]}, "x"),
    ]


@pytest.mark.parametrize(
    "second_line",
    [
        '{"n": "5"}',
        '{"n": true}',
        '{"n": 1, "n": 2}',
        '{"n": 9007199254740993}',
        '{"o": [{"n": -9007199254740993}, {"n": 0.5}]}',
        '{"big": 18446744073709551615}',
        '{"big": 123456789012345678901234}',
        '{"n": ',
        "[1]",
    ],
)
@pytest.mark.parametrize("in_one_block", [True, False])
def test_a_value_that_would_be_changed_is_refused_by_line(read, request, second_line, in_one_block):
    if not in_one_block:
        request.getfixturevalue("small_blocks")
    with pytest.raises(DataError, match=r"f\.jsonl, line 2:"):
        read({"f.jsonl": f'{{"n": 0.5}}\n{second_line}\n{{"n": 1}}\n'})


@pytest.mark.parametrize("document", [ROWS, {"rows": ROWS}])
def test_a_json_document_is_not_taken_for_one_row(read, document):
    with pytest.raises(DataError, match="JSON Lines"):
        read({"f.json": json.dumps(document, indent=2)})
