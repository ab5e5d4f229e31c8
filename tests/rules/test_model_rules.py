"""The edges of the rules on models, parameters and built-in tools. Each rule's plain case is its example."""

import pytest
from anthropic.types.beta import BetaBrowserToolsetConfigsParam, BetaComputerToolsetConfigsParam
from support import assistant, body, text, tool, tool_result, tool_use, user

from replay.protocol.traffic import Answer, Envelope, Interaction, Target
from replay.rules.builtin_tools import MEMBERS
from replay.rules.judge import Judge
from replay.rules.media import _png
from replay.rules.rulebook import Rulebook
from replay.settings import Settings

HAIKU, RETIRED = "claude-haiku-4-5", "claude-sonnet-4-20250514"
BUDGET = {"type": "enabled", "budget_tokens": 4096}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
BROWSER, COMPUTER = {"type": "browser_toolset_20260801"}, {"type": "computer_toolset_20260801"}
OLD_COMPUTER = {"type": "computer_20251124", "name": "computer", "display_width_px": 800, "display_height_px": 600}
SERVER = {"type": "url", "name": "wiki", "url": "https://mcp.example.com"}
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "wiki"}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "from-elsewhere"}
SUMMARY = {"type": "compaction", "content": "So far, nothing."}
FORMAT = {"format": {"type": "json_schema", "schema": {"type": "string"}}}
TAB = {"tab_id": "1", "title": "One", "url": "https://example.com/", "active": True}


def findings(*interactions):
    judge = Judge(Rulebook(Settings(ignore=("cache-not-used",))))
    for interaction in interactions:
        judge.observe(interaction if isinstance(interaction, Interaction) else Interaction(interaction))
    return judge.findings


def verdicts(*interactions):
    return [(finding.rule, finding.level.value) for finding in findings(*interactions)]


def recorded(request, input_tokens=10, **usage):
    message = {"id": "msg_1", "content": [text("ok")], "stop_reason": "end_turn"}
    return Interaction(request, answer=Answer(message | {"usage": {"input_tokens": input_tokens, **usage}}))


def refused(request, status, message):
    return Interaction(request, answer=Answer.error(status, message))


def with_betas(request, *betas):
    return Interaction(request, envelope=Envelope(betas=betas))


def test_a_retired_model_is_refused_with_its_replacement():
    counting = Interaction({"model": RETIRED, "messages": body()["messages"]}, Target("count_tokens"))
    for request in (body(model=RETIRED), counting, refused(body(model=RETIRED), 404, f"model: {RETIRED}")):
        (finding,) = findings(request)
        assert (finding.level, finding.message) == ("rejected", f"model: {RETIRED}")
        assert "2026-06-15" in finding.notes[0] and "claude-sonnet-4-6" in finding.notes[1]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (recorded(body(model=RETIRED)), "was retired"),
        (refused(body(model=RETIRED), 529, "Overloaded"), "was retired"),
        (Interaction(body(model=RETIRED), envelope=Envelope(has_key=True)), "was retired"),
        (body(model="claude-sonnet-4@20250514"), "was retired"),
        (body(model="claude-opus-4-5"), "2027-01-22"),
        (body(model="claude-sonnet-4-5"), "2026-11-30"),
        (body(model="claude-sonet-4-6"), "did you mean `claude-sonnet-4-6`?"),
        (body(model="claude-opus-4.8"), "did you mean `claude-opus-4-8`?"),
        (body(model="claude-sonnet-5-20260630"), "did you mean `claude-sonnet-5`?"),
        (body(model="my-deployment"), "not a model that we know"),
    ],
)
def test_other_doubtful_models_get_advice(request_, words):
    (finding,) = findings(request_)
    assert (finding.rule, finding.level) == ("model-unknown", "advice")
    assert words in finding.message


def test_a_recording_vouches_only_for_its_own_model():
    assert set(verdicts(recorded(body(model=RETIRED)), body("Next", model=RETIRED))) == {("model-unknown", "advice")}
    assert verdicts(recorded(body()), body("Next", model=RETIRED)) == [("model-unknown", "rejected")]
    assert verdicts(refused(body(model="typo"), 404, "model: typo")) == [("model-unknown", "rejected")]


def words(thousands):
    return "word " * (thousands * 1000)


@pytest.mark.parametrize(("thousands", "levels"), [(195, []), (215, ["advice"]), (235, ["rejected"])])
def test_the_window_allows_for_the_error_of_the_estimate(thousands, levels):
    assert verdicts(body(words(thousands), model=HAIKU)) == [("prompt-too-long", level) for level in levels]


def test_a_recorded_count_comes_before_the_estimate():
    long = body(words(300), model=HAIKU)
    assert verdicts(recorded(long, 190_000)) == []
    assert verdicts(recorded(long, 300_000)) == [("prompt-too-long", "advice")]
    message = "prompt is too long: 200001 tokens > 200000 maximum"
    assert [finding.message for finding in findings(refused(body(model=HAIKU), 400, message))] == [message]
    grown = body("Hi", assistant("ok"), words(20), model=HAIKU)
    assert verdicts(recorded(body("Hi", model=HAIKU), 190_000), grown) == [("prompt-too-long", "rejected")]
    searched = {"server_tool_use": {"web_search_requests": 9}}
    assert verdicts(recorded(body(model=HAIKU), 900_000, **searched), recorded(long, 900_000, **searched)) == []


def test_what_the_api_may_leave_out_is_not_refused():
    long = words(900)
    assert verdicts(body(long, assistant("ok"), "More")) == [("prompt-too-long", "rejected")]
    assert verdicts(body(long, assistant(SUMMARY, "ok"), "More")) == []
    assert verdicts(body(long, context_management={"edits": [{"type": "compact_20260112"}]})) == []
    assert verdicts(body("Hi", assistant(THOUGHT | {"thinking": long}, "ok"), "More")) == [
        ("prompt-too-long", "advice")
    ]


def test_a_budget_above_max_tokens_needs_interleaved_thinking():
    request = body(model="claude-sonnet-4-6", thinking=BUDGET)
    assert verdicts(with_betas(request, "interleaved-thinking-2025-05-14")) == []
    assert verdicts(recorded(request)) == []
    assert verdicts(request) == [("thinking-budget", "advice")]
    assert verdicts(with_betas(request)) == verdicts(request | {"model": HAIKU}) == [("thinking-budget", "rejected")]


def test_a_recording_of_fast_mode_outlives_it():
    request = body(model="claude-opus-4-7", speed="fast")
    assert verdicts(recorded(request, speed="fast")) == [("param-unsupported", "advice")]


@pytest.mark.parametrize("lost", [{"signature": ""}, {"signature": None}])
def test_a_lost_signature_names_the_event_that_carries_it(lost):
    (finding,) = findings(body("Hi", assistant(THOUGHT | lost, "ok"), "More"))
    assert "signature_delta" in " ".join([finding.help, *finding.notes])


def test_an_old_tool_reference_breaks_when_its_tool_is_dropped():
    found = {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "a"}],
    }
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_regex", "input": {}}
    result = {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found}
    history = ("Hi", assistant(search, result, "ok"), "More")
    first, later = body(*history, tools=[tool("a")]), body(*history, assistant("ok"), "Again", tools=[tool("b")])
    assert [(f.rule, f.request) for f in findings(first, later)] == [("tool-reference-unknown", 2)]


def advisor(model, **fields):
    return [{"type": "advisor_20260301", "name": "advisor", "model": model, **fields}]


def changing(*tools, model="claude-opus-5", **fields):
    changes = [{"type": "tool_addition", "tool": changed} for changed in tools]
    return body("Hi", {"role": "system", "content": changes}, model=model, **{"tools": [tool()], **fields})


def named(name):
    return {"type": "tool_reference", "name": name}


def browsing(member, *content, toolset="browser", **result):
    call = tool_use(name=member, toolset_name=toolset)
    reply = user(tool_result(content=list(content), **{"toolset_name": toolset, **result}))
    return body("Hi", assistant(call), reply, tools=[BROWSER])


def state(*tabs, **fields):
    return {"type": "browser_state", "tabs": list(tabs), **fields}


def edits(*kinds, **fields):
    return body(context_management={"edits": [{"type": kind} for kind in kinds]}, **fields)


def every_member(**config):
    return COMPUTER | {"configs": dict.fromkeys(BetaComputerToolsetConfigsParam.__annotations__, config)}


CLOSED = {"type": "object", "additionalProperties": False}
OPENED = [{"type": "tab_opened", "tab_id": "1"}]
DOWNLOAD = {"type": "download_started", "download_id": "d", "url": "https://example.com/a"}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
REFUSED = {
    "max-tokens-too-high": [
        body(model="claude-opus-5-6", max_tokens=128_001),
        with_betas(body(model=HAIKU, max_tokens=128_000), "output-128k-2025-02-19"),
        with_betas(body(max_tokens=300_000), "output-300k-2026-03-24"),
        body(model="claude-fable-5", fallbacks=[{"model": "claude-opus-5", "max_tokens": 128_001}]),
    ],
    "thinking-type-unsupported": [
        body(model="claude-sonnet-5-5", thinking={"type": "disabled"}),
        body(model="claude-sonnet-5-6", thinking={"type": "between_tools"}),
    ],
    "thinking-with-sampling": [
        body(model="claude-opus-4-6", thinking={"type": "adaptive"}, top_k=5),
        body(model="claude-opus-4-6", thinking={"type": "adaptive"}, top_p=0.94),
    ],
    "effort-unsupported": [
        body(model=HAIKU, output_config={"effort": "low"}),
        body(model="anthropic.claude-opus-4-5-20251101-v1:0", output_config={"effort": "max"}),
    ],
    "param-unsupported": [
        body(speed="fast"),
        body(model="claude-sonnet-4@20250514", tools=[tool(strict=True, input_schema=CLOSED)]),
        body(model="claude-opus-4-6", output_config={"task_budget": {"type": "tokens", "total": 20_000}}),
        body(
            model="claude-sonnet-4@20250514",
            output_config={"format": {"type": "json_schema", "schema": {"type": "string"}}},
        ),
    ],
    "tool-version-unsupported": [
        body(model="claude-opus-5-5", tools=[OLD_COMPUTER]),
        body(model="global.anthropic.claude-opus-5-6", tools=[OLD_COMPUTER]),
        body(model="claude-opus-4-7", tools=[BROWSER]),
    ],
    "domain-invalid": [body(tools=[SEARCH | {"blocked_domains": list_}]) for list_ in (["https://a.com"], [""], [])],
    "user-location-empty": [body(tools=[SEARCH | {"user_location": {"type": "approximate", "city": None}}])],
    "fallback-credit-conflict": [
        body("Hi", assistant("So "), fallback_credit_token="token"),
        body("Hi", assistant("So"), fallback_credit_token="token", tools=[tool()], tool_choice={"type": "any"}),
        body("Hi", assistant("So"), fallback_credit_token="token", output_config=FORMAT),
    ],
    "container-without-code-tool": [body(container={"id": "container_1"}, tools=[tool(), SEARCH])],
    "advisor-invalid": [
        body(tools=advisor("claude-opus-4-6")),
        body(tools=advisor("claude-opus-5", max_tokens=128_001)),
    ],
    "mcp-server-invalid": [body(mcp_servers=[SERVER, SERVER])],
    "mcp-toolset-mismatch": [
        body(mcp_servers=[SERVER], tools=[TOOLSET, TOOLSET]),
        with_betas(body(mcp_servers=[SERVER]), "mcp-client-2025-11-20"),
    ],
    "tool-change-unsupported": [changing(named("lookup"), model="claude-sonnet-5")],
    "tool-change-invalid": [
        changing({"type": "mcp_toolset_reference", "server_name": "wiki"}),
    ],
    "toolset-invalid": [
        body(tools=[COMPUTER | {"configs": {"navigate": {}}}]),
        body(tools=[every_member(enabled=False)]),
        body(tools=[every_member(defer_loading=True) | {"cache_control": {"type": "ephemeral"}}]),
        body(tools=[BROWSER, BROWSER]),
        with_betas(body(tools=[BROWSER]), "fine-grained-tool-streaming-2025-05-14"),
        body(tools=[BROWSER, tool("browser")]),
        body(tools=[BROWSER], tool_choice={"type": "tool", "name": "zoom"}),
    ],
    "toolset-result-invalid": [
        browsing("find", DOCUMENT),
        browsing("zoom", DOCUMENT, toolset="computer"),
        browsing("find", toolset=None, toolset_name="browser"),
    ],
    "browser-state-invalid": [
        browsing("find", state(TAB), state(TAB)),
        browsing("find", state(TAB), toolset=None),
        browsing("find", state(TAB, TAB | {"active": False})),
        browsing("find", state(TAB, state_changes=[])),
        browsing("find", state(state_changes=OPENED)),
        browsing("find", state(TAB, state_changes=[DOWNLOAD, DOWNLOAD])),
        browsing("find", state(TAB | {"title": "Two\nlines"})),
        browsing("new_tab", state(TAB)),
    ],
    "context-edit-invalid": [
        edits("clear_tool_uses_20250919", "clear_thinking_20251015"),
        edits("clear_thinking_20251015", model="claude-opus-4-8"),
    ],
    "compaction-conflict": [
        edits("compact_20260112") | {"messages": [assistant(SUMMARY | {"signature": "s"}), user("Go on")]},
        body(compaction={"type": "summarize"}, tools=[tool()], tool_choice={"type": "any"}),
    ],
    "thinking-block-last": [body("Hi", assistant(THOUGHT))],
}
ACCEPTED = [
    Interaction(body(max_tokens=300_000), envelope=Envelope(betas=("output-300k-2026-03-24",), is_batch=True)),
    Interaction(body(max_tokens=300_000), envelope=Envelope(is_batch=True)),
    body("Hi", assistant("So"), fallback_credit_token="token"),
    body("Hi", assistant("So "), fallback_credit_token={"token": "token", "mode": "best_effort"}),
    body(fallback_credit_token="token", output_config=FORMAT),
    body(container="container_1", tools=[SEARCH | {"type": "web_search_20260209"}]),
    body(tools=[COMPUTER | {"allowed_callers": ["direct"]}]),
    body(top_k=-1),
    body(model="claude-opus-4-6", speed="fast"),
    body(model="claude-opus-4-6", thinking={"type": "adaptive"}, top_p=0.95),
    body(model="claude-opus-4-8", thinking={"type": "disabled"}, output_config={"effort": "max"}),
    body(model="claude-fable-5", fallbacks="default"),
    body(model="us.anthropic.claude-opus-5-5", tools=[OLD_COMPUTER]),
    body(tools=[SEARCH | {"allowed_domains": ["a.com/*/news"], "blocked_domains": None}]),
    body(tools=advisor("claude-from-the-future", max_tokens=999_999)),
    body(mcp_servers=[SERVER]),
    body(tools=[COMPUTER, BROWSER, tool("zoom")], tool_choice={"type": "tool", "name": "zoom"}),
    changing({"type": "tool_definition", "definition": tool("new")}, named("new")),
    with_betas(
        changing({"type": "tool_definition", "definition": TOOLSET}, mcp_servers=[SERVER]),
        *("mcp-client-2026-09-15", "inline-tools-2026-09-15", "mid-conversation-tool-changes-2026-07-01"),
    ),
    browsing("new_tab", state(TAB, state_changes=OPENED)),
    browsing("new_tab", text("The browser has closed."), is_error=True),
    edits("clear_thinking_20251015", "clear_tool_uses_20250919"),
    body("Hi", assistant(THOUGHT), assistant("ok"), "More"),
    body("Hi", assistant(SUMMARY, "ok"), "More", assistant(SUMMARY, "ok"), "More"),
]


@pytest.mark.parametrize(("name", "request_"), [(name, one) for name, many in REFUSED.items() for one in many])
def test_refused(name, request_):
    assert [finding.rule for finding in findings(request_) if finding.failing] == [name]


@pytest.mark.parametrize("request_", ACCEPTED)
def test_accepted(request_):
    assert verdicts(request_) == []


def test_the_members_of_the_toolsets_are_the_sdks():
    assert {kind: set(members) for kind, members in MEMBERS.items()} == {
        COMPUTER["type"]: set(BetaComputerToolsetConfigsParam.__annotations__),
        BROWSER["type"]: set(BetaBrowserToolsetConfigsParam.__annotations__),
    }


def test_an_image_that_may_not_be_resized_must_fit_every_fallback():
    picture = _png(1920, 1080) | {"transformations": {"oversized_image": "error"}}
    request = body(user(picture), model="claude-opus-4-8")
    assert verdicts(request | {"fallbacks": [{"model": "claude-opus-5"}]}) == []
    assert verdicts(request | {"fallbacks": [{"model": "claude-sonnet-4-6"}]}) == [("image-needs-resizing", "rejected")]


@pytest.mark.parametrize("request_", [body(top_p=None), body(tools=[SEARCH | {"blocked_domains": []}])])
def test_what_the_api_once_accepted_is_only_advice(request_):
    assert [level for _, level in verdicts(request_) + verdicts(recorded(request_))] == ["rejected", "advice"]
