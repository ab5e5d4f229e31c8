"""The time from starting a server's process to its first answer."""

import json
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import servers
from contenders import DUMMY_KEY
from measuring import OURS, Result, Target, interleaved, medians, timing_table
from workload import MODEL

# Both the prompt and the reply, since llmock takes no script from a file but can echo.
_WORDS = "Good morning"
_REQUEST = json.dumps({"model": MODEL, "max_tokens": 16, "messages": [{"role": "user", "content": _WORDS}]})
_HEADERS = {"content-type": "application/json", "x-api-key": DUMMY_KEY, "anthropic-version": "2023-06-01"}
_PREFIXES = {"llmock": "/anthropic"}
_SCRIPTS = {
    "hello.yaml": f"version: 1\norigin: scripted\nturns:\n- response: {_WORDS}\n",
    "aimock.json": json.dumps({"fixtures": [{"match": {"userMessage": _WORDS}, "response": {"content": _WORDS}}]}),
    "fakellm.yaml": f"rules:\n- name: hi\n  when: {{messages_contain: {_WORDS}}}\n  respond: {{content: {_WORDS}}}\n",
}


def _seconds(command: servers.Command, folder: Path, prefix: str) -> float:
    start = time.perf_counter()
    with servers.running(command, folder) as port, closing(HTTPConnection(servers.HOST, port, timeout=600)) as http:
        http.request("POST", f"{prefix}/v1/messages", _REQUEST.encode(), _HEADERS)
        response = http.getresponse()
        body = response.read()
        seconds = time.perf_counter() - start
    if response.status != 200 or _WORDS not in json.loads(body)["content"][0]["text"]:
        raise RuntimeError(f"{command} answered {response.status} {body!r}")
    return seconds


def measure(folder: Path) -> Result:
    for name, text in _SCRIPTS.items():
        (folder / name).write_text(text)
    commands = {
        OURS: servers.ours("hello.yaml"),
        "aimock": servers.aimock("aimock.json"),
        "fakellm": servers.fakellm("fakellm.yaml"),
        "llmock": servers.llmock(),
    }
    trials = {name: partial(_seconds, command, folder, _PREFIXES.get(name, "")) for name, command in commands.items()}
    interleaved(trials, rounds=1)
    samples = interleaved(trials, rounds=11)
    median = medians(samples)
    work = "`serve`, from start to first response"

    def ahead_of(target: str, *peers: str) -> Target:
        ratios = "; ".join(f"{median[OURS] / median[peer]:.2f}x {peer}'s time" for peer in peers)
        return Target(work, target, ratios, all(median[OURS] < median[peer] for peer in peers))

    targets = [ahead_of("ahead of fakellm and llmock", "fakellm", "llmock"), ahead_of("aim: ahead of aimock", "aimock")]
    return Result("From start to first response", *timing_table(samples, OURS), targets)
