from contextlib import suppress

import pytest
from raised_cases import RAISED
from rule_cases import (
    CASES,
    CODE,
    FOUND,
    FROM_SCRIPT,
    IMAGE,
    MARK,
    SCRIPT,
    SEARCH,
    SEARCHING,
    THOUGHT,
    THREADS,
    WAIT,
    alone,
    answered,
    from_code,
    linked,
    programmatic,
    round_trip,
    scriptable,
    strict,
    two_calls,
)
from support import assistant, body, cli, echo, post, results_for, text, tool, tool_result, tool_use, user

import replay
from replay import call, thinking
from replay.rules import RULES


def play(case):
    """The findings, and the status of the last response."""
    # A server tool alone makes a prompt long enough to cache, and few of these requests declare their tools.
    with suppress(replay.FindingsError), replay.MessagesAPI(ignore=["cache-not-used", "reply-impossible"]) as api:
        case(api)
    return api.findings, api.requests[-1].status


def test_every_rule_has_cases():
    assert {*CASES, *RAISED, *(name for name, rule in RULES.items() if rule.example)} == set(RULES)


@pytest.mark.parametrize("name", CASES)
def test_the_case_trips_its_rule_alone(name):
    findings, status = play(CASES[name](True))
    assert [(finding.rule, finding.level) for finding in findings] == [(name, RULES[name].level)]
    if name != "request-cap":
        assert status == (RULES[name].status if findings[0].level == "rejected" else 200)


@pytest.mark.parametrize("name", CASES)
def test_its_neighbour_is_clean(name):
    assert play(CASES[name](False))[0] == []


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_explains_itself(rule):
    assert rule.explanation and rule.help
    if rule.level == "rejected" and "messages-replay" not in rule.evidence:
        assert rule.evidence[0] in "ABC"
    assert rule.help in " ".join(cli("rules", rule.name).stdout.split())


def system(content="Be brief", **fields):
    return {"role": "system", "content": content, **fields}


def optional(count):
    return strict(**{f"p{n}": {"type": "string"} for n in range(count)})


def unions(count):
    names = [f"p{n}" for n in range(count)]
    return strict(required=names, **{name: {"type": ["string", "null"]} for name in names})


def enabled(budget):
    return {"model": "claude-haiku-4-5", "max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": budget}}


# Further ways to trip a rule: the request, the words on the wire, and the path in the client's own terms.
MCP_CALL = {"type": "mcp_tool_use", "id": "mcp_1", "name": "fetch", "server_name": "web", "input": {}}
WORDINGS = [
    (body(tool_choice={"type": "required"}), "tool_choice: Input tag 'required' found", "tool_choice.type"),
    (body(user({"type": "image_url"})), "messages.0.content.0: Input tag 'image_url'", "messages.0.content.0.type"),
    (body(system=[text("a"), text("")]), "system: text content blocks must be non-empty", "system.1"),
    (body(system("a"), "b", model="claude-haiku-4-5"), "use the top-level", "messages.0"),
    (body({"role": "user"}), "messages.0.content: Field required", "messages.0.content"),
    ({"model": "claude-sonnet-5", "messages": []}, "max_tokens: Field required", "max_tokens"),
    (body(tools=[tool(input_schema={"type": "array"})]), "Input should be 'object'", "tools.0.input_schema.type"),
    (body("a", assistant(MCP_CALL), "b"), "corresponding `mcp_tool_result` block", "messages.2.content.0"),
    (body("a", assistant(FOUND), "b"), "corresponding `server_tool_use` block", "messages.1.content.0"),
    (body("a", assistant(SCRIPT | {"name": "bash_code_execution"})), "no `bash_code_execution` tool", "tools"),
    (body("a", assistant(SEARCHING), tools=[CODE]), "no `web_search` tool", "tools"),
    (body(**enabled(1024) | {"max_tokens": 0}), "thinking: cannot be used when max_tokens is 0", "thinking"),
    (
        body("a", "b", assistant(tool_use()), "c", user(tool_result())),
        "messages.2: `tool_use` ids",
        "messages.3.content.0",
    ),
    (body("a", user(tool_result("x"))), "messages.0.content.1: unexpected `tool_use_id`", "messages.1.content.0"),
    (body("a", assistant(tool_use())), "immediately after: toolu_1.", "messages.1"),
    (two_calls(user(tool_result("a"), IMAGE, tool_result("b"))), "immediately after: b.", "messages.2.content.1"),
    (body("a", assistant(tool_result())), "`tool_result` blocks can only be in `user`", "messages.1.content.0"),
    (body(user(tool_use())), "`tool_use` blocks can only be in `assistant`", "messages.0.content.0"),
    (body(user("a", FOUND)), "`web_search_tool_result` blocks can only be in `assistant`", "messages.0.content.1"),
    (body("a", assistant(*[SEARCHING, FOUND] * 2, "b"), "c"), "unique per assistant turn", "messages.1.content.2"),
    (
        answered(tool_result(content=[text("a", **MARK)], **MARK)),
        "place it directly on `tool_result`",
        "messages.2.content.0.content.0.cache_control",
    ),
    (body("a", system([text("b"), text(" ")])), "system text blocks must contain non-whitespace", "messages.1"),
    (
        body("a", system([], output_config={"effort": "low"}), model="claude-fable-5"),
        "supports per-turn effort",
        "messages.1.output_config.effort",
    ),
    (body(tools=[strict(day={"format": "date"})]), "Schema type is missing", "tools.0.input_schema"),
    (
        body(output_config={"format": {"type": "json_schema", "schema": {"type": "str"}}}),
        "Unknown type 'str'",
        "output_config.format.schema",
    ),
    (body(user("a", THOUGHT)), "thinking blocks may only be in `assistant`", "messages.0.content.1"),
    (body(tools=[tool("a" * 129)]), "tools.0.custom.name: String should match", "tools.0.name"),
    (body(system=" \n"), "system: text content blocks must contain non-whitespace", "system"),
    (body("a", assistant(SEARCHING | {"id": "ws_1"})), "pattern '^srvtoolu_", "messages.1.content.0"),
    (body(" "), "must contain non-whitespace text", "messages.0"),
    (body(system(), "a"), "use the top-level 'system' parameter", "messages.0"),
    (body("a", assistant("b"), system()), "role 'system' must follow a 'user' message", "messages.2"),
    (body(user({"text": "a"})), "messages.0.content.0.type: Field required", "messages.0.content.0.type"),
    (body(user({"type": 1})), "type: Input should be a valid string", "messages.0.content.0.type"),
    (
        body({"role": "user", "content": ["a"]}),
        "messages.0.content.0: Input should be an object",
        "messages.0.content.0",
    ),
    (body({"role": "user", "content": None}), "messages.0.content: Input should be", "messages.0.content"),
    (body(tools=None), "tools: Input should be a valid array", "tools"),
    (
        body(tools=[{"name": "a"}], max_tokens="1", system=1),
        "tools.0.custom.input_schema: Field",
        "tools.0.input_schema",
    ),
    (body(user(text(1)), system=1), "messages.0.content.0.text.text: Input", "messages.0.content.0.text"),
    (body(max_tokens=True), "max_tokens: Input should be a valid integer", "max_tokens"),
    (body(temperature=-0.1), "temperature: range: 0..1", "temperature"),
    (body(top_k=5), "`top_k` is deprecated for this model.", "top_k"),
    (body(top_p=0.5), "`top_p` is deprecated for this model.", "top_p"),
    (
        answered(tool_result(), calls=[tool_use(caller=None)]),
        "caller: Input should be an object",
        "messages.1.content.0.caller",
    ),
    (answered(tool_result(content=True)), "Found a boolean", "messages.2.content.0.content"),
    (
        answered(tool_result(content=[{"n": 1}])),
        "content.0.type: Field required",
        "messages.2.content.0.content.0.type",
    ),
    (answered(tool_result(content=[None])), "content.0: Input should be an object", "messages.2.content.0.content.0"),
    (answered(tool_result(content=None, is_error=True)), "content cannot be empty", "messages.2.content.0"),
    (
        body("a", assistant(THOUGHT | {"signature": ""}, "b"), "c"),
        "Invalid `signature`",
        "messages.1.content.0.signature",
    ),
    (
        body("a", assistant({"type": "redacted_thinking", "data": ""}), "c"),
        "Invalid `data`",
        "messages.1.content.0.data",
    ),
    (
        body("a", assistant(THOUGHT | MARK, "b"), "c"),
        "thinking.cache_control: Extra",
        "messages.1.content.0.cache_control",
    ),
    (body(user("a", text("", **MARK))), "cannot be set for empty text", "messages.0.content.1.cache_control"),
    (body(cache_control="ephemeral"), "cache_control: Input should be an object", "cache_control"),
    (body(cache_control={}), "cache_control.type: Field required", "cache_control.type"),
    (
        body(cache_control={"type": "ephemeral", "ttl": "2h"}),
        "ephemeral.ttl: Input should be '5m'",
        "cache_control.ttl",
    ),
    (body(tools=[tool(input_schema={"type": "object", "anyOf": [{}]})]), "at the top level", "tools.0.input_schema"),
    (body(tools=[tool(strict=True)]), "'additionalProperties' must be explicitly", "tools.0.input_schema"),
    (
        body(tools=[tool(strict=True, input_schema=linked("Node"))]),
        "definitions: Node -> Node.",
        "tools.0.input_schema",
    ),
    (body(tools=[strict(a=True)]), "property 'properties' is not supported", "tools.0.input_schema"),
    (body(tools=[optional(25)]), "too many optional parameters (25)", "tools"),
    (body(tools=[unions(17)]), "union types (17 parameters", "tools"),
    (body(**enabled(1023)), "greater than or equal to 1024", "thinking.budget_tokens"),
    (body(model="claude-fable-5", thinking={"type": "disabled"}), '"thinking.type.disabled" is not', "thinking.type"),
    (body(user(*[IMAGE] * 601)), "601 > 600", "messages"),
    (body("a", assistant(SEARCHING)), "but no `web_search` tool was provided", "tools"),
    (programmatic(tools=[tool()]), "but no `code_execution` tool was provided", "tools"),
    (programmatic(tool_result(), "Thanks"), "only tool_result blocks are allowed", "messages.2.content.1"),
    (answered(tool_result(), calls=[SCRIPT, tool_use()], tools=[CODE]), "container_id is required", "container"),
    (
        programmatic(tool_result(status="running"), tools=[CODE, scriptable(), WAIT]),
        "direct call",
        "messages.2.content.0",
    ),
]


@pytest.mark.parametrize(("request_body", "words", "path"), WORDINGS, ids=[words for _, words, _ in WORDINGS])
def test_wording_and_place(request_body, words, path):
    [finding] = replay.check(request_body)
    assert (finding.level, finding.path) == ("rejected", path)
    assert words in finding.message


@pytest.mark.parametrize(
    ("request_body", "note"),
    [
        (answered("Here", tool_result()), "the results are there, but a `text` block comes before them"),
        (answered(tool_result("x")), "the turn before has `toolu_1` (lookup)"),
        (body("a", user(tool_result())), "the response was not appended"),
        (answered(tool_result("srvtoolu_2"), calls=[SEARCHING], tools=[SEARCH]), "which the API answers itself"),
        (
            body(*answered(tool_result())["messages"], assistant("b"), user(tool_result())),
            "not in the turn just before",
        ),
    ],
)
def test_a_note_says_what_the_apis_words_hide(request_body, note):
    assert note in replay.check(request_body)[0].notes[0]


RUNNING = [*answered(tool_result(status="running"))["messages"], assistant(tool_use("w", "wait"))]
LEGAL = {
    "open MCP call": body("a", assistant(MCP_CALL)),
    "open shell call": body("a", assistant(SCRIPT | {"name": "bash_code_execution"}), tools=[CODE], container="c"),
    "long prompt that the API edits": body(
        "word " * 800_000,
        model="claude-haiku-4-5",
        context_management={"edits": [{"type": "clear_tool_uses_20250919"}]},
    ),
    "empty warm-up": body(max_tokens=0),
    "results in another order": two_calls(user(tool_result("b"), tool_result("a"))),
    "content after results": answered(tool_result(), "Also", IMAGE),
    "calls over two messages": body(
        "a",
        assistant(tool_use("a")),
        assistant(tool_use("b")),
        two_calls(user(tool_result("a"), tool_result("b")))["messages"][2],
    ),
    "assistant first": body(assistant("a"), "b", "c"),
    "odd ids": answered(tool_result("x" * 80), calls=[tool_use("x" * 80)], tools=[]),
    "result without content": answered({"type": "tool_result", "tool_use_id": "toolu_1"}),
    "error as blocks": answered(tool_result(content=[text("no")], is_error=True)),
    "late results": body(*RUNNING, user(tool_result("w"), tool_result(status="completed")), tools=[tool(), WAIT]),
    "two results while running": answered(tool_result(status="running"), tool_result(), tools=[tool(), WAIT]),
    "nulls": answered(tool_result(cache_control=None), calls=[text("a", citations=None), tool_use(toolset_name=None)]),
    "empty assistant": body("a", {"role": "assistant", "content": ""}, "b", assistant()),
    "empty system": body(system=[]),
    "two system messages": body("a", system(), system(), model="claude-opus-5"),
    "system after a server result": body("a", assistant(SEARCHING, FOUND), system(), model="claude-opus-5"),
    "system with settings only": body(
        {"role": "system", "output_config": {"effort": "low"}}, "a", model="claude-opus-5"
    ),
    "pause that ends in text": body("a", assistant(SEARCHING, FOUND, "So far "), tools=[SEARCH]),
    "server result later": body("a", assistant(SEARCHING), assistant(FOUND, "b"), "c"),
    "caller far back": body(
        *programmatic()["messages"],
        assistant(tool_use("b", caller=FROM_SCRIPT)),
        user(tool_result("b")),
        tools=[scriptable()],
        container="c",
    ),
    "thread from elsewhere": body(user(tool_result()), thread={"type": "continue", "previous_message_id": "msg_1"}),
    "limits exactly": body(
        tools=[part | {"name": f"t{n}"} for n, part in enumerate([optional(12), unions(8)] * 2 + [strict()] * 16)],
        **enabled(1024),
    ),
    "longest tool name": body(tools=[tool("a" * 128)]),
    "blank text beside a call": answered(tool_result(), calls=[text(" "), tool_use()]),
    "empty string for system": body(system=""),
    "free choice without tools": body(tool_choice={"type": "auto"}),
    "default sampling": body(temperature=1.0, top_p=0.99),
    "forced tool of a toolset": body(
        mcp_servers=[{"type": "url", "name": "web", "url": "https://example.com/mcp"}],
        tools=[{"type": "mcp_toolset", "mcp_server_name": "web"}],
        tool_choice={"type": "tool", "name": "a"},
    ),
}


@pytest.mark.parametrize("name", LEGAL)
def test_legal_though_it_looks_wrong(name):
    assert replay.check(LEGAL[name]) == []


def fable_chat(first_prompt="Hi", keep=(0, 1, 2), tools=()):
    """Three rounds with thinking; the last request has another first prompt, or only some of the thinking."""

    def case(api):
        messages = []
        for number in range(4):
            api.reply(thinking(), call("lookup"))
            sent = [user(first_prompt if number == 3 else "Hi")]
            for index, response in enumerate(messages):
                dropped = number == 3 and index not in keep
                sent += [assistant(*response["content"][dropped:]), results_for(response)]
            fields = {"model": "claude-mythos-5-2", "tools": list(tools) if number == 3 else []}
            messages.append(post(api.url, body(*sent, **fields)).json())

    return case


def mixed_thinking(api):
    api.reply(thinking(), "a").reply(thinking(), call("lookup")).reply("ok")
    first, second = (post(api.url, body(prompt)).json() for prompt in ("one", "two"))
    post(api.url, body("two", assistant(first["content"][0], second["content"][1]), results_for(second)))


def finished_turn(keep):
    def case(api):
        api.reply(thinking("a"), thinking("b"), "Done").reply("ok")
        content = post(api.url, body()).json()["content"]
        post(api.url, body("Hello", assistant(*(content[index] for index in keep)), "More"))

    return case


def paused_thinking(joined):
    def case(api):
        api.pause(thinking()).reply(thinking(), call("lookup")).reply("ok")
        paused = post(api.url, body()).json()
        resumed = post(api.url, body("Hello", echo(paused))).json()
        turn = [assistant(*paused["content"], *resumed["content"])] if joined else [echo(paused), echo(resumed)]
        post(api.url, body("Hello", *turn, results_for(resumed)))

    return case


def strip_caller(content):
    return [{key: value for key, value in block.items() if key != "caller"} for block in content]


def counting(request):
    return lambda api: post(api.url, request, path="/v1/messages/count_tokens")


def for_counting(request):
    return {key: value for key, value in request.items() if key != "max_tokens"}


def thinking_around_a_search(order):
    def change(content):
        return [content[index] for index in order]

    return round_trip(thinking("a"), SEARCHING, FOUND, thinking("b"), call("a"), change=change)


def after_a_fallback(*kept, second=None):
    """The first model thinks and declines, and the second goes on."""
    handover = {"type": "fallback", "from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-5"}}
    blocks = [thinking("a"), handover, second or thinking("b"), call("a")]
    return round_trip(*blocks, change=lambda c: [c[n] for n in kept], beta="server-side-fallback-2026-07-01")


def follow_up_without_tools(**fields):
    output = {"type": "code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": []}
    ran = {"type": "code_execution_tool_result", "tool_use_id": SCRIPT["id"], "content": output}
    return round_trip(SCRIPT, ran, call("a"), first={"tools": [CODE]}, second={"tools": [], **fields})


def cut_call(fault, on_thread=False):
    def case(api):
        api.fault(fault).reply("ok")
        fields, headers = ({"thread": {"type": "create"}}, THREADS) if on_thread else ({}, {})
        post(api.url, body(stream=True, **fields), **headers)
        cut = api.requests[0].response
        thread = {"type": "continue", "previous_message_id": cut["id"]}
        request = body(results_for(cut), thread=thread) if on_thread else body("Hello", echo(cut), results_for(cut))
        post(api.url, request, **headers)

    return case


def other_betas(api):
    api.reply("a").reply("b")
    thread = {
        "type": "continue",
        "previous_message_id": post(api.url, body(thread={"type": "create"}), **THREADS).json()["id"],
    }
    post(api.url, body(thread=thread), anthropic_beta="message-threads-2026-08-12,another-2026-01-01")


FABLE, MARKED = {"model": "claude-fable-5-2"}, {"system": [text("a " * 3000, **MARK)]}
WITH_STATE = {
    "counting needs no max_tokens": (counting({"model": "claude-sonnet-5", "messages": [user("a")]}), []),
    "counting needs a model": (counting({"messages": [user("a")]}), ["field-required"]),
    "counting takes no max_tokens": (counting(body()), ["extra-field"]),
    "counting pairs calls": (counting(for_counting(answered("More"))), ["tool-result-missing"]),
    "counting pairs results": (counting(for_counting(body(user(tool_result())))), ["tool-result-orphan"]),
    "counting takes a prefill": (counting(for_counting(body("a", assistant("b")))), []),
    "thinking gathered in front": (thinking_around_a_search([0, 3, 1, 2, 4]), ["thinking-modified"]),
    "thinking left in place": (thinking_around_a_search(range(5)), []),
    "search dropped from between thinking": (thinking_around_a_search([0, 3, 4]), []),
    "container that a script gave without tools": (round_trip(call("a"), container={"id": "container_1"}), []),
    "thinking dropped before a fallback": (after_a_fallback(1, 2, 3), []),
    "the only thinking dropped before a fallback": (after_a_fallback(1, 2, 3, second="Well"), []),
    "thinking kept before a fallback": (after_a_fallback(0, 1, 2, 3), []),
    "fallback dropped from between thinking": (after_a_fallback(0, 2, 3), ["thinking-modified"]),
    "follow-up keeps the container": (follow_up_without_tools(), ["container-without-code-tool"]),
    "follow-up drops the container too": (follow_up_without_tools(container=None), []),
    "a name too long, as it was issued": (round_trip(call("a" * 201)), []),
    "call from a cut stream": (cut_call(replay.cut_stream("f")), ["truncated-tool-use"]),
    "thread after a cut stream": (cut_call(replay.cut_stream("f"), on_thread=True), ["thread-not-found"]),
    "thread cut off in a call": (cut_call(replay.max_tokens_mid_call("f"), on_thread=True), ["thread-not-found"]),
    "other betas on a thread": (other_betas, ["thread-field-changed"]),
    "marker taken off": (round_trip(call("a"), first=MARKED, second={"system": "b"}), []),
    "marker put on": (round_trip(call("a"), second=MARKED), []),
    "bound thinking that may be dropped": (
        round_trip(
            thinking(),
            call("a"),
            first=FABLE
            | {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}},
            beta="thinking-binding-controls-2026-08-01",
            second={"system": "New"},
        ),
        [],
    ),
    "bound thinking from elsewhere": (alone(body("a", assistant(THOUGHT, "b"), "c", **FABLE)), []),
    "a user's document on the new version": (
        alone(body(user(IMAGE | {"type": "document"}), assistant("a"), "b"), anthropic_version="2026-10-21"),
        [],
    ),
    "earlier message changed": (fable_chat(first_prompt="Hello"), ["thinking-prefix-changed"]),
    "tool added": (fable_chat(tools=[tool()]), ["thinking-prefix-changed"]),
    "middle thinking left out": (fable_chat(keep=(0, 2)), ["thinking-prefix-changed"]),
    "oldest thinking left out": (fable_chat(keep=(1, 2)), []),
    "thinking from two responses": (mixed_thinking, ["thinking-modified"]),
    "thinking repeated": (round_trip(thinking(), call("a"), change=lambda c: [c[0], *c]), ["thinking-modified"]),
    "thinking partly dropped": (
        round_trip(thinking(), thinking(), call("a"), change=lambda c: c[1:]),
        ["thinking-modified"],
    ),
    "finished turn loses its oldest": (finished_turn([1, 2]), []),
    "finished turn loses all": (finished_turn([2]), []),
    "finished turn reordered": (finished_turn([1, 0, 2]), ["thinking-modified"]),
    "pause in two messages": (paused_thinking(joined=False), []),
    "pause in one message": (paused_thinking(joined=True), []),
    "thinking dropped for another model": (
        round_trip(thinking(), call("a"), change=lambda c: c[1:], second={"model": "claude-opus-5"}),
        [],
    ),
    "stripped caller still needs its container": (
        from_code(change=strip_caller, second={"container": None}),
        ["container-missing"],
    ),
    "container after 31 days": (from_code(wait=31 * 86400), ["container-unknown"]),
    "text after calls as issued": (round_trip(call("a"), "Wait"), []),
    "pause with nothing pending": (round_trip("So far", stop_reason="pause_turn"), []),
    "open call's tool taken away": (
        round_trip(replay.server_call(), first={"tools": [SEARCH]}, second={"tools": []}),
        ["server-tool-undeclared"],
    ),
    "cassette's tool never declared": (round_trip(replay.server_call()), []),
    "no version": (alone(body(), anthropic_version=None), ["api-version-invalid"]),
    "a later version": (alone(body(), anthropic_version="2031-01-01"), []),
    "any temperature on the new version": (
        alone(body(temperature=1), anthropic_version="2026-10-21"),
        ["sampling-param"],
    ),
    "document from the assistant": (
        alone(body("a", assistant(IMAGE | {"type": "document"}), "b"), anthropic_version="2026-10-21"),
        ["version-2026-content"],
    ),
    "beta key without its header": (alone(body(thread={"type": "create"})), ["extra-field"]),
    "interleaved budget": (alone(body(**enabled(9000)), anthropic_beta="interleaved-thinking-2025-05-14"), []),
    "a list for a body": (alone(b"[]"), ["body-not-json"]),
}


@pytest.mark.parametrize("name", WITH_STATE)
def test_rules_that_know_what_was_issued(name):
    case, rules = WITH_STATE[name]
    assert [finding.rule for finding in play(case)[0]] == rules


def test_check_takes_the_sdks_own_objects():
    with replay.MessagesAPI() as api:
        response = api.reply(call("lookup")).client.messages.create(**body(tools=[tool()]))
    history = ["Hello", {"role": "assistant", "content": response.content}, user(tool_result(response.content[0].id))]
    assert replay.check(body(*history)) == []
    assert [finding.rule for finding in replay.check(body(*history[2:]))] == ["tool-result-orphan"]
    with pytest.raises(replay.ReplayError, match="cannot be sent as JSON"):
        replay.check(body(metadata=object()))
