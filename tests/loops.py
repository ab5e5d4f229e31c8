"""One tool loop with a switch for each bug and each harmless change of the loop matrix.

As a program: `python loops.py [CHANGE]`, with the client taken from the environment.
"""

import sys

import anthropic

CODE_EXECUTION = "code_execution_20260120"
SITE_TOOLS = ["get_project_status", "get_site_weather", "get_permit_state"]
HOURS_TOOLS = ["list_employees", "get_employee_hours"]

# Each bug, the bundled cassette that shows it, and the one rule that it must trip.
BUGS = {
    "first-call-only": ("parallel-site-check", "tool-result-missing"),
    "message-per-result": ("parallel-site-check", "tool-results-split"),
    "wrong-id": ("parallel-site-check", "tool-result-orphan"),
    "duplicate-result": ("parallel-site-check", "tool-result-duplicate"),
    "text-before-results": ("parallel-site-check", "tool-result-not-first"),
    "is-error-string": ("parallel-site-check", "is-error-not-boolean"),
    "is-error-empty": ("parallel-site-check", "is-error-empty-content"),
    "dict-content": ("parallel-site-check", "tool-result-content-type"),
    "no-echo": ("parallel-site-check", "tool-result-orphan"),
    "no-container": ("utilisation-programmatic", "container-missing"),
    "text-beside-results": ("utilisation-programmatic", "ptc-only-tool-results"),
    "stops-at-pause": ("web-search-pauses-twice", "pause-turn-abandoned"),
    "drops-thinking": ("thinking-with-tools", "thinking-dropped"),
    "reorders-cached-tools": ("parallel-site-check", "cache-invalidated"),
}
# Before 0.47 the SDK loses the signature of streamed thinking, which the API refuses too.
STREAMS_THINKING = hasattr(anthropic.types, "SignatureDelta")
# An old SDK takes a streamed server call for text, and sends it back with `text: null`.
STREAMS_SERVER_CALLS = hasattr(anthropic.types, "ServerToolUseBlock")
HARMLESS = ["other-output", "reworded-prompt", "streaming", "reversed-results"]


def can_stream(cassette):
    has_server_calls = "programmatic" in cassette or "web-search" in cassette
    return (STREAMS_THINKING or "thinking" not in cassette) and (STREAMS_SERVER_CALLS or not has_server_calls)


def tools():
    callers = {"allowed_callers": ["direct", CODE_EXECUTION]}
    return [
        {"type": CODE_EXECUTION, "name": "code_execution"},
        {"type": "web_search_20250305", "name": "web_search"},
        *({"name": name, "input_schema": {"type": "object"}} | callers for name in SITE_TOOLS + HOURS_TOOLS),
    ]


def _result(call, change):
    result = {"type": "tool_result", "tool_use_id": call.id, "content": f"{call.name} is fine"}
    if call.name not in SITE_TOOLS + HOURS_TOOLS:
        result |= {"content": f"there is no tool called {call.name}", "is_error": True}
    return result | {
        "wrong-id": {"tool_use_id": f"{call.id}x"},
        "is-error-string": {"is_error": "true"},
        "is-error-empty": {"is_error": True, "content": ""},
        "dict-content": {"content": {"state": "fine"}},
        "other-output": {"content": "something else entirely"},
    }.get(change, {})


def _user_messages(results, change):
    note = {"type": "text", "text": "Here you are."}
    contents = {
        "first-call-only": [results[:1]],
        "message-per-result": [[result] for result in results],
        "duplicate-result": [[*results, results[0]]],
        "text-before-results": [[note, *results]],
        "text-beside-results": [[*results, note]],
        "reversed-results": [results[::-1]],
    }
    return [{"role": "user", "content": content} for content in contents.get(change, [results])]


def _send(client, request, stream):
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        deltas = [event.to_dict()["delta"] for event in events if event.type == "message_delta"]
        message = events.get_final_message()
    # Older SDKs leave the container out of the message that they assemble.
    if deltas and deltas[-1].get("container") and not getattr(message, "container", None):
        message.container = deltas[-1]["container"]
    return message


def run(client, change=None, prompt="Can we pour concrete tomorrow?", stream=False, model="claude-sonnet-5"):
    """Gives every response."""
    messages = [{"role": "user", "content": "Is tomorrow all right?" if change == "reworded-prompt" else prompt}]
    declared, container, responses = tools(), None, []
    while True:
        sent = declared
        if change == "reorders-cached-tools":
            declared = declared[::-1]
            sent = [*declared[:-1], declared[-1] | {"cache_control": {"type": "ephemeral"}}]
        request = {"model": model, "max_tokens": 1024, "tools": sent, "messages": messages}
        response = _send(client, request | {"extra_body": {"container": container}}, stream or change == "streaming")
        responses.append(response)
        if response.stop_reason not in ("tool_use", *(() if change == "stops-at-pause" else ("pause_turn",))):
            return responses
        if getattr(response, "container", None) and change != "no-container":
            container = response.to_dict()["container"]["id"]
        content = [block for block in response.content if not (block.type == "thinking" and change == "drops-thinking")]
        if change != "no-echo":
            messages.append({"role": "assistant", "content": content})
        if results := [_result(block, change) for block in content if block.type == "tool_use"]:
            messages += _user_messages(results, change)


if __name__ == "__main__":
    run(anthropic.Anthropic(), *sys.argv[1:])
