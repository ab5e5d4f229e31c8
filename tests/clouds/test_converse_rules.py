"""Converse's verdicts through boto3: the loop matrix, Bedrock's words, and the places that findings name."""

import base64
import json
from contextlib import suppress
from urllib.parse import quote

import botocore.session
import converse_client
import loops
import pytest
from botocore.exceptions import ClientError
from cloud_clients import PROFILE
from converse_client import CACHE_POINT, answered, converse, document, result, spec, turn, use
from recordings import entry, vcrpy, write
from support import cli, failing_rules, post

import replay
from replay.rules.converse import CONSTRAINTS, Constraint
from replay.rules.examples import PNG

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
BUDGET = {"type": "enabled", "budget_tokens": 2000}
URL = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-5/converse"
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
    (
        answered(result(), calls=[use(name="$READ")]),
        "converse-value-invalid",
        "messages.1.content.0.toolUse.name",
        "1 validation error detected: Value at 'messages.2.member.content.1.member.toolUse.name' failed to satisfy "
        "constraint: Member must satisfy regular expression pattern: [a-zA-Z0-9_-]+",
    ),
    *(
        (request, "converse-value-invalid", path, "1 validation error detected")
        for path, request in {
            "messages.0.content.1.cachePoint.type": saying("Hi", {"cachePoint": {"type": "ephemeral"}}),
            "system.1.cachePoint.type": saying("Hi", system=[{"text": "Be brief"}, {"cachePoint": {"type": "5m"}}]),
            "messages.0.content.1.document.format": saying("Read", document(format="json")),
            "messages.0.content.1.document.name": saying("Read", document("n" * 201)),
            "requestMetadata.input": saying("Hi", requestMetadata={"input": "x" * 257}),
            "guardrailConfig.guardrailVersion": saying("Hi", guardrailConfig={"guardrailVersion": "latest"}),
        }.items()
    ),
    (
        saying("Hi", additionalModelResponseFieldPaths=["stop_sequence"]),
        "converse-value-invalid",
        "additionalModelResponseFieldPaths.0",
        "additionalModelResponseFieldPaths.0: a JSON Pointer",
    ),
    (saying("Read", *map(document, "abcdef")), "converse-document-invalid", "messages", "You can't include more than"),
    (
        saying("Hi", inferenceConfig={"maxTokens": 1024}, **OLD | passing_on(thinking=BUDGET)),
        "thinking-budget",
        "additionalModelRequestFields.thinking.budget_tokens",
        MODELS,
    ),
    (
        saying("Hi", **passing_on(context_management={"edits": []})),
        "extra-field",
        "additionalModelRequestFields.context_management",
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
    assert not any(word in finding.help for word in ("`tool_result`", "`is_error", "ephemeral", "the header"))


def constraints_in(shape, ending, seen):
    yield ending, {key: shape.metadata[key] for key in Constraint._fields if key in shape.metadata}
    holder = ending.rpartition(".")[2]
    inner = {"*": getattr(shape, "member", None) or getattr(shape, "value", None)} | getattr(shape, "members", {})
    for key, member in inner.items():
        if member is not None and (holder, key, member.name) not in seen:
            seen.add((holder, key, member.name))
            yield from constraints_in(member, f"{holder}.{key}", seen)


def test_the_constraints_are_those_of_botocores_service_model():
    request = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("ConverseRequest")
    theirs = dict(constraints_in(request, "", set()))
    for ending, ours in CONSTRAINTS.items():
        own = Constraint(**theirs[ending])
        assert ours._replace(enum=set(ours.enum)) == own._replace(enum=set(own.enum)), ending


PICTURE = {"image": {"format": "png", "source": {"bytes": base64.b64decode(PNG)}}}
LARGE = document(format="docx", source={"bytes": b"PK" + bytes(4_800_000)})


@pytest.mark.parametrize(
    ("request_", "rule", "words"),
    [
        (saying("Hi", serviceTier={"type": "auto"}), "converse-value-invalid", "enum value set: [priority, default"),
        (saying("See", *[PICTURE] * 21), "converse-media-over-limit", "20 images"),
        (saying("Read", LARGE), "converse-media-over-limit", "4.5 MB"),
        (saying("Hi", **passing_on(topP=0.5)), "field-unknown", "did you mean `top_p`?"),
    ],
    ids=["tier", "images", "size", "passed on"],
)
def test_what_may_be_right_gets_advice(request_, rule, words):
    with replay.MessagesAPI() as api:
        converse(api.reply("ok").url, **request_)
    [finding] = (finding for finding in api.findings if finding.rule == rule)
    assert words in finding.message


def test_a_doubles_failure_is_explained_in_converses_words():
    with replay.MessagesAPI(expect="tool-error-unreported") as api:
        api.reply(replay.call("lookup").fails("It is down")).reply("ok")
        [call] = converse(api.url, toolConfig={"tools": [spec()]})["output"]["message"]["content"]
        with pytest.raises(replay.ToolFailure):
            api.tools.handlers["lookup"]()
        converse(api.url, **answered(result(call["toolUse"]["toolUseId"]), calls=[call]))
    assert api.findings[0].message == '`lookup` raised, and its result lacks `status: "error"`'


@pytest.mark.parametrize(("reason", "level"), [("guardrail_intervened", "advice"), ("content_filtered", "harmful")])
def test_a_call_may_run_after_a_guardrail_has_masked_some_text(reason, level, tmp_path):
    masked = {"output": {"message": turn("assistant", "Hi {NAME}", use())}, "stopReason": reason}
    ending = {"output": {"message": turn("assistant", "Done")}, "stopReason": "end_turn"}
    entries = [
        entry(saying("Hi", toolConfig={"tools": [spec()]}), masked, url=URL),
        entry(answered(result(), calls=["Hi {NAME}", use()]), ending, url=URL),
    ]
    output = cli("check", "--advice", write(tmp_path / "a.yaml", vcrpy(*entries))).output
    assert f"{level}[discarded-turn-executed]: `a` was run, although its response stopped on `{reason}`" in output


@pytest.mark.parametrize(("status", "level"), [(200, "advice"), (400, "rejected")])
def test_what_a_hidden_model_answered_is_not_called_invalid(status, level, tmp_path):
    unsigned = answered(result(), calls=[{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, use()])
    answer = {"output": {"message": turn("assistant", "Hi")}, "stopReason": "end_turn"}
    url = URL.replace("us.anthropic.claude-sonnet-5", quote(PROFILE, safe=""))
    recorded = entry(unsigned, answer if status == 200 else {"message": "No"}, url=url, status=status)
    assert f"{level}[field-required]" in cli("check", "--advice", write(tmp_path / "a.yaml", vcrpy(recorded))).output


@pytest.mark.parametrize("model", [{}, {"modelId": "us.anthropic.claude-sonnet-5"}], ids=["on the wire", "arguments"])
@pytest.mark.parametrize(
    ("written", "rules"), [(saying("Hi"), []), (answered(result()), []), (SPLIT, ["tool-results-split"])]
)
def test_a_body_alone_is_judged_as_converses(written, rules, model, tmp_path):
    (file := tmp_path / "body.json").write_text(json.dumps(written | model))
    findings = json.loads(cli("check", "--format", "json", file).stdout)["findings"]
    assert [finding["rule"] for finding in findings if finding["level"] != "advice"] == rules
    assert failing_rules(replay.check(written | model)) == rules


def test_a_body_for_the_api_whose_block_lacks_its_type_is_not_taken_for_converses():
    assert failing_rules(replay.check(saying("Hi", model="claude-sonnet-5", max_tokens=9))) == ["field-required"]


@pytest.mark.parametrize(
    "request_",
    [
        saying("Read", document("a_b (1) [2]-c"), document("other", "docx", source={"bytes": b"PK"}), CACHE_POINT),
        answered(result("a", document(), {"json": {"n": 10**30}}), "And then?", calls=[use(type="tool_use")]),
        {"messages": [turn("assistant", "Hello"), turn("user", "Hi"), turn("user", "Well?")], "system": []},
        saying({"guardContent": {"text": {"text": "Hi"}}}, guardrailConfig={"guardrailIdentifier": "a1"}),
        saying("Hi", **OLD | passing_on(thinking={"type": "enabled", "budget_tokens": 8000})),
        saying("Read", *map(document, "abcde")),
        answered(result("a", {"json": {"toolUse": {"name": "$"}}}), calls=[use(input={"document": {"format": "x"}})]),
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
    recorded = entry(SPLIT, answer if status == 200 else {"message": EXPECTED}, url=URL, status=status)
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
