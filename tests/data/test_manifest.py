import json

import pytest

from twm_hf.data.manifest import load_manifest

PLAIN_CSV = 'video,text,start,end\na.mp4,"café, then a cat",83,90.5\nb.mp4,NA,,\n'
ROWS = [
    {"video": "a.mp4", "text": "café, then a cat", "start": 83, "end": "1:30.5"},
    {"Video": "b.mp4", "caption": ["NA"]},
]


def load_rows(tmp_path, content, name="clips.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row["video"], row["text"], row["start"], row["end"]) for row in load_manifest(tmp_path / name)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clips.csv", PLAIN_CSV),
        ("CLIPS.CSV", "\ufeff" + PLAIN_CSV.replace("\n", "\r\n")),
        ("clips.csv", "Video; TEXT ;Start;End;;\n;;;\na.mp4;café, then a cat;01:23;90,5\n\nb.mp4;NA\n;;;\n"),
        ("clips.csv", "My clips,,,\n\n" + PLAIN_CSV.replace("83", "0:01:23").replace("90.5", "9.05E+01")),
        ("clips.tsv", "text\tvideo\tend\tstart\tnotes\ncafé, then a cat\ta.mp4\t90.5\t83\tok\nNA\tb.mp4\n"),
        ("clips.json", json.dumps(ROWS, indent=1)),
        ("clips.json", json.dumps({"name": "mine", "data": ROWS})),
        ("clips.json", json.dumps([ROWS[0], ROWS[1] | {"end": float("nan")}])),
        ("clips.csv", PLAIN_CSV.replace("NA", "['NA']")),
        ("clips.jsonl", json.dumps(ROWS, indent=1)),
        ("clips.json", "\n".join(map(json.dumps, ROWS))),
        ("clips.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
    ],
)
def test_load_manifest_with_any_supported_layout_returns_same_rows(tmp_path, name, content):
    expected = [(str(tmp_path / "a.mp4"), "café, then a cat", 83, 90.5), (str(tmp_path / "b.mp4"), "NA", None, None)]
    assert load_rows(tmp_path, content, name) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", PLAIN_CSV.encode("cp1252"), "line 2.*not UTF-8"),
        ("m.csv", "file,text\na.mp4,x", 'no header with a "video"'),
        ("m.csv", "video,text\n", "lists no videos"),
        ("m.csv", "video,text\na.mp4,x\n\nb.mp4,", 'row 4.*no "text"'),
        ("m.csv", "video,text\na.mp4,one, two", "row 2.*more cells"),
        ("m.csv", 'video,text\na.mp4,x\nb.mp4,"open\nc.mp4,y', "row 3.*quotation"),
        ("m.csv", "video,text,text\na.mp4,x,y", 'two "text"'),
        ("m.csv", "video,text,start\na.mp4,x,soon", "row 2.*not a time"),
        ("m.csv", "video;text;start\na.mp4;x;1,234", "row 2.*thousands or decimals"),
        ("m.csv", "video,text,start,end\na.mp4,x,9,3", "row 2.*not after"),
        ("m.jsonl", '{"video": "a", "text": "x"}\n{oops', "line 2.*not JSON"),
        ("m.csv", "video,text,question\na.mp4,x,y\nb.mp4,,z", 'row 3.*no "text"'),
        ("m.json", '[{"video": "a", "text": "x", "Text": "y"}]', 'item 1.*two "text"'),
        ("m.json", '[{"video": "a", "text": "x", "answer": ["y", "z"]}]', "item 1.*not a single value"),
        ("m.json", '[{"text": "x"}]', 'item 1.*no "video"'),
    ],
)
def test_load_manifest_with_invalid_file_reports_location_and_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load_rows(tmp_path, content, name)


def test_load_manifest_with_list_and_number_cells_converts_them_to_strings(tmp_path):
    row = {"video": "a.mp4", "text": "[music]", "id": 7.0, "answer": ["no"], "type": ["Audio", "Counting"]}
    (tmp_path / "m.json").write_text(json.dumps([row | {"choices": {"B": "no", "A": "it's on"}}]))
    data = load_manifest(tmp_path / "m.json")
    names = "text", "id", "answer", "type", "choices"
    assert [data[0][name] for name in names] == ["[music]", "7", "no", "Audio/Counting", ["it's on", "no"]]
    data.to_csv(tmp_path / "m.csv")
    assert load_manifest(tmp_path / "m.csv").to_list() == data.to_list()


@pytest.mark.parametrize(("stored_ids", "expected_ids"), [(["7.0", ""], ["7", None]), (["1.0", "1.1"], ["1.0", "1.1"])])
def test_load_manifest_with_float_ids_restores_integers_only_if_all_are_integral(tmp_path, stored_ids, expected_ids):
    (tmp_path / "m.csv").write_text("id,video,text\n" + "".join(f"{name},a.mp4,x\n" for name in stored_ids))
    assert list(load_manifest(tmp_path / "m.csv")["id"]) == expected_ids
