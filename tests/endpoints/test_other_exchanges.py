"""Exchanges with the API's other endpoints: kept by every command, scrubbed, and played by method and path."""

import json
from pathlib import Path

import anthropic
import httpx2
import pytest
import vcr
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import api_key, cassette, entry, line_with, vcrpy, write
from support import HEADERS, body, cli, echo, results_for, tool
from upstreams import KEY, as_error, as_json, as_stream, message, recording, upstream

import replay
from replay.cassette.build import cassette_from
from replay.cassette.documents import Document
from replay.cassette.files import load_cassette
from replay.cassette.format import cassette_text, read_cassette
from replay.cassette.other import OtherExchange, body_of, side_of
from replay.protocol.dialects import event_stream
from replay.protocol.events import encode
from replay.protocol.http import HttpReply
from replay.recording.journal import left_over_journals

pytestmark = pytest.mark.usefixtures("in_tmp_path")
API = "https://api.anthropic.com"
BINARY = bytes(range(256))
PIECES = [{"type": "completion", "completion": words} for words in ("Hel", "lo")]


def other(line, response, content_type="application/json", request=b"", host=API, **options):
    method, path = line.split()
    made = entry(None, response, url=host + path, response_headers={"content-type": content_type}, **options)
    made["request"] |= {"method": method, "body": request}
    return made


def turn(line, value, **response):
    return {"http": line, "response": {"json": value, **response}}


def send(url, line, **options):
    method, path = line.split()
    return _http.request(method, url + path, headers=HEADERS, **options)


_http = httpx2.Client(trust_env=False, verify=False)
MIXED = [
    other("GET /v1/models?limit=1", {"data": [{"id": "claude-old"}]}),
    other("POST /v1/skills", {"id": "skill_1"}, request=b"--b\r\n\r\n" + BINARY + b"\r\n--b--\r\n"),
    entry(),
    other("GET /v1/files/file_1/content", BINARY, "image/png"),
    other("GET /v1/files/file_2/content", '{ "a":  1 }'),
    other("POST /v1/complete", encode(PIECES), "text/event-stream"),
    other("GET /v1/sessions/1/events", "id: 7\ndata: plain\n\n", "text/event-stream"),
    other("DELETE /v1/skills/skill_1", "Not here", "text/plain", status=404),
]


def assert_plays_mixed(file):
    with replay.MessagesAPI(file) as api:
        assert [model.id for model in api.client.models.list(limit=1).data] == ["claude-old"]
        assert send(api.url, "POST /v1/skills").json() == {"id": "skill_1"}
        assert api.client.messages.create(**body()).content[0].text == "Hi there"
        download = api.client.files.download("file_1")
        assert (download.read(), download.headers["content-type"]) == (BINARY, "image/png")
        assert api.client.files.download("file_2").read() == b'{ "a":  1 }'
        assert send(api.url, "POST /v1/complete").content == encode(PIECES)
        assert send(api.url, "GET /v1/sessions/1/events").text == "id: 7\ndata: plain\n\n"
        missing = send(api.url, "DELETE /v1/skills/skill_1")
        assert (missing.status_code, missing.text) == (404, "Not here")
    assert body_of(load_cassette(file).others[1].request) == MIXED[1]["request"]["body"]


@pytest.mark.parametrize("name", ["c.yaml", "c.json"])
def test_convert_keeps_them_all_and_names_what_went_to_other_services(name, tmp_path):
    elsewhere = other("GET /v1/models", {"data": []}, host="https://other.example")
    source = write(tmp_path / "v.yaml", vcrpy(*MIXED, elsewhere))
    result = cli("convert", source, name)
    assert result.stderr == f"wrote 8 recorded turns to {name}; left out 1 request to other APIs\n"
    assert_plays_mixed(source)
    assert_plays_mixed(name)
    assert [turn.endpoint for turn in load_cassette(name).turns].index("messages") == 2


def test_an_upload_that_was_saved_as_an_object_spoils_nothing_else(tmp_path):
    upload = other("POST /v1/files", {"id": "file_1"}, request={"fields": [b"\xff"], "boundary": "b"})
    with replay.MessagesAPI(write(tmp_path / "v.yaml", vcrpy(upload))) as api:
        assert api.client.files.upload(file=b"a").id == "file_1"


def test_migrate_moves_a_file_that_holds_them(tmp_path):
    mixed, alone = write(tmp_path / "mixed.yaml", vcrpy(*MIXED)), write(tmp_path / "alone.yaml", vcrpy(MIXED[0]))
    cli("migrate", mixed, alone, "--write")
    assert [len(yaml.safe_load(file.read_text())["turns"]) for file in (mixed, alone)] == [8, 1]
    assert_plays_mixed(mixed)


@pytest.mark.parametrize("serializer", ["yaml", "json"])
def test_they_go_back_to_vcrpy(serializer, tmp_path):
    traffic = MIXED if serializer == "yaml" else MIXED[:1]
    cli("convert", write(tmp_path / "v.yaml", vcrpy(*traffic)), "c.yaml")
    assert cli("convert", "c.yaml", f"back.{serializer}", "--to", "vcrpy").exit_code == 0
    with (
        vcr.use_cassette(f"back.{serializer}", record_mode="none", serializer=serializer),
        anthropic.Anthropic(api_key="dummy", max_retries=0) as client,
    ):
        assert client.models.list(limit=1).data[0].id == "claude-old"
    if serializer == "yaml":
        assert_plays_mixed("back.yaml")


def test_vcrpys_json_cannot_hold_a_binary_body(tmp_path):
    result = cli("convert", write(tmp_path / "v.yaml", vcrpy(*MIXED)), "back.json", "--to", "vcrpy")
    assert (result.exit_code, "binary" in result.stderr, (tmp_path / "back.json").exists()) == (2, True, False)


@settings(max_examples=60)
@given(st.binary() | st.text().map(lambda text: text.encode(errors="replace")))
def test_any_file_comes_back_byte_for_byte(content):
    path = "/v1/files/file_1/content"
    text = cassette_text(cassette_from([], "c", [OtherExchange("GET", path, {}, side_of(path, {}, content))]))
    document = Document(Path("c.yaml"), text.encode())
    assert body_of(read_cassette(document.parse(), document).others[0].response) == content


def test_they_are_played_in_order_and_by_query_and_the_last_get_repeats(tmp_path):
    turns = [
        turn("GET /v1/skills?page=2", "second page"),
        turn("GET /v1/skills", "before"),
        turn("GET /v1/skills", "after"),
        turn("GET /v1/skills/one?at=noon", "one"),
        turn("DELETE /v1/skills/one", "deleted"),
        turn("GET /v1/never", "need not be played"),
    ]
    with replay.MessagesAPI(write(tmp_path / "c.yaml", cassette(*turns)), expect=["no-matching-turn"]) as api:
        lines = ["/v1/skills?beta=true", "/proxy/v1/skills/", "/v1/skills", "/v1/skills?page=2", "/v1/skills/one?at=1"]
        played = [send(api.url, f"GET {line}").json() for line in lines]
        assert played == ["before", "after", "after", "second page", "one"]
        assert send(api.url, "DELETE /v1/skills/one").json() == "deleted"
        for line in "DELETE /v1/skills/one", "GET /v1/skills/one?at=1", "GET /v1/skills?page=3":
            assert send(api.url, line).status_code == 404


def test_a_client_that_speaks_openais_format_is_told_so():
    with pytest.raises(replay.FindingsError, match="OpenAI's format"), replay.MessagesAPI() as api:
        _http.post(f"{api.reply('Hi').url}/v1/chat/completions", json={})


def test_one_between_a_call_and_its_result_does_not_end_the_conversation(tmp_path):
    turns = [{"response": [{"name": "lookup"}]}, turn("GET /v1/skills", []), {"response": "Done"}, turn("GET /v1/a", 1)]
    file = write(tmp_path / "c.yaml", cassette(*turns))
    with replay.MessagesAPI(file) as api:
        api.reply("Added").save("saved.yaml")
        first = api.client.messages.create(**body(tools=[tool()])).to_dict()
        api.client.messages.create(**body("Hello", echo(first), results_for(first), tools=[tool()]))
        api.client.messages.create(**body("More"))
    saved = load_cassette("saved.yaml").turns
    assert (saved[2].parent, saved[3].other.path, len(saved)) == (saved[0], "/v1/a", 5)


def test_a_legacy_completion_on_bedrock_is_played_without_its_account(tmp_path):
    arn = "arn%3Aaws%3Abedrock%3Aus-east-1%3A{}%3Ainference-profile%2Fanthropic.claude-v2"
    path = f"/model/{arn}/invoke-with-response-stream"
    frames, prompt = b"".join(map(event_stream.encode, PIECES)), {"prompt": "\n\nHuman: Hi\n\nAssistant:"}
    host = "https://bedrock-runtime.us-east-1.amazonaws.com"
    recorded = other(f"POST {path.format('1' * 12)}", frames, "", json.dumps(prompt), host)
    cli("convert", write(tmp_path / "v.yaml", vcrpy(recorded)), "c.yaml")
    with replay.MessagesAPI("c.yaml") as api:
        response = send(api.url, f"POST {path.format('2' * 12)}", json=prompt)
    assert (response.content, response.headers["content-type"]) == (frames, event_stream.CONTENT_TYPE)
    assert "1" * 12 not in (tmp_path / "c.yaml").read_text()


SECRET = api_key()
HALVES = [{"type": "completion", "completion": half} for half in (SECRET[:9], SECRET[9:])]


@pytest.mark.parametrize(
    "leaking",
    [
        other(f"GET /v1/skills?key={SECRET}", {}),
        other("GET /v1/vaults", {"data": [{"note": SECRET}]}),
        other("POST /v1/files", {"id": "a"}, request=f"--b\r\n\r\nKEY={SECRET}\r\n--b--"),
        other("POST /v1/files", {"id": "a"}, request=BINARY + f" {SECRET} ".encode() + BINARY),
        other("GET /v1/files/a/content", BINARY + f" {SECRET} ".encode(), "application/pdf"),
        other("POST /v1/complete", encode(HALVES), "text/event-stream"),
        other("POST /v1/messages/batches", {"id": "a"}, request=json.dumps({"requests": [{"params": body(SECRET)}]})),
    ],
    ids=["query", "json", "form", "binary form", "download", "split over events", "batch"],
)
def test_a_secret_is_scrubbed_wherever_it_stands(leaking, tmp_path):
    source = write(tmp_path / "v.yaml", vcrpy(leaking))
    write(tmp_path / "unscrubbed.yaml", cassette_text(load_cassette(source)))
    cli("convert", source, "c.yaml")
    [kept] = load_cassette("c.yaml").others
    held = kept.path.encode() + body_of(kept.request) + body_of(kept.response)

    assert b"<scrubbed>" in held and SECRET[20:].encode() not in held
    assert "secret-in-recording" in cli("check", "unscrubbed.yaml").output
    assert "secret-in-recording" not in cli("check", "c.yaml").output


@pytest.mark.parametrize(
    ("wrong", "words", "at"),
    [
        ({"http": "/v1/skills"}, "must be a method and a path", "http"),
        ({"response": {"jsn": 1}}, "did you mean `json`", "jsn"),
        ({"response": {"base64": "a"}}, "not base64", "base64"),
        ({"response": {"json": 1, "text": "a"}}, "more than one body", "response"),
        ({"faults": ["overloaded"]}, "unknown key `faults`", "faults"),
    ],
)
def test_a_mistake_is_named_with_its_line(wrong, words, at, tmp_path):
    file = write(tmp_path / "c.yaml", cassette(turn("GET /v1/skills", 1) | wrong))
    with pytest.raises(replay.ReplayError, match=rf"c\.yaml:{line_with(file, at + ':')}: .*{words}"):
        load_cassette(file)


def test_a_header_from_a_file_cannot_add_others(tmp_path):
    headers = {"Content-Type": "text/csv\r\nx-added: 1", "a\r\nx-added": "1", "content-length": "1"}
    file = write(tmp_path / "c.yaml", cassette(turn("GET /v1/a", "whole", headers=headers)))
    with replay.MessagesAPI(file) as api:
        response = send(api.url, "GET /v1/a")
    assert ("x-added" in response.headers, response.json()) == (False, "whole")


def test_recording_keeps_them_in_order_and_in_the_journal(tmp_path):
    file, content = tmp_path / "new.yaml", BINARY + f" {KEY}".encode()
    replies = [
        as_json({"type": "file", "id": "file_1", "mime_type": "text/plain"}),
        as_json(message("Hello")),
        HttpReply(200, {"content-type": "image/png", "set-cookie": "a=b"}, BINARY),
        as_stream(encode([piece]) for piece in PIECES),
        as_error(404),
    ]

    def run(client, url):
        return [
            client.files.upload(file=("a.bin", content)).id,
            client.messages.create(**body()).content[0].text,
            client.files.download("file_2").read(),
            send(url, "POST /v1/complete").content,
            send(url, "GET /v1/skills/none").status_code,
        ]

    with upstream(*replies) as server, recording(file, server.url) as take:
        live = run(take.client, take.url)
        [journal] = left_over_journals(file)
        journalled = load_cassette(journal)
    with replay.MessagesAPI(file) as api:
        assert run(api.client, api.url) == live == ["file_1", "Hello", BINARY, encode(PIECES), 404]
    for kept in journalled, load_cassette(file):
        assert [turn.endpoint for turn in kept.turns] == ["http", "messages", "http", "http", "http"]
        assert BINARY + b" <scrubbed>" in body_of(kept.others[0].request)
    assert "cookie" not in file.read_text()


def test_a_batch_is_recorded_with_its_results(tmp_path):
    def run(client):
        batch = client.messages.batches.create(requests=[{"custom_id": "a", "params": body()}])
        while client.messages.batches.retrieve(batch.id).processing_status != "ended":
            pass
        return [line.to_dict() for line in client.messages.batches.results(batch.id)]

    with replay.MessagesAPI() as stand_in, recording(tmp_path / "new.yaml", stand_in.reply("A").url) as take:
        live = run(take.client)
    with replay.MessagesAPI("new.yaml", match="exact") as api:
        assert run(api.client) == live
    assert load_cassette("new.yaml").others[-1].path.endswith("/results")


def test_a_run_that_stops_after_its_upload_replaces_no_answers(tmp_path):
    file = write(tmp_path / "old.yaml", old := cassette({"response": "Hi"}))
    with upstream(as_json({"id": "file_1"})) as server, recording(file, server.url) as take:
        take.client.files.upload(file=b"a")
    assert file.read_text() == old
