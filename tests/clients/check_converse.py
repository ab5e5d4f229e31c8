"""Frameworks that reach Claude through Bedrock's Converse."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

AGENTS = Path(__file__).parent / "agents"
TOOLS = ["get_project_status", "get_site_weather", "get_permit_state"]
PASSED, NOT_APPLICABLE = "passed", "not applicable"
# Converse has no server tools.
_NEVER = dict.fromkeys(["pause", "pause-twice", "pause-after-result", "mixed-turn", "programmatic"], NOT_APPLICABLE)
_WHOLE = _NEVER | dict.fromkeys(["cut-stream", "stream-error", "split-stream"], NOT_APPLICABLE)
_RUNS_ANY_CALL = {"truncated-call": "truncated-tool-use", "refusal": "discarded-turn-executed"}
# For each agent with its flags: the scenarios that do not pass.
CARDS = {
    "strands_agent.py": _NEVER,
    "strands_agent.py --whole": _WHOLE,
    "langchain_agent.py": _WHOLE | _RUNS_ANY_CALL,
    "langchain_agent.py --stream": _NEVER | _RUNS_ANY_CALL,
}


@pytest.fixture(autouse=True)
def _no_account_and_no_telemetry(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "AWS_", "OTEL_"))]:
        monkeypatch.delenv(name)
    variables = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy")
    variables |= dict.fromkeys(["AWS_EC2_METADATA_DISABLED", "OTEL_SDK_DISABLED"], "true")
    variables |= dict.fromkeys(["LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"], "false")
    for name, value in (variables | {"HOME": str(tmp_path), "PYTHONPATH": str(AGENTS)}).items():
        monkeypatch.setenv(name, value)


def command_for(agent):
    file, *flags = agent.split()
    return [str(AGENTS / "converse" / file), *flags]


@pytest.mark.parametrize("agent", CARDS)
def test_converse_finishes_parallel_site_check(agent):
    command = [sys.executable, "-m", "replay", "run", "parallel-site-check", "--", sys.executable, *command_for(agent)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    assert "Yes. The formwork has passed inspection" in result.stdout
    assert "passed: 2 requests" in result.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("agent", CARDS)
def test_converse_card(agent, messages_drill, monkeypatch):
    """In this process, since these frameworks take seconds to import."""
    monkeypatch.syspath_prepend(AGENTS)
    monkeypatch.setattr(sys, "argv", command_for(agent))
    expected = CARDS[agent].get(messages_drill.scenario, PASSED)
    try:
        with messages_drill(*TOOLS) as api:
            if expected not in (PASSED, NOT_APPLICABLE):
                api.expect(expected)
            runpy.run_path(sys.argv[0])
    except pytest.skip.Exception:
        assert expected == NOT_APPLICABLE
    else:
        assert ([finding.rule for finding in api.findings if finding.failing] or [PASSED]) == [expected]
