"""Real clients against the fake. The tables in docs/clients.md are the expected results."""

import io
import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path

import pytest

from replay.drill.scenarios import SCENARIOS

for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
    del os.environ[name]

# Without these, the frameworks fetch price lists, look for updates or send traces.
_LOCAL_DATA = ("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "MODEL_COST_MAP", "POLICY_TEMPLATES")
os.environ |= {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_DATA}
os.environ |= {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}

HERE = Path(__file__).parent
PAGE = (HERE.parent.parent / "docs/clients.md").read_text(encoding="utf-8")
TOOLS = ["get_project_status", "get_site_weather", "get_permit_state"]
PASSED, NOT_APPLICABLE = "passed", "not applicable"


def documented_cards():
    """For each agent with its flags: how many scenarios pass, and the rule or `NOT_APPLICABLE` for the others."""
    rows = re.findall(r"^\| `(\w+\.(?:py|js)[^`]*)` \| (\d+) \|(.*)\|(.*)\|$", PAGE, re.MULTILINE)
    return {
        agent: (
            int(passed),
            {name: rule for names, rule in re.findall(r"([^;]+): `(.+?)`", failed) for name in names_in(names)}
            | dict.fromkeys(names_in(skipped), NOT_APPLICABLE),
        )
        for agent, passed, failed, skipped in rows
    }


def names_in(cell):
    return re.findall(r"[a-z-]+", cell)


def documented_explorations():
    """For each agent with its flags: the rule that each shrunk sequence breaks."""
    rows = re.findall(r"^\| `(\w+\.(?:py|js)[^`]*)` \| (Nothing|`[^|]*) \|$", PAGE, re.MULTILINE)
    return {agent: dict(re.findall(r"`(.+?)`: `(.+?)`", found)) for agent, found in rows}


CARDS = documented_cards()
EXPLORATIONS = documented_explorations()
SEQUENCES = int(os.environ.get("SEQUENCES", "200"))


def command_for(agent):
    file, *flags = agent.split()
    return [sys.executable if file.endswith(".py") else "node", str(HERE / "agents" / file), *flags]


def messages_replay(*arguments):
    return subprocess.run([sys.executable, "-m", "replay", *arguments], capture_output=True, text=True, timeout=900)


def drill(agent, *flags):
    named = [f"--tool={name}" for name in TOOLS]
    result = messages_replay("drill", *named, "--timeout=180", *flags, "--", *command_for(agent))
    assert result.returncode == ("FAILED" in result.stdout), result.stderr
    rows = [re.split(r"\s{2,}", line) for line in result.stdout.partition("\n\n")[0].splitlines()]
    return {name: detail[0] if grade == "FAILED" else grade for name, grade, *detail in rows}


def test_every_agent_has_a_card_and_the_official_runners_fail_nothing():
    files = {file.name for file in (HERE / "agents").glob("*.*") if file.stem not in ("site_tools", "repeat")}
    assert files <= CARDS.keys() & EXPLORATIONS.keys()
    for agent, (passed, others) in CARDS.items():
        assert passed + len(others) == len(SCENARIOS)
        assert "runner" not in agent or set(others.values()) <= {NOT_APPLICABLE}


def test_the_documented_versions_are_the_installed_ones():
    python = re.findall(r"^[\w-]+", (HERE / "requirements.txt").read_text(), re.MULTILINE)
    installed = {name: version(name) for name in python}
    for name in json.loads((HERE / "package.json").read_text())["dependencies"]:
        installed[name] = json.loads((HERE / "node_modules" / name / "package.json").read_text())["version"]
    assert [name for name, number in installed.items() if f"`{name}` {number}" not in PAGE] == []


@pytest.mark.parametrize("agent", [agent for agent in CARDS if " " not in agent])
def test_finishes_parallel_site_check(agent):
    result = messages_replay("run", "parallel-site-check", "--", *command_for(agent))
    assert result.returncode == 0, result.stderr
    assert "Yes. The formwork has passed inspection" in result.stdout
    assert "passed: 2 requests" in result.stderr


@pytest.mark.parametrize("agent", [agent for agent in CARDS if ".js" in agent])
def test_javascript_card(agent):
    card = drill(agent)
    others = {name: grade for name, grade in card.items() if grade != PASSED}
    assert (len(card) - len(others), others) == CARDS[agent]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("agent", [agent for agent in CARDS if ".py" in agent])
def test_python_card(agent, messages_drill, monkeypatch):
    """In this process, since these frameworks take seconds to import."""
    _, file, *flags = command_for(agent)
    monkeypatch.syspath_prepend(HERE / "agents")
    monkeypatch.setattr(sys, "argv", [file, *flags])
    documented = CARDS[agent][1].get(messages_drill.scenario, PASSED)
    try:
        with messages_drill(*TOOLS, answer_tools=["final_result"] if "--typed" in flags else []) as api:
            if documented not in (PASSED, NOT_APPLICABLE):
                api.expect(documented)
            runpy.run_path(file)
    except pytest.skip.Exception:
        assert documented == NOT_APPLICABLE
    else:
        assert ([finding.rule for finding in api.findings if finding.failing] or [PASSED]) == [documented]
        advice = {finding.rule for finding in api.findings}
        drops_is_error = agent == "litellm_agent.py" and messages_drill.scenario == "unknown-tool"
        assert not drops_is_error or "error-not-flagged" in advice


def test_the_command_finds_langchains_defaults():
    assert drill("langchain_agent.py", "--scenario=pause", "--scenario=programmatic") == {
        "pause": "pause-turn-abandoned",
        "programmatic": "container-missing",
    }


@contextmanager
def started_once(agent, monkeypatch):
    """Gives a function that runs the agent and returns what it printed, without importing its framework again."""
    program, file, *flags = command_for(agent)
    if program == "node":
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(["node", HERE / "agents/repeat.js", file, *flags], **pipes) as node:

            def run_in_node(_):
                print(file=node.stdin, flush=True)
                ending = json.loads(node.stdout.readline())
                if "error" in ending:
                    raise type(ending["name"], (Exception,), {})(ending["error"])
                return ending["printed"]

            yield run_in_node
        return

    def run_here(_):
        with redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(file)
        return printed.getvalue()

    monkeypatch.syspath_prepend(HERE / "agents")
    monkeypatch.setattr(sys, "argv", [file, *flags])
    yield run_here


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("messages_drill", ["explore"], indirect=True)
@pytest.mark.parametrize("agent", EXPLORATIONS)
def test_exploring(agent, messages_drill, monkeypatch, tmp_path):
    found = {}
    with started_once(agent, monkeypatch) as loop:
        try:
            messages_drill.explore(loop, *TOOLS, sequences=SEQUENCES, expect_answer=True, save=tmp_path)
        except pytest.fail.Exception as report:
            print(report)
            found = dict(re.findall(r"^FAILED  (.+?)  .*?(?:rejected|harmful)\[(.+?)]", str(report), re.M | re.S))
            assert found
    assert found == EXPLORATIONS[agent]
