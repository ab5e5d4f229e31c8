"""Small requests in the form that the Claude Agent SDK sends. Beyond the markers, the words are ours."""

import json

import replay

REFUND = "mcp__shop__refund"
MARK = {"cache_control": {"type": "ephemeral"}}
PROMPT = "You handle refunds for a shop, and have each order checked first."
QUESTION = "Order 7 arrived broken, and I want my money back."


def text(words, **more):
    return {"type": "text", "text": words, **more}


def reminder(words):
    return text(f"<system-reminder>\n{words}\n</system-reminder>\n")


def tool(name, description="Does its job.", **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "input_schema": schema}


REFUND_TOOL = tool(REFUND, "Pays money back.", amount={"type": "integer"})


def opening(
    question=QUESTION,
    *,
    prompt=PROMPT,
    version="2.1.358",
    folder="/home/ann/shop",
    day="2026-12-30",
    built_in=("Agent", "Bash"),
    deferred=("WebFetch", REFUND),
    notes="Be kind to every customer of the shop.",
    session="first",
    **fields,
):
    environment = f"# Environment\n - Primary working directory: {folder}\n\nIt is {day}. Release {version}."
    listing = "\n".join(["These deferred tools come from ToolSearch:", *deferred])
    instructions = [reminder(f"Read on.\n\nContents of {folder}/CLAUDE.md (the project's):\n\n{notes}")] * bool(notes)
    loader = tool("ToolSearch", query={"type": "string"}, max_results={"type": "number"})
    return {
        "model": "claude-opus-5",
        "max_tokens": 64000,
        "system": [
            text(f"x-anthropic-billing-header: cc_version={version}.{len(question)}; cc_entrypoint=sdk-py;"),
            text("You are a Claude agent, made with a kit from Anthropic.", **MARK),
            *[text(prompt, **MARK)] * bool(prompt),
        ],
        "tools": [*(tool(name, f"Built in since {version}. " * 300) for name in built_in), loader],
        "metadata": {"user_id": json.dumps({"session_id": session})},
        "messages": [
            {
                "role": "user",
                "content": [*instructions, reminder(f"Rule {version}."), text(question or "(no content)")],
            },
            {"role": "system", "content": [text(f"{environment}\n\n{listing}\n\nThe end.", **MARK)]},
        ],
    } | fields


def send(api, body, betas="claude-code-20250219"):
    """The response's body, as JSON."""
    import httpx2

    headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01", "anthropic-beta": betas}
    return httpx2.post(f"{api.url}/v1/messages", json=body, headers=headers, trust_env=False).json()


def continued(body, response, *contents):
    """The next request, with one result for each call."""
    calls = [block for block in response["content"] if block["type"] == "tool_use"]
    results = [
        {"type": "tool_result", "tool_use_id": call["id"], "content": content}
        for call, content in zip(calls, contents, strict=True)
    ]
    turns = [{"role": "assistant", "content": response["content"]}, {"role": "user", "content": results}]
    return body | {"messages": body["messages"] + turns}


def saved(path, script, run):
    """The path of a scripted cassette that holds the requests of `run`."""
    with replay.MessagesAPI() as api:
        script(api)
        run(api)
        api.save(path, as_played=True)
    return path
