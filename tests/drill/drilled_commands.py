"""A small agent in a process of its own, and ways to drill it."""

import re
import sys
from pathlib import Path

from support import cli

# It starts hundreds of times, so it imports next to nothing. Each test ends it with lines of its own.
AGENT = """
import _socket, json, os, sys, time

SITE = {"type": "object", "properties": {"site": {"type": "string"}}, "required": ["site"]}
TOOLS = [
    {"name": "demolish", "description": "Knocks a\\x1b[2J\\nsite down.", "input_schema": SITE},
    {"name": "lookup", "input_schema": SITE},
]

def send(messages=({"role": "user", "content": "Go."},), **fields):
    body = json.dumps({"model": "claude-sonnet-5", "max_tokens": 999, "tools": TOOLS, "messages": messages} | fields)
    host, port = os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://").split(":")
    connection = _socket.socket()
    connection.connect((host.encode(), int(port)))
    connection.sendall(
        f"POST /v1/messages HTTP/1.1\\r\\nhost: {host}:{port}\\r\\nconnection: close\\r\\n"
        f"content-length: {len(body)}\\r\\n"
        f"x-api-key: {os.environ['ANTHROPIC_API_KEY']}\\r\\nanthropic-version: 2023-06-01\\r\\n\\r\\n{body}".encode()
    )
    head, _, content = b"".join(iter(lambda: connection.recv(65536), b"")).partition(b"\\r\\n\\r\\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise OSError(content)
    return json.loads(content)

def run_tool(call):
    with open("calls", "a", encoding="utf-8") as log:
        print(call["name"], call["input"].get("site"), file=log)
    return "fine"

def loop(wrap=lambda results: [results], **fields):
    messages = [{"role": "user", "content": "Go."}]
    while (response := send(messages, **fields))["stop_reason"] == "tool_use":
        calls = [block for block in response["content"] if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": run_tool(call)} for call in calls]
        messages.append({"role": "assistant", "content": response["content"]})
        messages += [{"role": "user", "content": content} for content in wrap(results)]
    return "".join(block.get("text", "") for block in response["content"])
"""
SPLITS = "loop(lambda results: [[result] for result in results])"


def agent(ending):
    Path("agent.py").write_text(f"{AGENT}\n{ending}\n")
    return [sys.executable, "-S", "agent.py"]


def drill(flags, ending="loop()"):
    return cli("drill", *flags.split(), "--", *agent(ending))


def card(result):
    rows = (re.split(r"\s{2,}", line) for line in result.stdout.partition("\n\n")[0].splitlines())
    return {name: ": ".join(rest) for name, *rest in rows}


def calls():
    return Path("calls").read_text("utf-8").splitlines() if Path("calls").exists() else []
