"""For each rule, a case that trips it and a near-identical one that does not.

A case is a function of `bad`. It gives a request body, or a function that plays a conversation against a fake.
"""

import json

from support import assistant, body, echo, post, results_for, text, tool, tool_result, tool_use, user

from replay import call, server_call, thinking

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
WAIT = {"type": "wait_20261101", "name": "wait"}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
FROM_SCRIPT = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
SCRIPT = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
UNAVAILABLE = {"type": "code_execution_tool_result_error", "error_code": "unavailable"}
SCRIPT_RESULT = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": UNAVAILABLE}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_2", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_2", "content": []}
CITATION = {"type": "web_search_result_location", "cited_text": "a", "encrypted_index": "a", "title": "a", "url": "a"}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "from-elsewhere"}
LONG = "Some words to fill the prompt. " * 600
THREADS = {"anthropic_beta": "message-threads-2026-08-12"}


def scriptable(**fields):
    return tool(allowed_callers=["code_execution_20260120"], **fields)


def answered(*reply, calls=None, **fields):
    return body("Hi", assistant(*(calls or [tool_use()])), user(*reply), **fields)


def two_calls(*replies):
    return body("Hi", assistant(tool_use("a"), tool_use("b")), *replies)


def programmatic(*reply, caller=FROM_SCRIPT, **fields):
    fields = {"tools": [CODE, scriptable()], "container": "container_1"} | fields
    return answered(*(reply or [tool_result()]), calls=[SCRIPT, tool_use(caller=caller)], **fields)


def strict(name="lookup", required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return tool(name, strict=True, input_schema=schema)


def linked(target):
    definitions = {"Node": {"type": "object", "properties": {"next": {"$ref": f"#/$defs/{target}"}}}, "End": {}}
    return {"type": "object", "properties": {"head": {"$ref": "#/$defs/Node"}}, "$defs": definitions}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def pick(bad, wrong, right):
    return wrong if bad else right


def alone(request, **headers):
    def play(api):
        api.reply("ok")
        post(api.url, request, **headers)

    return play


def round_trip(*blocks, change=None, first=None, second=None, wait=0, beta=None, **reply):
    """The fake issues `blocks`; the client sends them back, after `change`, with any results."""

    def play(api):
        api.reply(*blocks, **reply).reply("ok")
        response = post(api.url, body("Hi", **(first or {})), anthropic_beta=beta).json()
        api.clock.advance(wait)
        fields = {"container": response["container"]["id"]} if "container" in response else {}
        results = [results_for(response)] if results_for(response)["content"] else []
        content = change(response["content"]) if change else response["content"]
        request = body("Hi", assistant(*content), *results, **fields | (first or {}) | (second or {}))
        post(api.url, request, anthropic_beta=beta)

    return play


def on_thread(*changes, wait=0):
    def play(api):
        api.reply(call("lookup")).reply("ok")
        response = post(api.url, body(thread={"type": "create"}), **THREADS).json()
        api.clock.advance(wait)
        for change in changes:
            thread = {"type": "continue", "previous_message_id": response["id"]}
            post(api.url, body(results_for(response), thread=thread) | change, **THREADS)

    return play


def edit(index, **fields):
    return lambda content: [block | fields if n == index else block for n, block in enumerate(content)]


def declined_unless(bad, stop_reason):
    def play(api):
        api.reply(call("lookup"), stop_reason=stop_reason).reply("ok")
        response = post(api.url, body()).json()
        result = tool_result(response["content"][0]["id"], "it was not run", is_error=not bad)
        post(api.url, body("Hello", echo(response), user(result)))

    return play


def requests(*bodies, script=None, **budget):
    def play(api):
        for blocks in script or [["ok"]] * len(bodies):
            api.reply(*blocks)
        api.budget(**budget)
        for request in bodies:
            post(api.url, request)

    return play


def search_echoed(bad):
    result = {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "encrypted_content": "abc"}]}
    change = edit(1, content=[{"type": "web_search_result", "encrypted_content": pick(bad, "ab", "abc")}])
    return round_trip(server_call(), result, call("lookup"), change=change)


def pause(bad):
    def play(api):
        api.pause().reply("ok")
        response = post(api.url, body()).json()
        if not bad:
            post(api.url, body("Hello", echo(response)))

    return play


def marked_history(bad):
    def play(api):
        api.reply(call("lookup")).reply("ok")
        response = post(api.url, body(user(text(LONG, **MARK)))).json()
        post(api.url, body(user(text(LONG + pick(bad, "!", ""), **MARK)), echo(response), results_for(response)))

    return play


def marked_system(words="Be brief."):
    return {"system": [text(LONG + words, **MARK)]}


def from_code(**options):
    return round_trip(call("lookup", from_code=True), first={"tools": [CODE, scriptable()]}, **options)


CASES = {
    "api-key-missing": lambda bad: alone(body(), x_api_key=None, authorization=pick(bad, None, "Bearer dummy")),
    "api-version-invalid": lambda bad: alone(body(), anthropic_version=pick(bad, "2023-01-06", "2026-10-21")),
    "request-too-large": lambda bad: alone(json.dumps(body()).encode().ljust(32 * 1024 * 1024 + bad)),
    "body-not-json": lambda bad: alone(json.dumps(body()).encode() + pick(bad, b",", b" ")),
    "request-too-deep": lambda bad: body(metadata=nested(pick(bad, 140, 120))),
    "too-many-messages": lambda bad: body(*["a"] * (100_000 + bad), model="unknown"),
    "thread-create-only-field": lambda bad: on_thread(pick(bad, {"system": None}, {})),
    "thread-not-found": lambda bad: on_thread({}, wait=pick(bad, 301, 290)),
    "thread-already-continued": lambda bad: on_thread(*[{}] * (1 + bad)),
    "thread-field-changed": lambda bad: on_thread(pick(bad, {"model": "claude-opus-5"}, {"max_tokens": 5})),
    "role-unknown": lambda bad: body({"role": pick(bad, "tool", "user"), "content": "Hi"}),
    "type-unknown": lambda bad: body(tools=[{"type": pick(bad, "function", "function_20300101")}]),
    "tool-use-input-lost": lambda bad: round_trip(call("lookup", **pick(bad, {"n": 1}, {})), change=edit(0, input={})),
    "field-required": lambda bad: body(
        tool_choice={"type": "tool"} | pick(bad, {}, {"name": "lookup"}), tools=[tool()]
    ),
    "field-type": lambda bad: body(max_tokens=pick(bad, 16.0, 16)),
    "extra-field": lambda bad: body(user("Hi") | {pick(bad, "id", "some_future_key"): "msg_1"}),
    "field-range": lambda bad: body(model="claude-haiku-4-5", temperature=pick(bad, 1.1, 1)),
    "tool-use-input-not-object": lambda bad: answered(tool_result(), calls=[tool_use(input=pick(bad, "{}", {}))]),
    "tool-result-content-type": lambda bad: answered(tool_result(content=pick(bad, {"n": 1}, '{"n": 1}'))),
    "tool-result-content-item": lambda bad: answered(tool_result(content=[{"type": pick(bad, "json", "future")}])),
    "cache-control-invalid": lambda bad: body(cache_control={"type": pick(bad, "persistent", "ephemeral")}),
    "tool-name-pattern": lambda bad: body(tools=[tool("a" * (128 + bad))]),
    "tool-name-duplicate": lambda bad: body(tools=[tool("a"), tool(pick(bad, "a", "b"))]),
    "input-schema-invalid": lambda bad: body(tools=[tool(input_schema=pick(bad, {}, {"type": "object"}))]),
    "input-schema-unsupported": lambda bad: body(
        tools=[tool(input_schema={"type": "object", "properties": {"a": {"type": pick(bad, "str", "string")}}})]
    ),
    "strict-limits": lambda bad: body(tools=[strict(f"t{n}") for n in range(20 + bad)]),
    "all-tools-deferred": lambda bad: body(tools=[tool("a", defer_loading=True), tool("b", defer_loading=bad)]),
    "tool-choice-unknown-tool": lambda bad: body(tools=[tool("a")], tool_choice={"type": "tool", "name": "ab"[bad]}),
    "tool-choice-without-tools": lambda bad: body(tool_choice={"type": pick(bad, "any", "auto")}),
    "tool-choice-forced-with-thinking": lambda bad: body(
        model="claude-haiku-4-5",
        max_tokens=2000,
        tools=[tool()],
        thinking={"type": "enabled", "budget_tokens": 1024},
        tool_choice={"type": pick(bad, "any", "auto")},
    ),
    "sampling-param": lambda bad: body(temperature=pick(bad, 0.2, 1)),
    "version-2026-content": lambda bad: alone(
        body(user(text("Hi", citations=[CITATION]))), anthropic_version=pick(bad, "2026-10-21", "2023-06-01")
    ),
    "max-tokens-too-high": lambda bad: body(model="claude-haiku-4-5-20251001", max_tokens=64_000 + bad),
    "prompt-too-long": lambda bad: body("word " * 800_000, model=pick(bad, "claude-haiku-4-5", "claude-sonnet-5")),
    "too-many-images": lambda bad: body(user(*[IMAGE] * (100 + bad)), model="claude-haiku-4-5"),
    "tool-choice-forced-unsupported": lambda bad: body(
        model=pick(bad, "claude-opus-5-5", "claude-opus-5"), tools=[tool()], tool_choice={"type": "any"}
    ),
    "thinking-type-unsupported": lambda bad: body(
        model=pick(bad, "claude-sonnet-4-5", "claude-sonnet-4-6"), thinking={"type": "adaptive"}
    ),
    "thinking-budget": lambda bad: body(
        model="claude-haiku-4-5", max_tokens=1025 - bad, thinking={"type": "enabled", "budget_tokens": 1024}
    ),
    "effort-unsupported": lambda bad: body(
        model="claude-opus-4-6", output_config={"effort": pick(bad, "xhigh", "max")}
    ),
    "messages-empty": lambda bad: body() | pick(bad, {"messages": []}, {}),
    "user-content-empty": lambda bad: body("Hi", assistant("Hello"), user(*pick(bad, [], ["Go on"]))),
    "text-empty": lambda bad: answered(tool_result(), calls=[text(pick(bad, "", " ")), tool_use()]),
    "text-whitespace": lambda bad: body(system=pick(bad, " \n", "")),
    "block-wrong-role": lambda bad: body(user("Hi", *[THOUGHT] * bad), assistant(THOUGHT, "Hello"), "Go on"),
    "system-message-unsupported": lambda bad: body(
        "Hi", {"role": "system", "content": "Be brief"}, model=pick(bad, "claude-opus-4-7", "claude-opus-4-8")
    ),
    "system-message-placement": lambda bad: body(
        "Hi", {"role": "system", "content": "Be brief"}, *[assistant("Hello")] * (not bad), "Go on"
    ),
    "prefill-unsupported": lambda bad: body(
        "Hi", assistant("{"), model=pick(bad, "claude-opus-4-6", "claude-opus-4-5")
    ),
    "prefill-trailing-whitespace": lambda bad: body("Hi", assistant("It is" + " " * bad), model="claude-haiku-4-5"),
    "tool-use-id-pattern": lambda bad: answered(tool_result(i := pick(bad, "a.1", "a-1")), calls=[tool_use(i)]),
    "tool-use-id-duplicate": lambda bad: answered(tool_result(), calls=[tool_use()] * (1 + bad)),
    "tool-result-orphan": lambda bad: answered(tool_result(pick(bad, "toolu_2", "toolu_1"))),
    "tool-result-duplicate": lambda bad: answered(*[tool_result()] * (1 + bad)),
    "tool-result-missing": lambda bad: two_calls(user(tool_result("a"), *[tool_result("b")] * (not bad))),
    "tool-result-not-first": lambda bad: answered(*[tool_result(), "Thanks"][:: pick(bad, -1, 1)]),
    "tool-results-split": lambda bad: two_calls(
        *pick(bad, [user(tool_result("a")), user(tool_result("b"))], [user(tool_result("a"), tool_result("b")), "Go"])
    ),
    "tool-use-id-reused": lambda bad: body(
        *answered(tool_result())["messages"], assistant(tool_use(i := f"toolu_{2 - bad}")), user(tool_result(i))
    ),
    "text-after-tool-use": lambda bad: answered(tool_result(), calls=["Looking", tool_use()][:: pick(bad, -1, 1)]),
    "truncated-tool-use": lambda bad: declined_unless(bad, "max_tokens"),
    "discarded-turn-executed": lambda bad: declined_unless(bad, "refusal"),
    "is-error-empty-content": lambda bad: answered(tool_result(content="", is_error=bad)),
    "is-error-non-text": lambda bad: answered(tool_result(content=[text("Look"), IMAGE], is_error=bad)),
    "is-error-not-boolean": lambda bad: answered(tool_result(is_error=pick(bad, 1, True))),
    "error-not-flagged": lambda bad: answered(tool_result(content="KeyError: 'site'", is_error=not bad)),
    "status-with-is-error": lambda bad: answered(tool_result(status="failed", **pick(bad, {"is_error": True}, {}))),
    "running-without-wait-tool": lambda bad: answered(tool_result(status="running"), tools=[tool(), WAIT][: 2 - bad]),
    "running-not-allowed": lambda bad: answered(tool_result(status="running"), tools=[WAIT, tool()][: 2 - bad]),
    "toolset-name-missing": lambda bad: answered(
        tool_result(toolset_name=pick(bad, None, "browser")), calls=[tool_use(toolset_name="browser")]
    ),
    "ptc-only-tool-results": lambda bad: programmatic(*["Here"] * bad, tool_result()),
    "ptc-result-non-text": lambda bad: programmatic(tool_result(content=[pick(bad, IMAGE, text("fine"))])),
    "ptc-caller-source-missing": lambda bad: programmatic(caller=FROM_SCRIPT | {"tool_id": f"srvtoolu_{1 + bad}"}),
    "container-missing": lambda bad: programmatic(container=pick(bad, None, {"id": "container_1"})),
    "container-unknown": lambda bad: from_code(second=pick(bad, {"container": "container_other"}, {})),
    "ptc-code-tool-dropped": lambda bad: from_code(second={"tools": [scriptable(), CODE][: 2 - bad]}),
    "ptc-disable-parallel": lambda bad: body(
        tools=[SEARCH | pick(bad, {"type": "web_search_20260209"}, {})],
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
    ),
    "ptc-forced-tool": lambda bad: body(
        tools=[CODE, tool(allowed_callers=[CODE["type"], "direct"][: 2 - bad])],
        tool_choice={"type": "tool", "name": "lookup"},
    ),
    "ptc-recursive-schema": lambda bad: body(tools=[CODE, scriptable(input_schema=linked(pick(bad, "Node", "End")))]),
    "ptc-model-unsupported": lambda bad: body(model="claude-haiku-4-5", tools=[CODE, pick(bad, scriptable, tool)()]),
    "ptc-strict-tool": lambda bad: body(
        tools=[CODE, strict() | {"allowed_callers": [pick(bad, CODE["type"], "direct")]}]
    ),
    "ptc-result-late": lambda bad: from_code(wait=pick(bad, 271, 260)),
    "ptc-caller-stripped": lambda bad: from_code(
        change=lambda content: [{k: v for k, v in b.items() if k != "caller" or not bad} for b in content]
    ),
    "container-not-reused": lambda bad: body(
        "Hi", assistant(SCRIPT, SCRIPT_RESULT, "Done"), "More", tools=[CODE], container=pick(bad, None, "container_1")
    ),
    "server-result-orphan": lambda bad: body("Hi", assistant(*[SEARCHING, FOUND, "Found"][bad:]), "More"),
    "server-tool-unresolved": lambda bad: body("Hi", assistant(SEARCHING), *["continue"] * bad, tools=[SEARCH]),
    "server-tool-undeclared": lambda bad: round_trip(
        server_call(), first={"tools": [SEARCH]}, second=pick(bad, {"tools": []}, {})
    ),
    "server-result-modified": search_echoed,
    "pause-turn-abandoned": pause,
    "thinking-signature-invalid": lambda bad: round_trip(
        thinking(), call("lookup"), change=edit(0, **pick(bad, {"signature": "altered"}, {}))
    ),
    "thinking-modified": lambda bad: round_trip(
        thinking("a"), thinking("b"), call("lookup"), change=lambda c: pick(bad, [c[1], c[0], c[2]], c)
    ),
    "thinking-prefix-changed": lambda bad: round_trip(
        thinking(),
        call("lookup"),
        first={"model": pick(bad, "claude-fable-5-2", "claude-fable-5")},
        second={"system": "New"},
    ),
    "thinking-text-edited": lambda bad: round_trip(thinking("a" * bad), call("lookup"), change=edit(0, thinking="b")),
    "thinking-dropped": lambda bad: round_trip(thinking(), "Looking", call("lookup"), change=lambda c: [c[bad], c[2]]),
    "cache-inside-tool-result": lambda bad: answered(
        tool_result(content=[text("a"), text("b", **MARK)][:: pick(bad, -1, 1)])
    ),
    "cache-on-ineligible-block": lambda bad: body(tools=[tool("a"), tool("b", defer_loading=bad, **MARK)]),
    "cache-too-many-breakpoints": lambda bad: body(user(*[text("a", **MARK)] * 4, *["b"] * bad), **MARK),
    "cache-auto-ttl-conflict": lambda bad: body(user(text("a", **HOUR)), **pick(bad, MARK, HOUR)),
    "cache-ttl-order": lambda bad: body(user(*[text("a", **HOUR), text("b", **MARK)][:: pick(bad, -1, 1)])),
    "cache-prewarm-conflict": lambda bad: body(max_tokens=1 - bad, stream=True),
    "cache-invalidated": lambda bad: round_trip(
        call("lookup"), first=marked_system(), second=pick(bad, marked_system("It is 10:01."), {})
    ),
    "cache-history-rewritten": marked_history,
    "cache-missed": lambda bad: requests(body(**marked_system("10:00")), body(**marked_system(f"10:0{bad:d}"))),
    "cache-prefix-too-short": lambda bad: requests(body(system=[text(pick(bad, "Short", LONG), **MARK)])),
    "cache-not-used": lambda bad: requests(*[body(**pick(bad, {"system": LONG}, marked_system()))] * 2),
    "no-matching-turn": lambda bad: requests(*[body("a"), body("b")][: 1 + bad], script=[["ok"]]),
    "turns-unplayed": lambda bad: requests(body(), script=[["ok"]] * (1 + bad)),
    "request-cap": lambda bad: requests(*[body()] * (101 + bad), script=[["ok"]]),
    "budget-exceeded": lambda bad: requests(body(), requests=1 - bad),
}
