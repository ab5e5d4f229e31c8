"""Requests and conversations for the tests of rules, and cases for the rules that the fake itself raises.

A case is a function of `bad`, which gives a function that plays against a fake. Other rules carry their own examples.
"""

from cloud_cases import CLOUD_CASES
from support import assistant, body, post, results_for, tool, tool_result, tool_use, user

from replay import call

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
WAIT = {"type": "wait_20261101", "name": "wait"}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
MARK = {"cache_control": {"type": "ephemeral"}}
FROM_SCRIPT = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
SCRIPT = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_2", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_2", "content": []}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "from-elsewhere"}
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


def requests(*bodies, script=None, **budget):
    def play(api):
        for blocks in script or [["ok"]] * len(bodies):
            api.reply(*blocks)
        api.budget(**budget)
        for request in bodies:
            post(api.url, request)

    return play


def from_code(**options):
    return round_trip(call("lookup", from_code=True), first={"tools": [CODE, scriptable()]}, **options)


CASES = {
    **CLOUD_CASES,
    "no-matching-turn": lambda bad: requests(*[body("a"), body("b")][: 1 + bad], script=[["ok"]]),
    "turns-unplayed": lambda bad: requests(body(), script=[["ok"]] * (1 + bad)),
    "request-cap": lambda bad: requests(*[body()] * (101 + bad), script=[["ok"]]),
    "budget-exceeded": lambda bad: requests(body(), requests=1 - bad),
}
