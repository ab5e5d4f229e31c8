"""Converse's requests and responses through boto3: scripts, faults, recording, and the commands."""

import base64
import json
import sys
from contextlib import closing

import converse_client
import loops
import pytest
import vcr
from botocore.exceptions import ClientError, EventStreamError
from cloud_clients import ACCOUNT, BEDROCK_MODEL, PROFILE, boto3_client
from converse_client import (
    CACHE_POINT,
    TOOL_CONFIG,
    answered,
    assembled,
    content_of,
    converse,
    document,
    result,
    spec,
    turn,
    use,
)
from recordings import api_key, entry, vcrpy, write
from stand_in import real_host
from support import body, cli, text
from upstreams import as_json, recording, upstream

import replay
from replay.protocol.dialects import DIALECTS, event_stream, target_of
from replay.protocol.http import HttpReply
from replay.rules.examples import PNG

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
URL = f"{BEDROCK}/{BEDROCK_MODEL}/converse"
MARK = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
LOCATION = {"documentChar": {"documentIndex": 0, "start": 0, "end": 4}}
CITED = {"content": [{"text": "So."}], "citations": [{"title": "a", "sourceContent": [{"text": "Some"}]}]}
CITED["citations"][0]["location"] = LOCATION
CITATION = {"type": "char_location", "document_title": "a", "cited_text": "Some", "document_index": 0}
CITATION |= {"start_char_index": 0, "end_char_index": 4}
PLAIN = {"type": "text", "media_type": "text/plain", "data": "Some notes."}
# A request as it goes over the wire, and the API's form of it.
WRITTEN = {
    "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default", "ttl": "1h"}}],
    "messages": [
        turn(
            "user",
            {"guardContent": {"text": {"text": "Read"}}},
            {"image": {"format": "png", "source": {"bytes": PNG}}},
            document("a", citations={"enabled": True}, context="Old"),
            {"document": {"name": "b", "format": "pdf", "source": {"bytes": "JVBERi0="}}},
            {"searchResult": {"source": "s", "title": "t", "content": [{"text": "Found"}]}},
            {"audio": {"format": "mp3", "source": {"bytes": "AAAA"}}},
        ),
        turn(
            "assistant",
            {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "sig"}}},
            {"reasoningContent": {"redactedContent": base64.b64encode(b"hidden").decode()}},
            {"citationsContent": CITED},
            use(input={"n": 1}),
        ),
        turn("user", result("a", {"json": {"é": 1}}, status="error"), CACHE_POINT),
    ],
    "toolConfig": {"tools": [spec(description="Looks.", strict=True)], "toolChoice": {"any": {}}},
    "inferenceConfig": {"maxTokens": 9, "temperature": 0.5, "topP": 0.9, "stopSequences": ["END"]},
    "outputConfig": {
        "effort": "low",
        "textFormat": {"type": "json_schema", "structure": {"jsonSchema": {"schema": "{}"}}},
    },
    "additionalModelRequestFields": {"top_k": 3, "tools": [{"type": "bash_20250124", "name": "bash"}]},
    "guardrailConfig": {"guardrailIdentifier": "g1"},
}
TRANSLATED = {
    "model": BEDROCK_MODEL,
    "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}],
    "messages": [
        turn(
            "user",
            text("Read") | {"converse": {"guardContent": {"text": {}}}},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
            {"type": "document", "source": PLAIN, "title": "a", "context": "Old", "citations": {"enabled": True}}
            | {"converse": {"document": {"format": "txt"}}},
            {"type": "document", "title": "b"}
            | {"source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}},
            {"type": "search_result", "source": "s", "title": "t", "content": [text("Found")]},
            {"type": "converse", "converse": {"audio": {"format": "mp3", "source": {"bytes": "AAAA"}}}},
        ),
        turn(
            "assistant",
            {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
            {"type": "redacted_thinking", "data": "hidden"},
            text("So.") | {"citations": [CITATION]},
            {"type": "tool_use", "id": "a", "name": "lookup", "input": {"n": 1}},
        ),
        turn(
            "user", {"type": "tool_result", "tool_use_id": "a", "content": [text('{"é": 1}')], "is_error": True} | MARK
        ),
    ],
    "tools": [
        {"name": "lookup", "description": "Looks.", "input_schema": {"type": "object"}, "strict": True},
        {"type": "bash_20250124", "name": "bash"},
    ],
    "tool_choice": {"type": "any"},
    "max_tokens": 9,
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 3,
    "stop_sequences": ["END"],
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {}}},
    "converse": {"guardrailConfig": {"guardrailIdentifier": "g1"}},
}


def test_a_request_is_translated_both_ways():
    dialect = DIALECTS["converse"]
    messages = [*map(dialect.message, WRITTEN["messages"])]
    assert dialect.fields(target_of(URL), WRITTEN | {"messages": messages}) == TRANSLATED
    assert dialect.revised(WRITTEN, TRANSLATED) == WRITTEN
    assert dialect.revised({"messages": []}, TRANSLATED)["messages"][:2] == WRITTEN["messages"][:2]


@streamed_or_not
def test_a_script_is_served_in_converses_shapes(stream):
    blocks = [*TRANSLATED["messages"][1]["content"][:3], replay.call("lookup", city="Zoë")]
    usage = {"input_tokens": 5, "output_tokens": 7, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 0}
    with replay.MessagesAPI() as api:
        messages = [turn("user", "Read", document("a", citations={"enabled": True}))]
        response = converse(api.reply(*blocks, usage=usage).url, stream, messages=messages, toolConfig=TOOL_CONFIG)
    *others, call = content_of(response)
    assert others == [
        WRITTEN["messages"][1]["content"][0],
        {"reasoningContent": {"redactedContent": b"hidden"}},
        {"citationsContent": CITED},
    ]
    assert call == use(call["toolUse"]["toolUseId"], input={"city": "Zoë"})
    assert (response["stopReason"], response["metrics"]) == ("tool_use", {"latencyMs": 0})
    assert response["usage"] == {
        "inputTokens": 5,
        "outputTokens": 7,
        "totalTokens": 132,
        "cacheReadInputTokens": 100,
        "cacheWriteInputTokens": 20,
        "cacheDetails": [{"ttl": "5m", "inputTokens": 20}],
    }


def test_only_a_call_has_an_event_for_its_start():
    with replay.MessagesAPI() as api, closing(boto3_client(api.reply("Hi", replay.call("lookup")).url)) as client:
        events = client.converse_stream(modelId=BEDROCK_MODEL, messages=[turn("user", "Hi")], toolConfig=TOOL_CONFIG)
        names = [name.removeprefix("contentBlock") for event in events["stream"] for name in event]
    assert names == ["messageStart", "Delta", "Stop", "Start", "Delta", "Stop", "messageStop", "metadata"]


@streamed_or_not
def test_stop_reasons_and_the_fields_that_a_request_asks_for(stream):
    asking = {
        "inferenceConfig": {"stopSequences": ["END"]},
        "additionalModelResponseFieldPaths": ["/stop_sequence", "/x"],
    }
    with replay.MessagesAPI() as api:
        api.reply("One", stop_reason="stop_sequence").reply("No", stop_reason="refusal")
        stopped, refused = converse(api.url, stream, **asking), converse(api.url, stream, messages=[turn("user", "B")])
    assert (stopped["stopReason"], stopped["additionalModelResponseFields"]) == (
        "stop_sequence",
        {"stop_sequence": "END"},
    )
    assert refused["stopReason"] == "content_filtered" and "additionalModelResponseFields" not in refused


def test_faults_are_bedrocks_exceptions():
    with replay.MessagesAPI() as api:
        api.fault(replay.rate_limited()).fault(replay.stream_error()).fault(replay.cut_stream()).reply("At last")
        with pytest.raises(ClientError, match="ThrottlingException"):
            converse(api.url)
        with pytest.raises(EventStreamError, match="serviceUnavailableException"):
            converse(api.url, stream=True)
        assert "stopReason" not in converse(api.url, stream=True)
        assert content_of(converse(api.url, stream=True)) == [{"text": "At last"}]


def test_tokens_are_counted_and_the_request_is_judged():
    with replay.MessagesAPI(expect="tool-result-orphan") as api, closing(boto3_client(api.url)) as client:
        short, long = (
            client.count_tokens(modelId=BEDROCK_MODEL, input={"converse": {"messages": [turn("user", "word " * n)]}})
            for n in (1, 500)
        )
        with pytest.raises(ClientError, match="Expected toolResult blocks"):
            client.count_tokens(modelId=BEDROCK_MODEL, input={"converse": answered(result("b"))})
    assert short["inputTokens"] + 400 < long["inputTokens"]


def test_another_vendors_model_is_not_served():
    with replay.MessagesAPI() as api, pytest.raises(ClientError, match="nothing is served"):
        converse(api.url, modelId="us.amazon.nova-pro-v1:0")
    assert api.findings == []


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    return tmp_path / "converse.yaml"


@streamed_or_not
@pytest.mark.parametrize("cassette", ["parallel-site-check", "thinking-with-tools"])
def test_a_recorded_loop_plays_through_converse_and_messages(cassette, stream, file):
    with replay.MessagesAPI(cassette) as cloud, recording(file, cloud.url) as recorder:
        recorded = converse_client.run(recorder.url, stream=stream)
    for streamed in False, True:
        with replay.MessagesAPI(file, match="exact") as api:
            assert converse_client.run(api.url, stream=streamed) == recorded
        with replay.MessagesAPI(file, match="loose") as api:
            last = loops.run(api.client, stream=streamed and loops.STREAMS_THINKING)[-1]
        assert last.content[-1].text == content_of(recorded[-1])[-1]["text"]
    assert cli("check", file).exit_code == 0


def test_a_recording_of_messages_plays_through_converse_with_no_setting(file):
    tools = [{"name": "lookup", "input_schema": {"type": "object"}}]
    with replay.MessagesAPI() as cloud, recording(file, cloud.reply("Hello").url) as recorder:
        recorder.client.messages.create(**body("Hi", system="Be brief.", tools=tools))
    with replay.MessagesAPI(file) as api:
        response = converse(api.url, system=[{"text": "Be brief."}], toolConfig=TOOL_CONFIG)
    assert content_of(response) == [{"text": "Hello"}]


GUARDRAIL = f"arn:aws:bedrock:us-east-1:{ACCOUNT}:guardrail/g1"
GUARDED = {
    "messages": [turn("user", {"guardContent": {"text": {"text": "Hi", "qualifiers": ["query"]}}})],
    "guardrailConfig": {"guardrailIdentifier": GUARDRAIL, "trace": "enabled"},
}
USAGE = {"inputTokens": 9, "outputTokens": 3, "totalTokens": 12}
TRACE = {"guardrail": {"modelOutput": ["Words"], "actionReason": "Blocked."}}
BESIDE = {"usage": USAGE, "metrics": {"latencyMs": 412}, "trace": TRACE, "serviceTier": {"type": "flex"}}


def response_with(*blocks, reason="end_turn"):
    return {"output": {"message": turn("assistant", *blocks)}, "stopReason": reason, **BESIDE}


def frames_with(*pieces, reason="end_turn"):
    events = [("messageStart", {"role": "assistant", "p": "abc"})]
    events += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}) for piece in pieces]
    events += [("contentBlockStop", {"contentBlockIndex": 0}), ("messageStop", {"stopReason": reason})]
    return [event_stream.frame(*event) for event in (*events, ("metadata", BESIDE))]


def as_stream(frames):
    return HttpReply(200, {"content-type": event_stream.CONTENT_TYPE}, (frame for frame in frames))


@streamed_or_not
def test_a_guardrail_is_played_back_as_it_was_recorded(stream, file):
    blocked = response_with("Not that.", reason="guardrail_intervened")
    reply = as_stream(frames_with("Not", " that.", reason="guardrail_intervened")) if stream else as_json(blocked)
    with upstream(reply) as cloud, recording(file, cloud.url) as recorder:
        assert converse(recorder.url, stream, modelId=PROFILE, **GUARDED) == blocked
    assert ACCOUNT not in file.read_text()
    for streamed in False, True:
        with replay.MessagesAPI(file, match="exact") as api:
            assert converse(api.url, streamed, modelId=PROFILE, **GUARDED) == blocked
    with replay.MessagesAPI(file, expect="request-drift") as api:
        converse(api.url, modelId=PROFILE, **GUARDED | {"guardrailConfig": {"guardrailIdentifier": GUARDRAIL}})
    assert [(finding.path, finding.failing) for finding in api.findings] == [("guardrailConfig.trace", True)]
    with replay.MessagesAPI(file, ignore_drift=["model"]) as api:
        message = api.client.messages.create(**body("Hi")).to_dict()
    assert message["stop_reason"] == "refusal" and "converse" not in json.dumps(message)


@streamed_or_not
def test_a_guardrail_can_be_scripted(stream):
    with replay.MessagesAPI() as api:
        response = converse(api.reply("Not that.", stop_reason="guardrail_intervened", trace=TRACE).url, stream)
    assert (response["stopReason"], response["trace"]) == ("guardrail_intervened", TRACE)


def test_text_that_a_guardrail_no_longer_reads_is_a_loss(file):
    guarded = {"messages": [turn("user", "Answer this:", {"guardContent": {"text": {"text": "Hi"}}})]}
    with replay.MessagesAPI() as api:
        converse(api.reply("Hello").url, **guarded)
        api.save(file, as_played=True)
    with replay.MessagesAPI(file, expect="request-drift") as api:
        converse(api.url, messages=[turn("user", "Answer this:", "Hi")])
    assert [(finding.level, finding.change.summary) for finding in api.findings] == [
        ("harmful", "what is marked in the user's text was lost")
    ]
    with replay.MessagesAPI(file, match="exact", ignore_drift=["model", "max_tokens"]) as api:
        api.client.messages.create(**body(turn("user", text("Answer this:"), text("Hi"))))


def test_a_stream_that_broke_breaks_again(file):
    throttled = event_stream.frame("throttlingException", {"message": "Slow down."}, "exception")
    replies = as_stream([*frames_with("Hal")[:2], throttled]), as_stream(frames_with("Whole"))

    def play(url):
        with pytest.raises(EventStreamError, match=r"throttlingException.*Slow down"):
            converse(url, stream=True)
        assert converse(url, stream=True) == response_with("Whole")

    with upstream(*replies) as cloud, recording(file, cloud.url) as recorder:
        play(recorder.url)
    with replay.MessagesAPI(file) as api:
        play(api.url)


HELLO = {"messages": [turn("user", "Hi")]}


def test_a_vcrpy_stream_keeps_its_pieces_even_if_it_was_saved_as_text(tmp_path):
    damaged = b"".join(frames_with("A {", "b} é")).decode(errors="replace")
    source = write(tmp_path / "a.yaml", vcrpy(entry(HELLO, damaged, url=f"{URL}-stream")))
    assert cli("convert", source, tmp_path / "b.yaml").exit_code == 0
    with replay.MessagesAPI(tmp_path / "b.yaml") as api, closing(boto3_client(api.url)) as client:
        events = list(client.converse_stream(modelId=BEDROCK_MODEL, **HELLO)["stream"])
    assert [event["contentBlockDelta"]["delta"]["text"] for event in events[1:3]] == ["A {", "b} é"]
    assert assembled(events) == response_with("A {b} é")


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_a_cassette_of_converse_becomes_a_file_that_vcrpy_plays_to_boto3(flag, tmp_path, monkeypatch):
    betas = {"additionalModelRequestFields": {"anthropic_beta": ["effort-2025-11-24"]}}
    blocked = response_with("Not that.", reason="guardrail_intervened")
    throttled = entry(HELLO, {"message": "Slow down."}, url=URL, status=429)
    source = write(tmp_path / "a.yaml", vcrpy(throttled, entry(HELLO | betas, blocked, url=URL)))
    assert cli("convert", source, tmp_path / "b.yaml").exit_code == 0
    assert cli("convert", tmp_path / "b.yaml", tmp_path / "c.yaml", "--to", "vcrpy", flag).exit_code == 0
    matching = ["method", "path", "body"]
    with (
        real_host(monkeypatch, tmp_path) as host,
        vcr.use_cassette(str(tmp_path / "c.yaml"), record_mode="none", match_on=matching),
    ):
        with pytest.raises(ClientError, match=r"ThrottlingException.*Slow down"):
            converse(host.url, flag == "--stream")
        assert converse(host.url, flag == "--stream", **betas) == blocked


def test_a_file_for_vcrpy_keeps_the_region_of_its_source(tmp_path):
    url = URL.replace("us-east-1", "eu-west-3")
    source = write(tmp_path / "a.yaml", vcrpy(entry(HELLO, response_with("Hi"), url=url)))
    assert cli("convert", source, tmp_path / "b.json", "--to", "vcrpy").exit_code == 0
    [written] = json.loads((tmp_path / "b.json").read_text())["interactions"]
    assert written["request"]["uri"] == url


def test_check_and_cost_read_claudes_requests_and_no_other_vendors(tmp_path):
    broken, refusal = answered(result("a"), calls=[use("a"), use("b")]), {"message": "Expected toolResult blocks"}
    nova = entry(broken, response_with("Hi"), url=f"{BEDROCK}/amazon.nova-pro-v1%3A0/converse")
    entries = entry(HELLO, response_with("Hi"), url=URL), nova, entry(broken, refusal, url=URL, status=400)
    source = write(tmp_path / "a.yaml", vcrpy(*entries))
    checked = cli("check", source)
    assert checked.exit_code == 1
    assert checked.output.count("rejected[") == 1 and "checked 2 requests" in checked.output
    assert "rejected[tool-result-missing]: Expected toolResult blocks at messages.2.content" in checked.output

    def total(file):
        return next(line for line in cli("cost", file).output.splitlines() if line.startswith("total"))

    on_api = total(write(tmp_path / "api.yaml", vcrpy(entry())))
    assert total(write(tmp_path / "b.yaml", vcrpy(entries[0], nova))) == on_api and "$" in on_api


def test_a_secret_is_found_and_kept_out_wherever_converse_has_it(tmp_path):
    keys = [api_key(seed) for seed in "abc"]
    request = answered(result("a", {"json": {"key": keys[0]}}), requestMetadata={"note": keys[1]})
    response = response_with("Hi") | {"trace": {"guardrail": {"modelOutput": [keys[2]]}}}
    source = write(tmp_path / "a.yaml", vcrpy(entry(request, response, url=URL)))
    assert "3 harmful" in cli("check", source).output
    assert cli("convert", source, tmp_path / "b.yaml").exit_code == 0
    assert not any(key in (tmp_path / "b.yaml").read_text() for key in keys)


LOOP = f"""
import boto3
client, messages = boto3.client("bedrock-runtime"), {HELLO["messages"]!r}
while True:
    response = client.converse(modelId={BEDROCK_MODEL!r}, messages=messages, toolConfig={TOOL_CONFIG!r})
    if response["stopReason"] != "tool_use":
        break
    messages.append(response["output"]["message"])
    for call in [block["toolUse"] for block in messages[-1]["content"] if "toolUse" in block]:
        result = dict(toolUseId=call["toolUseId"], content=[dict(json=dict(state="fine"))])
        messages.append(dict(role="user", content=[dict(toolResult=result)]))
"""


@pytest.mark.slow
def test_a_program_is_drilled_recorded_and_run(monkeypatch, tmp_path):
    program = ["--", sys.executable, "-c", LOOP]
    with real_host(monkeypatch, tmp_path) as host, replay.MessagesAPI() as cloud:
        monkeypatch.chdir(tmp_path)
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION":
            monkeypatch.setenv(name, "dummy")
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", host.url)
        drilled = cli("drill", "--tool", "lookup", "--scenario", "one-call", "--scenario", "parallel-calls", *program)
        cloud.reply(replay.call("lookup")).reply("Found.")
        assert cli("record", "a.yaml", "--upstream", cloud.url, *program).exit_code == 0
        assert "passed: 2 requests" in cli("run", "a.yaml", *program).output
    card = [line.split() for line in drilled.output.splitlines()[:2]]
    assert card == [["one-call", "passed"], ["parallel-calls", "FAILED", "tool-results-split"]]
    assert host.seen == []
