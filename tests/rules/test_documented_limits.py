"""Requests on either side of what the documentation of December 2026 allows, sent with their headers."""

import json
from contextlib import suppress

import pytest
from support import assistant, body, post, text, tool, user

import replay
from replay.cost.summary import CostSummary, cost_text
from replay.protocol.dialects import target_of
from replay.protocol.traffic import Answer, Envelope, Interaction
from replay.rules.judge import Judge
from replay.rules.rulebook import Rulebook
from replay.settings import Settings

MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
LONG_OUTPUT, ON_DEMAND, ADVISOR = "output-300k-2026-03-24", "compact-2026-09-04", "advisor-tool-2026-03-01"
INLINE = "inline-tools-2026-09-15"
SUMMARY = {"type": "compaction", "content": "We spoke of tides.", "signature": "c2lnbmVk"}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SERVER = {"type": "url", "name": "wiki", "url": "https://mcp.example.com"}
BUDGET = {"task_budget": {"type": "tokens", "total": 20_000}}
RETIRED = "claude-sonnet-4-20250514"


def judged(request, *betas, path=MESSAGES):
    with suppress(replay.FindingsError), replay.MessagesAPI(ignore="turns-unplayed") as api:
        post(api.reply("ok").url, request, path, anthropic_beta=",".join(betas) or None)
    return api.findings


def verdicts(request, *betas, path=MESSAGES):
    return [f"{finding.level}:{finding.rule}" for finding in judged(request, *betas, path=path)]


def observed(*interactions):
    judge = Judge(Rulebook(Settings()))
    for interaction in interactions:
        judge.observe(interaction)
    return judge


def answered(request, tokens=9, **fields):
    message = {"id": "msg_1", "content": [text("ok")], "stop_reason": "end_turn", "usage": {"input_tokens": tokens}}
    return Interaction(request, answer=Answer(message), **fields)


def on(model, *messages, **fields):
    return body(*messages, model=f"claude-{model}", **fields)


def advisor(model):
    return {"type": "advisor_20260301", "name": "advisor", "model": f"claude-{model}"}


def defining(definition):
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    return on("opus-5-5", "Hi", {"role": "system", "content": [addition]}, tools=[tool()])


def citing(**fields):
    place = {"document_index": 0, "document_title": "Tides", "start_char_index": 0, "end_char_index": 3}
    citation = {"type": "char_location", "cited_text": "Six", **place} | fields
    return body("When?", assistant(text("Six.", citations=[citation])), "Thanks")


def sourced(**source):
    return body(user({"type": "document", "source": source}, "Read it."))


@pytest.mark.parametrize(
    ("request_", "betas", "expected"),
    [
        (on("fable-5-2", speed="fast"), [], []),
        (on("mythos-5-2", speed="fast"), [], []),
        (on("fable-5-1", speed="fast"), [], ["rejected:param-unsupported"]),
        (on("opus-5-6", speed="fast"), [], ["advice:param-unsupported"]),
        (on("opus-4-8", speed="fast"), ["fast-mode-2026-02-01"], ["advice:param-unsupported"]),
        (on("sonnet-5", output_config=BUDGET), ["task-budgets-2026-03-13"], ["advice:param-unsupported"]),
        (on("haiku-5-5", top_p=0.99), [], []),
        (on("haiku-5-5", top_p=1), [], ["rejected:sampling-param"]),
        (on("haiku-5-5", top_p=0.99, temperature=1), [], ["rejected:temperature-with-top-p"]),
        (on("sonnet-5", top_p=1), [], []),
        (body(tools=[FETCH | {"allowed_domains": []}]), [], []),
        (body(tools=[SEARCH | {"allowed_domains": []}]), [], ["rejected:domain-invalid"]),
        (citing(document_title="t" * 500), [], []),
        (citing(document_title="t" * 501), [], ["rejected:field-range"]),
        (citing(start_char_index=-1), [], ["rejected:field-range"]),
        (body(diagnostics={"previous_message_id": "m" * 257}), [], ["rejected:field-range"]),
        (body(compaction={"type": "summarize", "instructions": "a" * 16_384}), [ON_DEMAND], []),
        (body(compaction={"type": "summarize", "instructions": "a" * 16_385}), [ON_DEMAND], ["rejected:field-range"]),
        (body(user(SUMMARY, "Go on")), [ON_DEMAND], []),
        (body(assistant(SUMMARY), "Go on"), ["compact-2026-01-12"], ["rejected:extra-field"]),
        (
            body(assistant(SUMMARY), "Go on", assistant(SUMMARY | {"signature": None}), "More"),
            [ON_DEMAND],
            ["rejected:compaction-block-misplaced"],
        ),
        (
            body("Hi", assistant(SUMMARY), "Go on", context_management={"edits": [{"type": "compact_20260112"}]}),
            [ON_DEMAND, "compact-2026-01-12"],
            ["rejected:compaction-conflict"],
        ),
        (
            on("opus-5-5", {"role": "system", "output_config": {"effort": "low"}}, compaction={"type": "summarize"}),
            [ON_DEMAND, "mid-conversation-output-config-2026-07-01"],
            ["rejected:compaction-conflict"],
        ),
        (body(mcp_servers=[]), [], ["rejected:extra-field"]),
        (body(mcp_servers=None), [], ["advice:field-type"]),
        (sourced(type="file", file_id="file_1"), [], []),
        (sourced(type="file", file_id="file-abc123"), [], ["rejected:file-id-invalid"]),
        (sourced(type="file", file_id="$FILE_ID"), [], ["advice:file-id-invalid"]),
        (defining(advisor("opus-5-5")), [INLINE, ADVISOR], []),
        (defining(advisor("opus-5-5")), [INLINE], ["rejected:beta-header-missing"]),
        (defining(advisor("sonnet-5")), [INLINE, ADVISOR], ["rejected:advisor-invalid"]),
        (defining(SEARCH | {"max_uses": 0}), [INLINE], ["rejected:field-range"]),
        (defining(SEARCH | {"allowed_domains": ["https://example.com"]}), [INLINE], ["rejected:domain-invalid"]),
    ],
)
def test_a_request(request_, betas, expected):
    assert verdicts(request_, *betas) == expected


@pytest.mark.parametrize(
    ("executor", "weakest_taken", "strongest_refused"),
    [
        ("haiku-4-5", "sonnet-4-6", "haiku-4-5"),
        ("opus-4-6", "haiku-5-5", "sonnet-4-6"),
        ("haiku-5-5", "sonnet-5", "opus-4-6"),
        ("opus-4-8", "opus-4-7", "haiku-5-5"),
        ("sonnet-5-5", "sonnet-5-5", "opus-4-8"),
        ("opus-5-5", "fable-5", "sonnet-5-5"),
        ("fable-5-1", "mythos-5-1", "opus-5-5"),
        ("fable-5-2", "mythos-5-2", "fable-5-1"),
    ],
)
def test_an_advisor_ranks_with_the_model_that_it_advises(executor, weakest_taken, strongest_refused):
    assert verdicts(on(executor, tools=[advisor(weakest_taken)]), ADVISOR) == []
    assert verdicts(on(executor, tools=[advisor(strongest_refused)]), ADVISOR) == ["rejected:advisor-invalid"]


@pytest.mark.parametrize(
    ("request_", "betas", "rule"),
    [
        (body(tools=[advisor("opus-5")]), [ADVISOR], None),
        (body(compaction={"type": "summarize"}), [ON_DEMAND], None),
        (body(mcp_servers=[SERVER]), ["mcp-client-2025-04-04"], "server-tool-counted"),
        (sourced(type="file", file_id="file_1"), [], "source-not-counted"),
        (sourced(type="url", url="https://example.com/a.pdf"), [], "source-not-counted"),
        (on("opus-5-5", tools=[tool()], tool_choice={"type": "any"}), [], "tool-choice-forced-unsupported"),
        (body(top_k=5), [], "extra-field"),
        (body(thread={"type": "create"}), ["message-threads-2026-08-12"], "extra-field"),
    ],
)
def test_counting_tokens(request_, betas, rule):
    request = {key: value for key, value in request_.items() if key != "max_tokens"}
    assert verdicts(request, *betas, path=COUNT) == ([f"rejected:{rule}"] if rule else [])


@pytest.mark.parametrize(
    ("request_", "betas", "path"),
    [
        (on("haiku-5-5", max_tokens=300_000), [LONG_OUTPUT], None),
        (on("haiku-5-5", max_tokens=300_000), [], "max_tokens"),
        (on("haiku-5-5", max_tokens=300_001), [LONG_OUTPUT], "max_tokens"),
        (on("opus-5-6", max_tokens=128_001), [LONG_OUTPUT], "max_tokens"),
        (body(billing_policy={"type": "billing_policy", "bill_to": "self"}), [], None),
        (body(billing_policy={"type": "billing_policy", "bill_to": "user_profile"}), [], "billing_policy.bill_to"),
        (body(thread={"type": "create"}), ["message-threads-2026-08-12"], "thread"),
        (on("fable-5", fallbacks="default"), ["server-side-fallback-2026-07-01"], "fallbacks"),
    ],
)
def test_an_entry_of_a_batch(request_, betas, path):
    judge = observed(Interaction(request_, envelope=Envelope(betas=tuple(betas), is_batch=True)))
    assert [finding.path for finding in judge.findings if finding.failing] == ([path] if path else [])


@pytest.mark.parametrize("content", [{"content": None}, {"content": "Looking."}, {}])
def test_untranslated_history_is_named(content):
    calls = [{"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}]
    result = {"role": "tool", "tool_call_id": "call_1", "content": "ok"}
    (finding,) = judged(body("Hi", {"role": "assistant", "tool_calls": calls} | content, result))
    assert "OpenAI" in finding.help and "`tool_use`" in finding.help


def test_what_the_agent_sdk_sends_gets_no_advice():
    betas = """claude-code-20250219 interleaved-thinking-2025-05-14 context-management-2025-06-27 effort-2025-11-24
        thinking-token-count-2026-05-13 advanced-tool-use-2025-11-20 thinking-display-updates-2026-08-18
        per-turn-control-2026-07-01 mid-conversation-tool-changes-2026-07-01"""
    request = on(
        "opus-5-6",
        "Hi",
        {"role": "system", "content": [text("The folder is empty.")], "output_config": {"effort": "medium"}},
        max_tokens=64_000,
        thinking={"type": "adaptive", "display": "updates"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    )
    assert verdicts(request, *betas.split()) == []


def on_bedrock(model_id, **fields):
    request = body(anthropic_version="bedrock-2023-05-31", **fields)
    del request["model"]
    return judged(request, path=f"/model/{model_id}/invoke")


@pytest.mark.parametrize("toolset", ["computer_toolset_20260801", "browser_toolset_20260801"])
def test_bedrock_has_the_toolsets(toolset):
    assert on_bedrock("global.anthropic.claude-opus-5-6", tools=[{"type": toolset}]) == []


def test_a_beta_that_bedrock_lacks_gets_advice():
    betas = ["interleaved-thinking-2025-05-14", "files-api-2025-04-14"]
    (finding,) = on_bedrock("us.anthropic.claude-sonnet-4-6", anthropic_beta=betas)
    assert finding.level == "advice" and betas[1] in finding.message and "invalid beta flag" in finding.notes[0]
    assert verdicts(body(), *betas) == []


def test_an_id_of_the_api_on_bedrock_is_refused_unless_a_recording_answered_it():
    (finding,) = on_bedrock("claude-sonnet-5")
    assert (finding.rule, finding.level) == ("cloud-model-id", "rejected")
    request = {key: value for key, value in body(anthropic_version="bedrock-2023-05-31").items() if key != "model"}
    recorded = answered(request, target=target_of("/model/claude-sonnet-5/invoke"))
    assert observed(recorded).findings == []


def test_a_retired_model_is_named_once_in_a_run():
    models = [RETIRED, RETIRED, "claude-3-haiku-20240307", RETIRED]
    judge = observed(*(answered(body(f"Question {n}", model=m, max_tokens=9 + n)) for n, m in enumerate(models)))
    assert [(finding.request, "was retired" in finding.message) for finding in judge.findings] == [(1, True), (3, True)]


@pytest.mark.parametrize(("words", "is_noted"), [(2, True), (2000, False)])
def test_cost_says_when_a_prompt_is_too_short_to_cache(words, is_noted):
    judge = observed(answered(body(system=[text("word " * words, cache_control={"type": "ephemeral"})]), words + 9))
    assert judge.findings == []
    assert ("too short to cache" in cost_text(CostSummary.of("run", judge, {}))) is is_noted


@pytest.mark.parametrize(("megabytes", "found"), [(31, []), (32, [("request-too-large", "advice")])])
def test_a_body_above_the_earlier_limit_is_answered_with_advice(megabytes, found):
    with replay.MessagesAPI().reply("ok") as api:
        assert post(api.url, json.dumps(body()).encode().ljust(megabytes << 20)).status_code == 200
    assert [(finding.rule, finding.level) for finding in api.findings] == found
