"""A file that stands where a recording should be, and is none, is an error that names the cause."""

import json
from zlib import crc32

import pytest
import yaml
from recordings import ORPHAN, api_key, cassette, entry, line_with, packed, vcrpy, write
from support import body, cli

from replay.cassette.documents import Document
from replay.cassette.yaml_writer import to_yaml

pytestmark = pytest.mark.usefixtures("in_tmp_path")

GOOD = cassette({"response": "Hi"})
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 1234\n"
CONFLICT = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> other\n"
JSON_CASSETTE = json.dumps(yaml.safe_load(GOOD), indent=1)
REQUEST = json.dumps(body(temperature=0.5), indent=1)
LOST = [
    ("a.yaml", POINTER, "a.yaml: it is a Git LFS pointer"),
    ("a.json.gz", POINTER, "a.json.gz: it is a Git LFS pointer"),
    ("a.jsonl", POINTER.replace("\n", "\r\n"), "a.jsonl: it is a Git LFS pointer"),
    ("a.yaml", "", "a.yaml: it is empty"),
    ("a", POINTER, "a: it is a Git LFS pointer"),
    ("a.yaml", "---\r\n  # The rest was cut off", "a.yaml: it is not a cassette, and holds only comments"),
    ("a.yaml", bytes(8192), "a.yaml: it is not a cassette, and holds only zero bytes"),
    ("a.har", "\ufeff\r\n", "a.har: it is empty"),
    ("a.yaml.gz", packed(""), "a.yaml.gz: it is empty"),
    ("a.yaml", CONFLICT, "a.yaml:1: it has the markers of a merge conflict"),
    ("a.yaml", (GOOD + CONFLICT).replace("\n", "\r\n"), "a.yaml:5: it has the markers of a merge conflict"),
    ("a.json", ("{\n" + CONFLICT).encode("utf-16"), "a.json:2: it has the markers of a merge conflict"),
    ("a", vcrpy(entry()) + CONFLICT, "it has the markers of a merge conflict"),
    ("a.json", JSON_CASSETTE.replace('"Hi"', '"Hi",\n"response": "Ho"'), "a.json:7: the key `response` comes twice"),
    ("a.json", REQUEST.replace("0.5", '1,\n"model": "x"'), "a.json:11: the key `model` comes twice"),
    ("a.json", REQUEST.replace("0.5", "NaN"), "a.json:10: JSON has no number `NaN`"),
    ("a.json", REQUEST.replace("0.5", "-Infinity"), "a.json:10: JSON has no number `-Infinity`"),
    ("a.json", REQUEST.replace("0.5", "1e999"), "JSON has no number `1e999`"),
    ("a.yaml", GOOD + "  at: 1e999\n", "a.yaml:5: JSON has no number `1e999`"),
    ("a.jsonl", f'{json.dumps(body())}\n\n{{"a": NaN}}', "a.jsonl:3: JSON has no number `NaN`"),
    ("a.jsonl", f"{json.dumps(body())}\n{json.dumps(body())[:-5]}", "a.jsonl:2: not valid JSON"),
]


@pytest.mark.parametrize(("name", "content", "words"), LOST, ids=[case[2] for case in LOST])
def test_it_is_an_error_named_alone_or_beside_a_good_one(name, content, words, tmp_path):
    file = write(tmp_path / "data" / name, content)
    results = [cli("check", file), cli("check", "data")]
    write(tmp_path / "data" / "good.yaml", GOOD)
    write(tmp_path / "data" / "notes.md", "Notes")
    for result in (*results, cli("check", "data")):
        assert result.exit_code == 2
        assert words in result.stderr


def test_a_link_to_a_cassette_that_is_gone_is_an_error(tmp_path):
    write(tmp_path / "good.yaml", GOOD)
    (tmp_path / ".#good.yaml").symlink_to("an editor's lock")
    assert cli("check", ".").exit_code == 0
    (tmp_path / "linked.yaml").symlink_to("gone.yaml")
    assert "linked.yaml: No such file" in cli("check", ".").stderr


def test_a_file_with_no_content_is_told_by_its_place(tmp_path):
    for name, content in {
        "cassettes/good.yaml": GOOD,
        "cassettes/.gitkeep": "",
        "cassettes/__init__.py": "",
        "cassettes/film.mp4": POINTER,
        "chart/Chart.yaml": "name: shop",
        "chart/values.yaml": "",
        "chart/weights.json": POINTER,
        "chart/metrics.json": '{"loss": NaN, "loss": 1}',
    }.items():
        write(tmp_path / name, content)
    assert cli("check", ".").exit_code == 0
    write(tmp_path / "cassettes/deep/notes.md", "Notes")
    write(tmp_path / "cassettes/deep/lost.yaml", "")
    assert "lost.yaml: it is empty" in cli("check", ".").stderr


def test_markers_that_a_conversation_quotes_are_text(tmp_path):
    assert cli("check", write(tmp_path / "a.yaml", cassette({"response": CONFLICT}))).exit_code == 0


@pytest.mark.parametrize(
    "word",
    [
        *("08", "0o7", "0O17", "0x1F", "0b1", "007", "-09", "1e3", "1E+3", "09.5", "+.5", "1_000", "1,000", "1:30"),
        *("0:30", ".inf", "-.Inf", ".NaN", "y", "N", "No", "oFF", "tRUE", "nULL", "~", "", "=", "<<", ":name"),
        *("2026-6-1", "2026-06-01T12:00:00Z", "2026-06-01 12:00:00 +1", "9" * 30),
    ],
)
def test_text_that_any_reader_could_take_for_something_else_is_quoted(word, tmp_path):
    written = to_yaml({"in": {word: word}}, shared_from_depth=1)
    scalars = [event for event in yaml.parse(written) if isinstance(event, yaml.ScalarEvent)]
    assert [scalar.style for scalar in scalars] == [None, "'", "'"]
    assert Document(tmp_path / "a.yaml", written.encode()).parse() == {"in": {word: word}}


def batch_entry(request):
    return {"custom_id": f"id{crc32(json.dumps(request).encode())}", "params": request}


def findings_in(*arguments):
    report = json.loads(cli("check", *arguments, "--format", "json").stdout)
    return report["checked"]["requests"], sorted((f["line"], f["request"], f["rule"][:12]) for f in report["findings"])


@pytest.mark.parametrize("wrap", [dict, batch_entry])
@pytest.mark.parametrize(
    ("name", "newline", "encoding"),
    [("a.jsonl", "\n", "utf-8"), ("a.ndjson", "\r\n", "utf-8-sig"), ("a.json", "\r\n", "utf-16")],
)
def test_each_finding_in_json_lines_has_its_line(wrap, name, newline, encoding, tmp_path):
    first, second, third = (
        json.dumps(wrap(r), ensure_ascii=False) for r in (body("a\u2028b"), ORPHAN, body(api_key()))
    )
    file = write(tmp_path / name, newline.join(["", first, "", second, third, ""]).encode(encoding))
    assert findings_in(file) == findings_in(".") == (3, [(4, 2, "tool-result-"), (5, 3, "secret-in-re")])


@pytest.mark.parametrize(
    "data", [batch_entry(ORPHAN), [body(), ORPHAN], {"requests": [batch_entry(body()), batch_entry(ORPHAN)]}]
)
def test_an_entry_a_list_and_the_body_of_a_batch(data, tmp_path):
    file = write(tmp_path / "a.json", json.dumps(data, indent=1))
    [(line, _, rule)] = findings_in(".")[1]
    assert (line, rule) == (line_with(file, '"tool_result"') - 1, "tool-result-")


def test_a_line_that_is_no_request_is_an_error(tmp_path):
    result = cli("check", write(tmp_path / "a.jsonl", f'{json.dumps(body())}\n{{"custom_id": "a"}}'))
    assert "a.jsonl:2: this is neither a request body nor a batch entry" in result.stderr


def test_data_sets_and_other_vendors_requests_in_a_folder_are_skipped(tmp_path):
    write(tmp_path / "good.yaml", GOOD)
    write(tmp_path / "chats.jsonl", '{"model": "claude-sonnet-5", "messages": [], "score": 1}\n' * 2)
    write(tmp_path / "other.jsonl", f"{json.dumps(ORPHAN | {'model': 'other'})}\n" * 2)
    assert "skipped 2 unrelated files" in cli("check", ".").stdout


def test_a_file_of_requests_is_never_replaced_by_a_cassette(tmp_path):
    file = write(tmp_path / "a.jsonl", content := f"{json.dumps(body())}\n" * 2)
    assert "it is not a recording" in cli("convert", write(tmp_path / "good.yaml", GOOD), file).stderr
    assert file.read_text() == content


@pytest.mark.parametrize(
    "table", ["tool.messages_replay", "tool.message-replay", "tools.messages-replay", "messages-replay"]
)
def test_a_misspelt_table_is_an_error(table, tmp_path):
    write(tmp_path / "pyproject.toml", f"[{table}]\nscrub = ['ACME']")
    result = cli("check", "parallel-site-check")
    assert result.exit_code == 2
    assert f"[{table}] is not read; write one table, named [tool.messages-replay]" in result.stderr


def test_a_script_that_was_converted_for_vcrpy_vouches_for_no_request(tmp_path):
    turns = [{"request": body(model="claude-3-7-sonnet-20250219"), "response": "Hello"}]
    (script := tmp_path / "script.json").write_text(json.dumps({"version": 1, "origin": "scripted", "turns": turns}))
    assert cli("convert", script, tmp_path / "for_vcrpy.yaml", "--to", "vcrpy").exit_code == 0
    for file in script, tmp_path / "for_vcrpy.yaml":
        assert "rejected[model-unknown]" in cli("check", file).output
