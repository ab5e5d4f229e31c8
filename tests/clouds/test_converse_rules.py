"""Converse's verdicts through boto3: the loop matrix, Bedrock's words, and the places that findings name."""

from contextlib import suppress

import converse_client
import loops
import pytest
from botocore.exceptions import ClientError
from converse_client import CACHE_POINT, answered, converse, document, result, spec, turn, use
from recordings import entry, vcrpy, write
from support import cli, failing_rules, post

import replay

# Converse has no server tools, and takes an object as a result.
BUGS = {
    bug: case
    for bug, case in loops.BUGS.items()
    if case[0] in ("parallel-site-check", "thinking-with-tools") and bug != "dict-content"
} | {
    "list-content": ("parallel-site-check", "converse-value-invalid"),
    "drops-tool-config": ("parallel-site-check", "converse-tool-config-missing"),
}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@streamed_or_not
@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_trips_its_rule_and_no_other(bug, stream):
    cassette, rule = BUGS[bug]
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI(cassette) as api, suppress(ClientError):
        converse_client.run(api.url, bug, stream)
    assert failing_rules(raised.value.findings) == [rule]


@streamed_or_not
@pytest.mark.parametrize("change", [None, "other-output", "reworded-prompt", "reversed-results", "dict-content"])
@pytest.mark.parametrize("cassette", ["parallel-site-check", "thinking-with-tools"])
def test_harmless_changes_pass(cassette, change, stream):
    with replay.MessagesAPI(cassette) as api:
        responses = converse_client.run(api.url, change, stream)
    assert len(responses) > 1 and responses[-1]["stopReason"] == "end_turn"


def saying(*blocks, **fields):
    return {"messages": [turn("user", *blocks)], **fields}


def passing_on(**fields):
    return {"additionalModelRequestFields": fields}


TWO = [use("a"), use("b")]
SPLIT = answered(result("a"), calls=TWO)
SPLIT["messages"] = [*SPLIT["messages"], turn("user", result("b"))]
THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "from-elsewhere"}}}
VIDEO = {"video": {"format": "mp4", "source": {"bytes": b"film"}}}
IN_S3 = {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/a.png"}}}}
OLD = {"modelId": "us.anthropic.claude-sonnet-4-5-20250929-v1:0"}
MODELS = "The model returned the following errors: "
EXPECTED = "Expected toolResult blocks at messages.2.content for the following Ids: b"
REFUSED = [
    (answered(result("a"), calls=TWO), "tool-result-missing", "messages.2", EXPECTED),
    (SPLIT, "tool-results-split", "messages.3", EXPECTED),
    (answered(result("c"), calls=[use("b")]), "tool-result-orphan", "messages.2.content.0.toolResult", EXPECTED),
    (
        answered(result("a"), CACHE_POINT, result("c")),
        "tool-result-orphan",
        "messages.2.content.2.toolResult",
        "The number of toolResult blocks at messages.2.content exceeds the number of toolUse blocks",
    ),
    (
        answered(result(), result()),
        "tool-result-duplicate",
        "messages.2.content.1.toolResult",
        "The toolResult blocks at messages.2.content contain duplicate Ids: a",
    ),
    (
        answered(result(), calls=[use(), use()]),
        "tool-use-id-duplicate",
        "messages.1.content.1.toolUse",
        "The toolUse blocks at messages.1.content contain duplicate Ids: a",
    ),
    (answered("Here", result()), "tool-result-not-first", "messages.2.content.0.text", f"{MODELS}messages.2: `tool_"),
    (
        {"messages": answered(result())["messages"]},
        "converse-tool-config-missing",
        "toolConfig.tools",
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
    ),
    (
        answered(result("a", {"text": ""})),
        "converse-content-empty",
        "messages.2.content.0.toolResult.content.0.text",
        f"{MODELS}messages: text content blocks must be non-empty",
    ),
    (
        {"messages": [turn("user", "Hi"), turn("assistant"), turn("user", "Well?")]},
        "converse-content-empty",
        "messages.1",
        "The content field in the Message object at messages.1 is empty.",
    ),
    (saying(), "user-content-empty", "messages.0", "The content field in the Message object at messages.0 is empty."),
    (
        saying("Hi", CACHE_POINT, ""),
        "text-empty",
        "messages.0.content.2.text",
        "The text field in the ContentBlock object at messages.0.content.2 is blank.",
    ),
    (
        saying(" "),
        "text-whitespace",
        "messages.0",
        "The text field in the ContentBlock object at messages.0.content.0 ",
    ),
    (
        answered(result("a", {"json": [1]})),
        "converse-value-invalid",
        "messages.2.content.0.toolResult.content.0.json",
        "The format of the value at messages.2.content.0.toolResult.content.0.json is invalid.",
    ),
    (
        answered(result(), calls=[use(input="{}")]),
        "tool-use-input-not-object",
        "messages.1.content.0.toolUse.input",
        "The format of the value at messages.1.content.0.toolUse.input is invalid.",
    ),
    (
        answered(result(status="failed")),
        "is-error-not-boolean",
        "messages.2.content.0.toolResult.status",
        "1 validation error detected: Value at 'messages.3.member.content.1.member.toolResult.status' failed",
    ),
    (
        saying("Hi", toolConfig={"tools": [spec("n" * 65)]}),
        "converse-value-invalid",
        "toolConfig.tools.0.toolSpec.name",
        "1 validation error detected: Value at 'toolConfig.tools.1.member.toolSpec.name' failed",
    ),
    (
        saying("Hi", toolConfig={"tools": [spec(), CACHE_POINT, spec()]}),
        "tool-name-duplicate",
        "toolConfig.tools.2.toolSpec.name",
        "The tool lookup is already defined at toolConfig.tools.2.",
    ),
    (
        saying("Hi", toolConfig={"tools": [spec()], "toolChoice": {"tool": {"name": "other"}}}),
        "tool-choice-unknown-tool",
        "toolConfig.toolChoice.tool.name",
        MODELS,
    ),
    (saying(CACHE_POINT, "Hi"), "converse-cache-point-first", "messages.0.content", "There is nothing available"),
    (
        answered(result(), calls=[THOUGHT, CACHE_POINT, use()]),
        "cache-on-ineligible-block",
        "messages.1.content.1.cachePoint",
        "Cache point cannot be inserted after reasoning block.",
    ),
    (saying("Read", document("a.txt")), "converse-document-invalid", "messages.0.content.1.document.name", "The doc"),
    (
        saying("Read", document(), document()),
        "converse-document-invalid",
        "messages.0.content.2.document.name",
        "Messages can't contain duplicate document names.",
    ),
    (saying(document()), "converse-document-invalid", "messages.0", "A text block must be included"),
    (saying("See", VIDEO, **OLD), "converse-media-unsupported", "messages.0.content.1.video", "This model doesn't"),
    (saying("See", IN_S3, **OLD), "converse-media-unsupported", "messages.0.content.1.image", "This model doesn't"),
    (saying("Hi", inferenceConfig={"maxTokens": 10**7}), "max-tokens-too-high", "inferenceConfig.maxTokens", MODELS),
    (
        saying("Hi", **OLD | passing_on(reasoning_config={"type": "enabled", "budget_tokens": 5})),
        "thinking-budget",
        "additionalModelRequestFields.reasoning_config.budget_tokens",
        MODELS,
    ),
    (
        saying("Hi", toolConfig={"tools": [spec()]}, **passing_on(tools=[{"type": "bash_20250124", "name": "sh"}])),
        "field-value",
        "additionalModelRequestFields.tools.0.name",
        MODELS,
    ),
    (saying("Hi", modelId="claude-sonnet-5"), "cloud-model-id", "modelId", "The provided model identifier is invalid"),
]


@pytest.mark.parametrize(("request_", "rule", "path", "words"), REFUSED, ids=[case[1] for case in REFUSED])
def test_a_refusal_has_bedrocks_words_and_names_the_place_as_it_was_written(request_, rule, path, words):
    with replay.MessagesAPI(expect=rule) as api, pytest.raises(ClientError) as refused:
        converse(api.url, **request_)
    [finding] = api.findings
    assert (finding.level, finding.path) == ("rejected", path)
    assert finding.message.startswith(words)
    assert refused.value.response["Error"] == {"Code": "ValidationException", "Message": finding.message}
    assert "`tool_result`" not in finding.help and "`is_error" not in finding.help


@pytest.mark.parametrize(
    "request_",
    [
        saying("Read", document("a_b (1) [2]-c"), document("other", "docx", source={"bytes": b"PK"}), CACHE_POINT),
        answered(result("a", document(), {"json": {"n": 10**30}}), "And then?", calls=[use(type="tool_use")]),
        {"messages": [turn("assistant", "Hello"), turn("user", "Hi"), turn("user", "Well?")], "system": []},
        saying({"guardContent": {"text": {"text": "Hi"}}}, guardrailConfig={"guardrailIdentifier": "a1"}),
        saying("Hi", **OLD | passing_on(thinking={"type": "enabled", "budget_tokens": 8000})),
        saying("Hi", requestMetadata={"team": "a"}, performanceConfig={"latency": "standard"}, inferenceConfig={}),
    ],
)
def test_what_converse_allows_gets_no_finding_but_about_caching(request_):
    with replay.MessagesAPI() as api:
        converse(api.reply("ok").url, **request_)
    assert [finding for finding in api.findings if not finding.rule.startswith(("cache-", "model-"))] == []


def test_a_history_that_passed_through_messages_is_judged_again_through_converse():
    with replay.MessagesAPI(expect="tool-results-split") as api:
        api.reply("ok")
        path = "/model/us.anthropic.claude-sonnet-5"
        sent = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9}
        calls = [{"type": "tool_use", "id": id, "name": "lookup", "input": {}} for id in "ab"]
        fine = [{"type": "text", "text": "fine"}]
        results = [turn("user", {"type": "tool_result", "tool_use_id": id, "content": fine}) for id in "ab"]
        messages = [turn("user", {"type": "text", "text": "Hi"}), turn("assistant", *calls), *results]
        assert post(api.url, sent | {"messages": messages}, f"{path}/invoke").status_code == 200
        assert post(api.url, SPLIT, f"{path}/converse").status_code == 400


@pytest.mark.parametrize(("status", "level"), [(400, "rejected"), (200, "harmful")])
def test_split_results_are_not_called_refused_where_a_recording_has_their_answer(status, level, tmp_path):
    answer = {"output": {"message": turn("assistant", "Hi")}, "stopReason": "end_turn"}
    url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-5/converse"
    recorded = entry(SPLIT, answer if status == 200 else {"message": EXPECTED}, url=url, status=status)
    assert f"{level}[tool-results-split]" in cli("check", write(tmp_path / "a.yaml", vcrpy(recorded))).output


def test_betas_are_read_from_the_fields_that_are_passed_on():
    computer = {"type": "computer_20251124", "name": "computer", "display_width_px": 8, "display_height_px": 8}
    model = {"modelId": "us.anthropic.claude-sonnet-4-6"}
    with replay.MessagesAPI(expect="beta-header-missing") as api:
        betas = ["computer-use-2025-11-24", "advisor-tool-2026-03-01", "web-search-2025-03-05"]
        converse(api.reply("ok").url, **model | passing_on(tools=[computer], anthropic_beta=betas))
        assert "web-search" in " ".join(f.message for f in api.findings if f.rule == "cloud-feature-unsupported")
        with pytest.raises(ClientError):
            converse(api.url, **model | passing_on(tools=[computer], anthropic_beta=["effort-2025-11-24"]))


@pytest.mark.parametrize(
    "written",
    [
        {},
        {"messages": "Hi"},
        {"messages": [None, 5, {"role": 1, "content": [3, [], {"toolUse": 1}, {"toolResult": {"content": 2}}]}]},
        {"messages": [{"role": "user", "content": "Hi"}]},
        saying({"image": {"format": 1, "source": {"bytes": 2}}}, {"reasoningContent": {"redactedContent": []}}),
        saying("Hi", toolConfig={"tools": [1, CACHE_POINT, {"toolSpec": []}], "toolChoice": 3}, system="Be brief"),
        saying("Hi", {"cachePoint": 5}, outputConfig={"textFormat": {"structure": {"jsonSchema": {"schema": "{"}}}}),
    ],
)
def test_a_misshapen_body_is_refused_with_a_finding(written):
    with pytest.raises(replay.FindingsError), replay.MessagesAPI() as api:
        assert post(api.url, written, "/model/anthropic.claude-sonnet-5/converse").status_code == 400
    assert "no-matching-turn" not in failing_rules(api.findings)
