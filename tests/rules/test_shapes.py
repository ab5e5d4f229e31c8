"""Keys, types, values, limits and betas, at any depth."""

import json
from contextlib import suppress

import pytest
from recordings import entry, vcrpy, write
from support import assistant, body, cli, echo, post, text, tool, tool_result, tool_use, user

import replay

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
TOOLSET = {"type": "computer_toolset_20260801"}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}
BMP = {"type": "image", "source": {"type": "base64", "media_type": "image/bmp", "data": "Qk0="}}
ONE_TURN = {"clear_at": "next_user_message"}
REMOVAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "lookup"}}
COMPACT = {"type": "compact_20260112"}


def with_result(content):
    return body("Hi", assistant(tool_use()), user(tool_result(content=content)))


def with_system(**fields):
    return body("Hi", {"role": "system", "content": "Be brief", **fields}, model="claude-opus-5", tools=[tool()])


# The request, its rule, and the start of the API's words.
REFUSED = [
    (
        with_result([BMP]),
        "field-value",
        "messages.2.content.0.tool_result.content.0.image.source.base64.media_type: Input should be 'image/jpeg', "
        "'image/png', 'image/gif' or 'image/webp'",
    ),
    (with_result([{"type": "text"}]), "field-required", "messages.2.content.0.tool_result.content.0.text.text: Field"),
    (with_result([tool_use()]), "tool-result-content-item", "messages.2.content.0.tool_result.content.0: Input tag"),
    (with_result([text("a", annotations=None)]), "extra-field", "messages.2.content.0.tool_result.content.0.text.ann"),
    (
        body(user({"type": "image", "source": {"type": "path"}})),
        "type-unknown",
        "messages.0.content.0.image.source: In",
    ),
    (body(user({"type": "tool_reference"})), "type-unknown", "messages.0.content.0: Input tag 'tool_reference'"),
    (body(system=[BMP]), "field-value", "system.0.type: Input should be 'text'"),
    (body(system=[{"type": "text"}]), "field-required", "system.0.text: Field required"),
    (body({"role": "bot", "content": "a"}), "role-unknown", 'messages: Unexpected role "bot"'),
    (body(user("a") | {"name": "Ada"}), "extra-field", "messages.0.name: Extra inputs are not permitted"),
    (body(stop_sequences=[1]), "field-type", "stop_sequences.0: Input should be a valid string"),
    (body(container=1), "field-type", "container: Input should be a valid string or an object"),
    (body(temperature="1"), "field-type", "temperature: Input should be a valid number"),
    (body(tool_choice=None), "field-type", "tool_choice: Input should be an object"),
    (body(top_p=None), "field-type", "top_p: Input should be a valid number"),
    (
        body(tools=[SEARCH | {"max_uses": 0}]),
        "field-range",
        "tools.0.web_search_20250305.max_uses: Input should be greater than 0",
    ),
    (
        body("a", assistant(tool_use(name=""))),
        "field-range",
        "messages.1.content.0.tool_use.name: String should have at least 1",
    ),
    (body(temperature=None), "field-type", "temperature: Input should be a valid number"),
    (body(tools=[tool(description=None)]), "field-type", "tools.0.custom.description: Input should be a valid string"),
    (body(speed=1), "field-type", "speed: Input should be 'standard' or 'fast'"),
    (body(tools=[SEARCH | {"name": "s"}]), "field-value", "tools.0.web_search_20250305.name: Input should be 'web_s"),
    (body(tools=[tool(allowed_callers=["code"])]), "field-value", "tools.0.custom.allowed_callers.0: Input should be"),
    (body(tools=[TOOLSET | {"strict": True}]), "extra-field", "tools.0.computer_toolset_20260801.strict: Extra"),
    (
        body(tools=[{"type": "mcp_toolset", "mcp_server_name": "a", "configs": {"b": {"enabled": 1}}}]),
        "field-type",
        "tools.0.mcp_toolset.configs.b.enabled: Input should be a valid boolean",
    ),
    (body(thinking={"type": "adaptive", "budget_tokens": 2000}), "extra-field", "thinking.adaptive.budget_tokens: Ex"),
    (
        body(container={"skills": [{"type": "mine", "skill_id": "a"}]}),
        "field-value",
        "container.skills.0.type: Input should be 'anthropic' or 'custom'",
    ),
    (body(thread={"type": "start"}), "type-unknown", "thread: Input tag 'start'"),
    (body(fallbacks=[{"model": "claude-opus-5", "top_k": 1}]), "extra-field", "fallbacks.0.top_k: Extra inputs"),
    (body(tools=[TOOLSET | {"configs": {"zoom": {"on": 1}}}]), "extra-field", "tools.0.computer_toolset_20260801.conf"),
    (with_system(content=[]), "system-message-invalid", "messages.1: system content must contain at least one block"),
    (with_system(**ONE_TURN, output_config={"effort": "low"}), "system-message-invalid", "messages.1: output_config"),
    (with_system(**ONE_TURN, content=[REMOVAL]), "system-message-invalid", "messages.1: a turn-scoped system message"),
    (body(model=""), "field-range", "model: String should have at least 1 character"),
    (body(max_tokens=-1), "field-range", "max_tokens: must be greater than or equal to 0"),
    (
        body(server_timeout_minutes=61),
        "field-range",
        "server_timeout_minutes: Input should be less than or equal to 60",
    ),
    (
        body(metadata={"user_id": "a" * 513}),
        "field-range",
        "metadata.user_id: String should have at most 512 characters",
    ),
    (body(fallbacks=[{"model": "claude-opus-5"}] * 4), "field-range", "fallbacks: List should have at most 3 items"),
    (body(tools=[ADVISOR | {"max_tokens": 1023}]), "field-range", "tools.0.advisor_20260301.max_tokens: Input should"),
    (
        body(context_management={"edits": [COMPACT | {"trigger": {"type": "input_tokens", "value": 49_999}}]}),
        "field-range",
        "context_management.edits.0.compact_20260112.trigger.value: Input should be greater than or equal to 50000",
    ),
    (body(stop_sequences=[""]), "stop-sequence-invalid", "stop_sequences: each stop sequence must be non-empty"),
    (body(stop_sequences=["a" * 2501]), "stop-sequence-invalid", "stop_sequences: total length: 0..2,500"),
]


@pytest.mark.parametrize(("request_body", "rule", "words"), REFUSED, ids=[words[:70] for *_, words in REFUSED])
def test_refused_in_the_apis_words(request_body, rule, words):
    [finding] = replay.check(request_body)
    assert (finding.rule, finding.level) == (rule, "rejected")
    assert finding.message.startswith(words)


@pytest.mark.parametrize(
    ("request_body", "rule", "path", "hint"),
    [
        (body(temprature=1), "field-unknown", "temprature", "did you mean `temperature`?"),
        (body(user(text("a", citation=[]))), "field-unknown", "messages.0.content.0.citation", "`citations`?"),
        (body(user({"type": "txt"})), "type-unfamiliar", "messages.0.content.0.type", "`text`?"),
        (with_result([{"type": "img"}]), "type-unfamiliar", "messages.2.content.0.content.0.type", "`image`?"),
        (body(tools=[{"type": "memory_20300101"}]), "type-unfamiliar", "tools.0.type", "`memory_20250818`?"),
        (body(thinking={"type": "adaptiv"}), "type-unfamiliar", "thinking.type", "`adaptive`?"),
        (body(metadata=None), "field-type", "metadata", "is null"),
        (body(effort="low"), "field-unknown", "effort", "did you mean `output_config.effort`?"),
        (
            body(thinking={"type": "adaptive", "effort": "low"}),
            "field-unknown",
            "thinking.effort",
            "`output_config.effort`",
        ),
    ],
)
def test_the_unfamiliar_gets_advice_that_names_the_nearest(request_body, rule, path, hint):
    [finding] = replay.check(request_body)
    assert (finding.rule, finding.level, finding.path) == (rule, "advice", path)
    assert hint in finding.message


def test_a_request_in_which_everything_is_unknown_is_legal():
    request = body(
        user({"type": "hologram", "x": 1}, {"type": "hologram"}),
        assistant("{"),
        model="claude-new-9",
        max_tokens=10**6,
        temperature=0,
        novel=[1],
        tools=[{"type": "teleport_20300101", "name": "teleport"}],
        thinking={"type": "deep"},
    )
    findings = replay.check(request)
    assert {finding.level for finding in findings} == {"advice"}
    assert sum("hologram" in finding.message for finding in findings) == 1


@pytest.mark.parametrize(
    "request_body",
    [
        with_result(None),
        body(tools=[tool(type=None)], stop_sequences=["a" * 2500], metadata={"user_id": '{"host":"a@b"}'}),
        body(tools=[TOOLSET | {"allowed_callers": ["direct"], "configs": {"type": {"enabled": True}}}]),
        body(tools=[SEARCH | {"max_uses": None, "user_location": None}]),
        body(model="claude-haiku-4-5", top_k=-1),
        body(tools=[ADVISOR], context_management={"edits": [COMPACT]}),
    ],
)
def test_legal_in_a_bare_body(request_body):
    assert replay.check(request_body) == []


def test_a_newer_version_of_code_execution_may_call_tools():
    tools = [{"type": "code_execution_20300101", "name": "code_execution"}]
    findings = replay.check(body(tools=[*tools, tool(allowed_callers=["code_execution_20300101"])]))
    assert [finding.rule for finding in findings] == ["type-unfamiliar"]


def test_a_lost_signature_is_explained():
    [finding] = replay.check(body("a", assistant({"type": "thinking", "thinking": ""}, "b"), "c"))
    assert "signature_delta" in finding.help


def test_a_value_of_the_wrong_type_has_no_range():
    assert replay.check(body(server_timeout_minutes="20"), ignore="field-type") == []


def test_a_block_that_was_issued_may_hold_what_the_sdk_does_not_know():
    failed = {"type": "web_search_tool_result_error", "error_code": "too_cold"}
    with replay.MessagesAPI() as api:
        api.reply(replay.server_call(), {"type": "web_search_tool_result", "content": failed}, "a").reply("b")
        response = post(api.url, body(tools=[SEARCH])).json()
        request = body("Hello", echo(response), "More", tools=[SEARCH])
        assert post(api.url, request).status_code == 200
    assert [finding.rule for finding in replay.check(request)] == ["field-value"]


def levels_in(file):
    return [(f["rule"], f["level"]) for f in json.loads(cli("check", file, "--format", "json").stdout)["findings"]]


def test_a_value_or_beta_that_the_api_accepted_is_not_called_invalid(tmp_path):
    request = body(service_tier="flex", inference_geo="eu", tools=[ADVISOR])
    file = write(tmp_path / "a.yaml", vcrpy(entry(request, headers={"anthropic-beta": "advisor-tool-2026-01-01"})))
    assert levels_in(file) == [("inference-geo-unknown", "advice")]
    assert answer_to(request, "advisor-tool-2026-03-01", cassette=file)[0] is None
    assert answer_to(request, cassette=file)[0].startswith("tools.0: Input tag")
    changed = request | {"system": "Be brief"}
    assert answer_to(changed, "advisor-tool-2026-03-01", cassette=file)[0].startswith("service_tier: ")


@pytest.mark.parametrize("version", ["bedrock-2023-05-31", "vertex-2023-10-16", "2026-10-21"])
def test_a_bare_cloud_body_needs_no_model(version, tmp_path):
    request = {"anthropic_version": version, "max_tokens": 9, "messages": [user("Hi")]}
    assert replay.check(request) == []
    assert replay.check(request | {"anthropic_beta": ["pdfs-2024-09-25"], "context_management": {"edits": []}}) == []
    assert levels_in(write(tmp_path / "a.json", json.dumps(request))) == []
    assert [finding.path for finding in replay.check(request | {"max_tokens": "9"})] == ["max_tokens"]
    assert answer_to(request)[0] == "model: Field required"


def answer_to(request, *betas, path="/v1/messages", cassette=None):
    with suppress(replay.FindingsError), replay.MessagesAPI(cassette) as api:
        if cassette is None:
            api.reply("ok")
        response = post(api.url, request, path, anthropic_beta=", ".join(betas) or None)
    return response.json().get("error", {}).get("message"), api.findings


def test_counting_takes_no_sampling():
    request = {"model": "claude-haiku-4-5", "messages": [user("Hi")], "temperature": 0}
    assert answer_to(request, path="/v1/messages/count_tokens")[0] == "temperature: Extra inputs are not permitted"


# The request, the betas that are not enough, the one that is lacking, and the start of the API's words.
LACKING = [
    (body(tools=[ADVISOR]), [], "advisor-tool-2026-03-01", "tools.0: Input tag 'advisor_20260301'"),
    (body(tools=[ADVISOR]), ["advisor-tool-2026-01-01"], "advisor-tool-2026-03-01", "tools.0: Input tag"),
    (body(resumption={"type": "enabled"}), ["pdfs-2024-09-25"], "resumption-2026-10-08", "resumption: Extra inputs"),
    (
        body(context_management={"edits": [COMPACT]}),
        ["context-management-2025-06-27"],
        "compact-2026-01-12",
        "context_management.edits.0: Input tag 'compact_20260112'",
    ),
    (
        body(model="claude-opus-5", fallbacks="default"),
        ["server-side-fallback-2026-06-01"],
        "server-side-fallback-2026-07-01",
        "fallbacks: Input should be a valid array",
    ),
    (body(model="claude-opus-5", speed="fast"), [], "fast-mode-2026-02-01", "speed: Extra inputs are not permitted"),
    (
        body(thinking={"type": "adaptive", "display": "updates"}),
        [],
        "thinking-display-updates-2026-08-18",
        "thinking.adaptive.display: Input should be 'summarized', 'omitted'",
    ),
    (
        body("a", {"role": "system", "content": "b", "clear_at": "never"}, model="claude-opus-5"),
        [],
        "mid-conversation-system-clear-at-2026-08-21",
        "messages.1.clear_at: Extra inputs are not permitted",
    ),
]


@pytest.mark.parametrize(("request_body", "others", "beta", "words"), LACKING)
def test_a_beta_feature_needs_its_header_and_the_help_names_it(request_body, others, beta, words):
    message, [finding] = answer_to(request_body, *others)
    assert message.startswith(words)
    assert f"anthropic-beta: {beta}" in finding.help
    assert answer_to(request_body, *others, beta)[0] is None
    assert replay.check(request_body) == []


def test_an_unknown_beta_may_be_the_one_that_a_feature_needs():
    message, findings = answer_to(body(tools=[ADVISOR]), "advisor-tool-2027-01-01")
    assert message is None
    assert [(f.rule, f.level) for f in findings] == [("beta-header-missing", "advice"), ("beta-unknown", "advice")]
    assert "did you mean `advisor-tool-2026-03-01`?" in findings[1].message


@pytest.mark.parametrize(("first_beta", "status"), [(None, 200), ("compact-2026-01-12", 400)])
def test_an_issued_beta_block_is_refused_only_once_its_header_is_dropped(first_beta, status):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.reply({"type": "compaction", "content": "So far"}, "a").reply("b")
        response = post(api.url, body(), anthropic_beta=first_beta).json()
        second = post(api.url, body("Hello", echo(response), "More"))
    assert second.status_code == status


def test_advice_is_bounded_and_repeats_hide_no_refusal():
    assert len(replay.check(body(**{f"key{n}": 1 for n in range(300)}))) == 200
    assert [finding.rule for finding in replay.check(body(user(*[text("a", mine=1)] * 300, BMP)))] == ["field-value"]
