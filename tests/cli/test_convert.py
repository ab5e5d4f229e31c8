"""`convert`, to a cassette and to vcrpy."""

import json
import os
from datetime import datetime, timezone

import anthropic
import pytest
import vcr
import yaml
from recordings import api_key, cassette, entry, in_messages_form, message, noise, sse, vcrpy, write
from support import RECORDINGS, body, cli, echo, needs_recordings, recordings_index, results_for, tool, tool_use

import replay
from replay.cassette.files import bundled_cassettes, load_cassette, read_recording
from replay.protocol.traffic import ABSENT

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BUNDLED = [pytest.param(name, marks=[pytest.mark.slow] * ("utilisation" in name)) for name in bundled_cassettes()]
CALL = message(tool_use(), stop_reason="tool_use")
FIRST = body("Look it up", tools=[tool()])
SECOND = body("Look it up", echo(CALL), results_for(CALL), tools=[tool()])
LOOP = vcrpy(entry(FIRST, CALL), entry(SECOND | {"stream": True}, sse(message("Done ✓", id="msg_2"))))


def convert(*arguments):
    result = cli("convert", *arguments)
    assert result.exit_code == 0, result.output
    return result.stderr


@pytest.fixture(scope="module")
def client():
    """vcrpy answers in place of the transport. Should it not, the proxy keeps the request on this machine."""
    http_client = anthropic.DefaultHttpxClient(proxy="http://127.0.0.1:9")
    return anthropic.Anthropic(api_key="dummy", http_client=http_client, max_retries=1)


def send(client, request, stream):
    fields = {key: request[key] for key in ("model", "max_tokens", "messages")}
    options = {"extra_body": {key: value for key, value in request.items() if key != "stream"}, "timeout": 60}
    if not stream:
        return client.messages.create(**fields, **options)
    with client.messages.stream(**fields, **options) as events:
        return events.get_final_message()


def plain(response):
    return response.model_dump(mode="json", exclude_none=True, exclude={"container": {"expires_at"}}, warnings=False)


@pytest.mark.parametrize("dest", ["new/folder/c.yaml", "c.json"])
def test_a_recording_becomes_a_cassette_that_replays(dest, tmp_path):
    assert convert(write(tmp_path / "r.yaml", LOOP), dest) == f"wrote 2 recorded turns to {dest}\n"
    with replay.MessagesAPI(dest) as api:
        assert send(api.client, FIRST, True).content[0].id == "toolu_1"
        assert send(api.client, SECOND, False).content[0].text == "Done ✓"
    assert api.findings == []


@pytest.mark.parametrize("to", ["cassette", "vcrpy"])
def test_secrets_reach_neither_format(to, tmp_path):
    token = noise(30)
    write(tmp_path / "pyproject.toml", "[tool.messages-replay]\nscrub = ['ACME-\\d+']")
    leaky = entry(body(f"{token} ACME-77", stream=True), sse(message(api_key())), headers={"x-api-key": token})
    convert(write(tmp_path / "r.yaml", vcrpy(leaky)), "out.yaml", "--to", to)
    [turn] = load_cassette("out.yaml").turns
    assert (turn.messages[0]["content"], turn.content[0]["text"]) == ("<scrubbed> <scrubbed>", "<scrubbed>")
    assert token not in (tmp_path / "out.yaml").read_text()


def test_it_says_what_it_left_out(tmp_path):
    write(tmp_path / "r.yaml", vcrpy(entry(), entry(url="https://other.example/"), entry(response="<html>")))
    assert "left out 1 request to other APIs; left out 1 request with no answer" in convert("r.yaml", "c.yaml")
    turns = {"faults": ["overloaded", "refusal"]}, {"error": {"status": 0}}, {"response": "Hi"}
    said = convert(write(tmp_path / "s.yaml", cassette(*turns)), "v.yaml", "--to", "vcrpy")
    assert "wrote 1 scripted turn to v.yaml; left out 2 requests with no answer to replay; left out 2 faults" in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("interactions: [", "not valid YAML"),
        (json.dumps(body()), "no response"),
        (cassette(), "no response"),
        (vcrpy(entry(url="https://other.example/")), "no response"),
        (vcrpy(entry(body(max_tokens="many"))), "cannot be saved"),
    ],
)
def test_a_failure_leaves_dest_as_it_was(content, words, tmp_path):
    dest = write(tmp_path / "dest.yaml", "precious")
    result = cli("convert", write(tmp_path / "source.yaml", content), dest)
    assert (result.exit_code, dest.read_text()) == (2, "precious")
    assert words in result.stderr


def test_a_full_disk_leaves_dest_as_it_was(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    dest = write(tmp_path / "dest.yaml", LOOP)
    before = dest.read_text()
    result = cli("convert", "parallel-site-check", dest, "--force")
    assert "No space left" in result.stderr
    assert (result.exit_code, dest.read_text(), list(tmp_path.iterdir())) == (2, before, [dest])


def test_converting_in_place_keeps_the_mode_and_a_link(tmp_path):
    file = write(tmp_path / "r.yaml", LOOP)
    file.chmod(0o600)
    (link := tmp_path / "link.yaml").symlink_to(file)
    convert(link, link)
    assert link.is_symlink()
    assert read_recording(file).cassette is not None
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="descriptors have no paths here")  # noqa: PTH112
def test_a_descriptor_that_leads_to_a_file_is_added_to(tmp_path):
    with write(tmp_path / "log.txt", "Earlier\n").open("a") as log:
        convert("parallel-site-check", f"/dev/fd/{log.fileno()}")
    written = (tmp_path / "log.txt").read_text()
    assert written.startswith("Earlier\n") and "origin: scripted" in written


def test_a_name_that_lacks_its_folder_gets_a_hint(tmp_path):
    write(tmp_path / "cassettes" / "mine.yaml", LOOP)
    assert f"did you mean `cassettes{os.sep}mine.yaml`?" in cli("convert", "mine", "out.yaml").stderr
    assert "did you mean `cassettes`?" in cli("check", "casettes").stderr


def test_a_mistyped_fault_gets_its_name_and_no_list(tmp_path):
    result = cli("convert", write(tmp_path / "c.yaml", cassette({"faults": ["overload"]})), "out.yaml")
    assert "cannot be `overload`; did you mean `overloaded`?" in result.stderr


def test_stream_is_an_option_of_vcrpy_only():
    assert cli("convert", "parallel-site-check", "c.yaml", "--stream").exit_code == 2


@pytest.mark.parametrize("name", BUNDLED)
def test_a_script_stays_a_script_there_and_back(name, tmp_path):
    convert(name, "v.yaml", "--to", "vcrpy")
    for source in (name, "v.yaml"):
        convert(source, "one.yaml")
        convert("one.yaml", "two.yaml", "--force")
        assert load_cassette("one.yaml").origin == "scripted"
        assert (tmp_path / "one.yaml").read_bytes() == (tmp_path / "two.yaml").read_bytes()
    assert cli("check", "v.yaml", "one.yaml").exit_code == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", BUNDLED)
def test_stock_vcrpy_gives_the_sdk_what_the_fake_gives(name, stream, client):
    convert(name, "v.yaml", "--to", "vcrpy", "--stream" if stream else "--no-stream")
    requests = [found.body for found in load_cassette(name).interactions(fill_in=True)]
    with replay.MessagesAPI(name) as api:
        expected = [plain(send(api.client, request, stream)) for request in requests]
    with vcr.use_cassette("v.yaml", record_mode="none") as played:
        responses = [send(client, request, stream) for request in requests]
    assert played.all_played
    assert [plain(response) for response in responses] == expected
    assert responses[0].model
    assert responses[0].usage.input_tokens
    assert all(r.container.expires_at > datetime.now(timezone.utc) for r in responses if r.container)


@pytest.mark.parametrize("serializer", ["yaml", "json"])
def test_each_request_keeps_its_own_form_and_matches_by_body(serializer, client, tmp_path):
    convert(write(tmp_path / "r.yaml", LOOP), "c.yaml")
    convert("c.yaml", f"v.{serializer}", "--to", "vcrpy")
    with vcr.use_cassette(f"v.{serializer}", record_mode="none", serializer=serializer, match_on=["uri", "body"]):
        assert send(client, SECOND, True).content[0].text == "Done ✓"
        assert plain(send(client, FIRST, False)) == {key: value for key, value in CALL.items() if value is not None}
    assert load_cassette(f"v.{serializer}").origin == "recorded"


def test_errors_counts_times_and_betas_reach_vcrpy(client, tmp_path):
    turns = [
        {"error": {"status": 529}, "at": 0},
        {"response": "Hi", "at": 5},
        {"input_tokens": 12},
        {"response": "Cut", "stream": {"end": "cut", "connection_lost": True}, "request": {"stream": True}},
    ]
    write(tmp_path / "c.yaml", cassette(*turns, recorded_at="2026-06-01T12:00:00Z", betas=["one", "two"]))
    convert("c.yaml", "v.yaml", "--to", "vcrpy")
    with vcr.use_cassette("v.yaml", record_mode="none"):
        assert send(client, body(), False).content[0].text == "Hi"
        assert client.messages.count_tokens(model="claude-sonnet-5", messages=[]).input_tokens == 12
    _, second, _, cut = yaml.safe_load((tmp_path / "v.yaml").read_text())["interactions"]
    assert second["response"]["headers"]["date"] == ["Mon, 01 Jun 2026 12:00:05 GMT"]
    assert second["request"]["headers"]["anthropic-beta"] == ["one,two"]
    assert "message_stop" not in cut["response"]["body"]["string"]


@needs_recordings
def test_a_sample_of_real_recordings_converts_and_replays_and_is_a_fixed_point(tmp_path):
    assert converted_and_replayed(list(recordings_index())[::50], tmp_path) > 15


@pytest.mark.slow
@needs_recordings
@pytest.mark.parametrize("part", range(4))
def test_every_real_recording_converts_and_replays_and_is_a_fixed_point(part, tmp_path):
    assert converted_and_replayed(list(recordings_index())[part::4], tmp_path) > 250


def converted_and_replayed(names, tmp_path):
    """test_real_recordings.py shows that the originals replay to the SDK as the API answered."""
    converted = 0
    for name in names:
        original = read_recording(RECORDINGS / name)
        if not original.found:
            continue
        convert(RECORDINGS / name, "one.yaml", "--force")
        convert("one.yaml", "two.yaml", "--force")
        assert (tmp_path / "one.yaml").read_bytes() == (tmp_path / "two.yaml").read_bytes(), name
        expected = [found.answer.message for found in original.found if found.answer and found.answer.message]
        kept = [turn.answer.message for turn in load_cassette("one.yaml").turns if turn.answer and turn.answer.message]
        assert kept == expected, name
        if "likely_edited" not in recordings_index()[name]["features"] and original.found[0].body is not ABSENT:
            assert replayed("one.yaml", original) == list(map(without_expiry, expected)), name
        converted += 1
    return converted


def without_expiry(response):
    return {key: value for key, value in response.items() if key != "request_id"} | {
        "container": (response.get("container") or {}).get("id")
    }


def replayed(file, original):
    """What the fake answers to the recording's own, unscrubbed requests. Any drift fails."""
    refused = any(found.answer and found.answer.status != 200 for found in original.found)
    api = replay.MessagesAPI(file, levels={"request-drift": "harmful"})
    responses = []
    for found in original.found:
        if found.answer and found.body is not ABSENT:
            path = "/v1/messages" + "/count_tokens" * (found.target.endpoint != "messages")
            headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "as-recorded"}
            client = api.client.with_options(max_retries=0, default_headers=headers)
            try:
                request = {key: value for key, value in in_messages_form(found).items() if key != "stream"}
                responses.append(client.post(path, body=request, cast_to=object))
                # A response of Converse names no model, so the fake gives the request's.
                if found.target.dialect == "converse":
                    assert responses[-1].pop("model") == request["model"]
            except anthropic.APIStatusError:
                assert refused
    assert "request-drift" not in {finding.rule for finding in api.findings}
    return [without_expiry(response) for response in responses if "content" in response]
