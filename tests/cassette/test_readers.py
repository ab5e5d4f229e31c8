"""Every dialect of recording, and files that are damaged or hostile."""

import base64
import gzip
import io
import json
import resource
import sys
import zlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import ORPHAN, URL, cassette, entry, har, message, packed, sse, vcrpy, wire, write
from support import body, cli, cli_process, tool, tool_use

from replay.cassette.documents import Document
from replay.cassette.files import read_if_recording, read_recording
from replay.errors import FileError
from replay.protocol.traffic import ABSENT

pytestmark = pytest.mark.usefixtures("in_tmp_path")

REQUEST, RESPONSE = body("Größe? 😀"), message("Groß 😀")
SENT, RECEIVED = wire(REQUEST), wire(RESPONSE)
POST = {"method": "POST", "uri": URL, "headers": {}}
OK = {"status": {"code": 200, "message": "OK"}, "headers": {"Content-Encoding": ["gzip"]}}


def one(request, response, key="interactions", **others):
    return yaml.dump({key: [{"request": request, "response": response, **others}]})


def encoded(data):
    return base64.b64encode(data).decode()


RUBY = {"method": "post", "uri": URL, "body": {"encoding": "UTF-8", "string": SENT}}
DIALECTS = {
    "vcrpy.yaml": vcrpy(entry(REQUEST, RESPONSE)),
    "vcrpy.json": json.dumps({"version": 1, "interactions": [entry(REQUEST, RESPONSE)]}),
    "no-ending": vcrpy(entry(REQUEST, RESPONSE)),
    "test_x[1.5]": vcrpy(entry(REQUEST, RESPONSE)),
    "streamed.yaml": vcrpy(entry(REQUEST, sse(RESPONSE))),
    "binary.yaml": vcrpy(entry(SENT.encode(), packed(sse(RESPONSE)))),
    "two-gzip-members.yaml": vcrpy(entry(REQUEST, packed(RECEIVED[:20]) + packed(RECEIVED[20:]))),
    "stale-gzip.yaml": vcrpy(entry(REQUEST, RESPONSE, response_headers={"content-encoding": "gzip"})),
    "stale-deflate.yaml": vcrpy(entry(REQUEST, RESPONSE, response_headers={"content-encoding": "deflate"})),
    "stale-br.yaml": vcrpy(entry(REQUEST, RESPONSE, response_headers={"content-encoding": "br"})),
    "deflate.yaml": vcrpy(
        entry(REQUEST, zlib.compress(RECEIVED.encode()), response_headers={"content-encoding": "deflate"})
    ),
    "parsed.yaml": one(POST | {"parsed_body": REQUEST}, OK | {"parsed_body": RESPONSE}),
    "legacy-httpx.yaml": one(POST | {"body": SENT}, {"content": RECEIVED, "status_code": 200}),
    "file-body.yaml": one(POST | {"body": io.BytesIO(SENT.encode())}, OK | {"body": {"string": RECEIVED}}),
    "iterator-body.yaml": one(POST | {"body": iter([SENT[:9].encode(), SENT[9:].encode()])}, OK | {"body": RECEIVED}),
    "lists.yaml.gz": packed(
        yaml.dump(
            {"requests": [POST | {"body": SENT.encode()}], "responses": [OK | {"body": {"string": packed(RESPONSE)}}]}
        )
    ),
    "ruby.yml": one(RUBY, OK | {"body": {"string": packed(RESPONSE)}}, "http_interactions").replace(
        "!!binary", "!binary"
    ),
    "ruby-base64.yml": one(RUBY, OK | {"body": {"base64_string": encoded(packed(RESPONSE))}}, "http_interactions"),
    "r.yml": one(RUBY, {"status": 200, "headers": {"age": 3}, "body": {"string": RECEIVED}}, "http_interactions"),
    "go.yaml": one(
        {"method": "POST", "url": URL, "body": SENT, "form": {}}, {"body": RECEIVED, "status": "200 OK", "code": 200}
    ),
    "polly.har": har(REQUEST, RESPONSE),
    "browser.har": har(REQUEST, {"encoding": "base64", "text": encoded(RECEIVED.encode())}),
    "windows.yaml": b"\xef\xbb\xbf" + vcrpy(entry(REQUEST, RESPONSE)).replace("\n", "\r\n").encode(),
    "powershell.har": har(REQUEST, RESPONSE).encode("utf-16"),
}


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("read", [read_recording, read_if_recording], ids=["named", "found"])
def test_dialect(name, read, tmp_path):
    [found] = read(write(tmp_path / name, DIALECTS[name])).found
    assert (found.body, found.answer.message) == (REQUEST, RESPONSE)


def test_a_file_of_bare_stream_events(tmp_path):
    lines = [line[6:] for line in (sse(RESPONSE) + sse(message("Two"))).splitlines() if line.startswith("data")]
    file = write(tmp_path / "chunks.txt", "\n".join(lines) + "\n\n")
    assert [found.answer.content[0]["text"] for found in read_if_recording(file).found] == ["Groß 😀", "Two"]
    assert len(list(read_recording(file).interactions(fill_in=True))) == 2
    with pytest.raises(FileError, match=r"chunks.txt:3: not valid JSON"):
        read_recording(write(file, "\n".join([*lines[:2], "{oops"])))


def test_python_tags_are_data_and_never_run(tmp_path):
    content = vcrpy(entry(REQUEST, RESPONSE, headers={"NAME": "2023-06-01"}))
    content = content.replace("NAME:", "? !!python/object/apply:multidict._multidict.istr [Anthropic-Version]\n      :")
    content += f"extra: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]\nother: !!python/name:os.getcwd ''\n"
    [found] = read_recording(write(tmp_path / "r.yaml", content)).found
    assert found.envelope.version == "2023-06-01"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("headers", "extra", "time"),
    [
        ({"Date": "Thu, 01 Jan 1970 00:01:00 GMT"}, {}, 60),
        ({"Date": "soon"}, {"recorded_at": "1970-01-01 00:02:00"}, 120),
        ({}, {}, None),
    ],
)
def test_the_time_of_a_request(headers, extra, time, tmp_path):
    content = vcrpy(entry(response_headers=headers) | extra)
    assert read_recording(write(tmp_path / "r.yaml", content)).found[0].time == time


NO_MODEL = {key: value for key, value in ORPHAN.items() if key != "model"}
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-4-5-v1%3A0/"


@pytest.mark.parametrize(
    ("url", "request_body"),
    [
        (VERTEX + "claude-sonnet-4-5@20250929:streamRawPredict", NO_MODEL | {"anthropic_version": "vertex-2023-10-16"}),
        (BEDROCK + "invoke", NO_MODEL | {"anthropic_version": "bedrock-2023-05-31"}),
        ("https://shop.services.ai.azure.com/anthropic/v1/messages?api-version=1", ORPHAN),
        ("https://gateway.example/team/anthropic/v1/messages", ORPHAN),
        (URL + "?beta=true", ORPHAN),
    ],
    ids=["vertex", "bedrock", "foundry", "gateway", "beta"],
)
def test_traffic_through_a_cloud_or_gateway_is_judged(url, request_body, tmp_path):
    result = cli("check", write(tmp_path / "r.yaml", vcrpy(entry(request_body, url=url))), "--format", "json")
    assert [finding["rule"][:12] for finding in json.loads(result.stdout)["findings"]] == ["tool-result-"]


def test_a_bedrock_stream(tmp_path):
    events = [line[6:].encode() for line in sse(RESPONSE).splitlines() if line.startswith("data")]
    frames = b"".join(b'\0\0\xff:event-type\x07chunk{"bytes":"%b","p":"ab"}\xfe' % base64.b64encode(e) for e in events)
    content = vcrpy(entry(REQUEST, frames, url=BEDROCK + "invoke-with-response-stream"))
    assert read_recording(write(tmp_path / "r.yaml", content)).found[0].answer.message == RESPONSE


@pytest.mark.parametrize(
    ("url", "request_body"),
    [
        ("https://api.openai.com/v1/chat/completions", body()),
        ("https://chat.example/channels/1/messages", {"content": "hi"}),
        (BEDROCK + "invoke", {"prompt": "Human: hi"}),
    ],
)
def test_other_traffic_is_counted(url, request_body, tmp_path):
    recording = read_recording(write(tmp_path / "r.yaml", vcrpy(entry(), entry(request_body, url=url))))
    assert (len(recording.found), recording.other_traffic) == (1, 1)


@pytest.mark.parametrize("sent", [None, "", '{"model": "cut by the recor'])
def test_a_body_that_the_recorder_dropped_is_not_held_against_the_client(sent, tmp_path):
    file = write(tmp_path / "r.yaml", one(POST | {"body": sent}, OK | {"body": RECEIVED}))
    assert read_recording(file).found[0].body is ABSENT
    assert cli("check", file).exit_code == 0


def test_a_request_that_got_no_response_is_still_judged(tmp_path):
    assert cli("check", write(tmp_path / "r.yaml", one(POST | {"body": wire(ORPHAN)}, None))).exit_code == 1


@pytest.mark.parametrize(
    ("source", "data"),
    [
        ("[NO, on, 2026-06-01, 1:30, 007, '1', 0x1f]", ["NO", "on", "2026-06-01", "1:30", "007", "1", "0x1f"]),
        (
            "[1, -2.5, 1e3, ~, True, !!int '4', !!str 5, 1234567890123456789]",
            [1, -2.5, 1e3, None, True, 4, "5", 1234567890123456789],
        ),
        (
            "{a: &a {x: 1, y: 1}, b: {<<: [*a, {x: 3, z: 3}], y: 2}}",
            {"a": {"x": 1, "y": 1}, "b": {"x": 1, "y": 2, "z": 3}},
        ),
        ("{'<<': {x: 1}, 1: &s text, null: *s}", {"<<": {"x": 1}, "1": "text", "null": "text"}),
        ("---\na: 1\n---\n", {"a": 1}),
    ],
)
def test_yaml_is_read_as_version_1_2(source, data, tmp_path):
    assert Document(tmp_path / "f.yaml", source.encode()).parse() == data


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("f.yaml", "a: 1\nb: [\n", "f.yaml:3: not valid YAML"),
        ("f.yaml", "a: 1\na: 2\n", "f.yaml:2: the key `a` comes twice"),
        ("f.yaml", "a: &a [*a]", "has no finished anchor"),
        ("f.yaml", "a: {<<: 1}", "merges mappings only"),
        ("f.yaml", "a: 1\n---\nb: 2", "several YAML documents"),
        ("f.yaml", b"a: Gr\xf6\xdfe", "not UTF-8"),
        ("f.yaml", "a:\n\tb: 1", "indent with spaces"),
        ("f.yaml", "a: 1\nb:\xa02\nc: 3", "no-break space"),
        ("f.yaml", "```yaml\na: 1\n```", "Markdown fence"),
        ("f.json", "// note\n{}", "JSON has no comments"),
        # From 3.13 on, Python names this cause itself.
        ("f.json", "[1,\n]", "trailing comma" if sys.version_info >= (3, 13) else "remove the last comma"),
        ("f.json", "\n", "it is empty"),
        ("f.yaml", "", "it is empty"),
        ("f.yaml", "# to do", "it is not a cassette"),
        ("f.json", '{\n"model":\n}', "f.json:3: not valid JSON"),
        ("f.json", '{"model": "\\ud800"}', "a value that a request cannot"),
        ("f.yaml", "version: 1\norigin: scripted\nturns: [{response: !!binary aGk=}]", "a value that JSON cannot"),
        ("f.yaml.gz", packed(vcrpy(entry()))[:-20], "damaged gzip"),
        ("f.yaml", vcrpy(entry(response=packed(RESPONSE)[:-20])), "f.yaml:8: a body cannot be decoded: damaged gzip"),
        ("f.yaml", one(POST | {"parsed_body": {"a": b"\xff"}}, OK), "a body is not JSON"),
        (
            "f.yaml",
            vcrpy(entry(response=b"\xff\xfe\x80", response_headers={"content-encoding": "br"})),
            "httpx2[brotli]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_damaged_file_gets_its_cause(name, content, words, tmp_path):
    result = cli("check", write(tmp_path / name, content))
    assert result.exit_code == 2
    assert words in result.stderr


def zeros(megabytes):
    return gzip.compress(bytes(1024**2)) * megabytes


def laughs():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["l0: &l0 ha", *levels, "interactions: *l29"])


def sparse(file):
    with file.open("wb") as opened:
        opened.truncate(2 * 1024**3)


HOSTILE = {
    "nested.yaml": (lambda: "interactions:\n" + "- " * 1_000_000, "nest"),
    "nested.json": (lambda: '{"messages": ' + "[" * 1_000_000, "nests more than"),
    "nested-a-little.json": (
        lambda: '{"version": 1, "origin": "scripted", "turns": ' + "[" * 200 + "]" * 200 + "}",
        "nests more than",
    ),
    "nested-events.txt": (
        lambda: '{"type":"message_start","message":' + "[" * 900 + "]" * 900 + "}",
        "nests more than",
    ),
    "nested-by-alias.yaml": (
        lambda: "l0: &l0 []\n" + "".join(f"l{n + 1}: &l{n + 1} [*l{n}]\n" for n in range(999)),
        "nests more than",
    ),
    "laughs.yaml": (laughs, "aliases expand to more than"),
    "long-laughs.yaml": (lambda: f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 100_000}]", "aliases expand to more than"),
    "bomb.yaml.gz": (lambda: zeros(2000), "decompresses to more than 256 MB"),
    "body-bomb.yaml": (lambda: vcrpy(entry(response=zeros(1000))), "decompresses to more than 256 MB"),
    "many-bombs.yaml": (lambda: vcrpy(*[entry(response=zeros(100))] * 40), "decompresses to more than 256 MB"),
    "huge.yaml": (None, "larger than 1 GB"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
@pytest.mark.parametrize("name", HOSTILE)
def test_a_file_past_a_limit_is_refused_within_a_memory_cap(name, tmp_path):
    make, words = HOSTILE[name]
    write(tmp_path / name, make()) if make else sparse(tmp_path / name)
    result = cli_process("check", name, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (700 * 1024**2,) * 2))
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {name}")
    assert words in result.stderr


def ends_well(file):
    """`cli` lets any exception but ours through."""
    result = cli("check", file, "--format", "json")
    report = json.loads(result.stdout)
    assert result.exit_code in ((2,) if report["errors"] else (0, 1, 2))
    for to in ("cassette", "vcrpy"):
        if cli("convert", file, file.with_name("out.yaml"), "--to", to).exit_code != 2:
            assert read_recording(file.with_name("out.yaml")).as_cassette().turns


CALL = message(tool_use(), stop_reason="tool_use")
SAMPLES = [
    {"interactions": [{"request": POST | {"parsed_body": ORPHAN}, "response": OK | {"parsed_body": CALL}}]},
    {"interactions": [entry(body(tools=[tool()]), sse(CALL), headers={"cookie": "a=b"})]},
    json.loads(har(REQUEST, RESPONSE)),
    ORPHAN,
    {
        "version": 1,
        "origin": "recorded",
        "turns": [
            {"http": "POST /v1/files", "request": {"base64": "AA=="}, "response": {"json": {"type": "file"}}},
            {
                "http": "POST /v1/messages/batches",
                "request": {"json": {"requests": [{"custom_id": "a", "params": body()}]}},
                "response": {"status": 200, "json": {"id": "b"}},
            },
            {
                "http": "GET /v1/messages/batches/b/results",
                "response": {"json_lines": [{"custom_id": "a", "result": {"message": CALL}}]},
            },
            {"http": "POST /v1/complete", "response": {"events": [{"type": "ping"}], "headers": {"retry-after": "1"}}},
            {"response": {"content": "Hi", "files": {"a": "b", "c": {"base64": "AA=="}}}},
        ],
    },
    yaml.safe_load(
        cassette(
            {"request": body(tools=[tool()]), "response": CALL, "results": ["ok"], "faults": ["overloaded"]},
            {"response": ["Hi"], "stream": {"events": [{"block": 0, "event": {"type": "x"}}]}, "at": 1},
            {"error": {"status": 429, "body": {}}, "continues": 1, "keep": 1, "request": {"messages": []}},
            recorded_at="2026-06-01",
        )
    ),
]
WORDS = st.sampled_from(
    ["type", "text", "content", "id", "body", "string", "tool_use", "messages", "name", "0", "\ud800"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(max_examples=150)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.randoms(use_true_random=True), VALUES), min_size=1, max_size=2))
def test_any_value_anywhere_ends_in_a_result_or_our_error(tmp_path, sample, changes):
    data = json.loads(json.dumps(sample))
    for random, value in changes:
        holder, key = random.choice(list(places(data)))
        holder[key] = value
    ends_well(write(tmp_path / "f.json", json.dumps(data)))


@settings(max_examples=100)
@given(st.sampled_from(list(DIALECTS)), st.integers(0, 700), st.integers(0, 30), st.binary(max_size=6))
def test_any_bytes_anywhere_end_in_a_result_or_our_error(tmp_path, name, start, removed, added):
    content = write(tmp_path / name, DIALECTS[name]).read_bytes()
    ends_well(write(tmp_path / name, content[:start] + added + content[start + removed :]))
