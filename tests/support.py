"""What many test modules need."""

import json
import subprocess
import sys
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path

import httpx2
import pytest
from click.testing import CliRunner

from replay.cli import main

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
RECORDINGS = SHARED / "recordings"
HEADERS = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}

needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the real recordings are not beside the checkout")
needs_threads = pytest.mark.skipif(int(version("anthropic").split(".")[0]) < 2, reason="this SDK's runner is older")


def recordings_index():
    return json.loads((RECORDINGS / "index.json").read_text())


def cli(*arguments):
    """In this process. A traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def cli_process(*arguments, **options):
    command = [sys.executable, "-m", "replay", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def body(*messages, **fields):
    messages = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages or ["Hello"]]
    return {"model": "claude-sonnet-5", "max_tokens": 1024, "messages": messages, **fields}


def with_changed(request, path, value=None):
    """A copy of the request with `value` at the path. `None` removes what is there."""
    *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
    holder = copy = deepcopy(request)
    for step in steps:
        holder = holder[step]
    if value is None:
        del holder[last]
    else:
        holder[last] = value
    return copy


def user(*content):
    return {"role": "user", "content": [text(block) if isinstance(block, str) else block for block in content]}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def tool_use(id="toolu_1", name="lookup", **fields):
    return {"type": "tool_use", "id": id, "name": name, "input": {}, **fields}


def tool_result(id="toolu_1", content="fine", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def tool(name="lookup", **fields):
    return {"name": name, "input_schema": {"type": "object"}, **fields}


def echo(response):
    return {"role": "assistant", "content": response["content"]}


def results_for(response, content="fine"):
    return user(*(tool_result(block["id"], content) for block in response["content"] if block["type"] == "tool_use"))


# The default of 5 seconds is too short on a busy machine.
_http = httpx2.Client(trust_env=False, verify=False, timeout=120)


def post(url, request, path="/v1/messages", **headers):
    """Over a real socket, with no SDK to mend or refuse the request."""
    headers = HEADERS | {name.replace("_", "-"): value for name, value in headers.items()}
    content = request if isinstance(request, bytes) else json.dumps(request)
    return _http.post(url + path, content=content, headers={k: v for k, v in headers.items() if v is not None})


def failing_rules(findings):
    return sorted({finding.rule for finding in findings if finding.failing})
