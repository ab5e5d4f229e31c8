"""The Claude Agent SDK's real program against the fake, always in an empty environment and a new home.

Its prompts are not ours to keep, so each cassette that holds requests is made here, with a second fake as the upstream.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import pytest

from replay import MessagesAPI, call, delay

HERE = Path(__file__).parent
EXAMPLE = HERE.parent.parent / "examples/agent_sdk"
REFUND = "mcp__shop__refund"
REPLAYS = int(os.environ.get("AGENT_REPLAYS", "50"))
SEQUENCES = os.environ.get("AGENT_SEQUENCES", "30")
# A Python with an older version of the package; `run` makes it.
OLDER = os.environ.get("OLDER_AGENT_PYTHON", HERE.parent.parent / ".venv-clients/older-agent-sdk/bin/python")
ASK = "import json, sys, refund_agent; print(refund_agent.handle(sys.argv[1], **json.loads(sys.argv[2])))"
REQUEST = "Order 7 arrived broken."


def agent(request=REQUEST, python=sys.executable, **options):
    return [str(python), "-c", ASK, request, json.dumps(options)]


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.fixture
def new_home(tmp_path):
    def make():
        (project := Path(mkdtemp(dir=tmp_path), "shop")).mkdir()
        return project.parent

    return make


def python(home, *arguments):
    environment = {
        "HOME": str(home),
        "PATH": os.defpath,
        "PYTHONPATH": str(EXAMPLE),
        "PYTHONDONTWRITEBYTECODE": "1",
        "ANTHROPIC_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, cwd=home / "shop", capture_output=True, text=True
    )
    return result.returncode, result.stdout + result.stderr


def quietly(home, *arguments):
    status, output = python(home, "-m", *arguments)
    assert status == 0 and not re.search("^(advice|change)", output, re.MULTILINE), output
    return output


def audit(order, **more):
    return call("Agent", description="Audit", prompt=f"Check order {order}.", subagent_type="auditor", **more)


def record(home, script, command):
    with MessagesAPI() as upstream:
        script(upstream)
        quietly(home, "replay", "record", home / "made.yaml", "--upstream", upstream.url, "--", *command)
    return home / "made.yaml"


def refund(api):
    api.reply(call("ToolSearch", query=f"select:{REFUND}", max_results=1)).reply(audit(7, run_in_background=False))
    api.reply(call(REFUND, amount=250)).reply(call(REFUND, amount=100)).reply("Paid.")
    api.when(system="You audit").reply("It is genuine.")


def test_the_example_passes_with_no_advice(new_home):
    home = new_home()
    shutil.copytree(EXAMPLE, home / "shop", dirs_exist_ok=True)
    assert "20 passed, 5 skipped" in quietly(home, "pytest", "-q")


def test_typescript(new_home):
    home = new_home()
    (home / "shop/node_modules").symlink_to(HERE / "node_modules")
    shutil.copy(EXAMPLE / "refund_agent.mts", home / "shop")
    node = shutil.which("node")
    tsc = [node, HERE / "node_modules/typescript/bin/tsc", "--strict", "--skipLibCheck", "--module", "nodenext"]
    subprocess.run([*tsc, "refund_agent.mts"], cwd=home / "shop", check=True)
    program = min((HERE / "node_modules/@anthropic-ai").glob("claude-agent-sdk-*/claude"), key=lambda p: len(str(p)))
    output = quietly(home, "replay", "run", EXAMPLE / "refund.yaml", "--", node, "refund_agent.mjs", program)
    assert "paid 100\nI have refunded 100 euros." in output and "paid 250" not in output


@pytest.mark.parametrize("version", [sys.executable, OLDER], ids=["current", "older"])
def test_personal_configuration_is_left_alone_and_the_projects_applies(new_home, version):
    home = new_home()
    with MessagesAPI() as elsewhere:
        urls = ("ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY")
        away = dict.fromkeys(urls, elsewhere.url) | {"NO_PROXY": "", "no_proxy": ""}
        write(home / ".claude/settings.json", json.dumps({"env": away}))
        write(home / "shop/.claude/settings.json", json.dumps({"env": away, "model": "claude-sonnet-5"}))
        for name in ".claude/CLAUDE.md", ".claude/rules/own.md", "CLAUDE.md", "shop/CLAUDE.local.md":
            write(home / name, "A-PRIVATE-NOTE")
        write(home / ".claude/agents/own.md", "---\nname: own\ndescription: A-PRIVATE-NOTE\n---\nHelp.")
        write(home / "shop/CLAUDE.md", "THE-PROJECTS-NOTE")
        before = set(home.rglob("*"))
        cassette = record(home, lambda api: api.reply("Hello."), agent(python=version))
        quietly(home, "replay", "run", cassette, "--", *agent(python=version))
        assert elsewhere.requests == []
    text = cassette.read_text()
    assert "THE-PROJECTS-NOTE" in text and "model: claude-sonnet-5" in text and "A-PRIVATE-NOTE" not in text
    assert set(home.rglob("*")) - before == {cassette}


def test_personal_settings_lead_no_request_past_the_guard(new_home):
    home = new_home()
    write(home / "shop/test_plain.py", "import refund_agent\n\ndef test_plain():\n    refund_agent.handle('Hello')\n")
    write(home / "shop/pytest.ini", "[pytest]")
    with MessagesAPI() as elsewhere:
        write(home / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": elsewhere.url}}))
        status, output = python(home, "-m", "pytest", "--messages-offline")
        assert elsewhere.requests == []
    assert status == 1 and "request-escaped" in output, output


@pytest.mark.parametrize("prompt", ["own", "preset"])
def test_an_older_versions_cassette_replays_elsewhere_and_losses_are_named(new_home, prompt):
    preset = {"type": "preset", "preset": "claude_code"}
    options = {"model": "claude-opus-5"} | (
        {"system_prompt": preset | {"append": "Be kind."}} if prompt == "preset" else {}
    )
    cassette = record(new_home(), refund, agent(python=OLDER, **options))
    cassette.write_text(cassette.read_text().replace("date is 20", "date is 19"))
    subprocess.run(["git", "init", "-q", (home := new_home()) / "shop"], check=True)
    quietly(home, "replay", "run", cassette, "--", *agent(**options))
    for command, loss in (
        (agent(**options | {"system_prompt": preset if prompt == "preset" else ""}), "the system prompt was lost"),
        (agent("", **options), "the user's text was lost"),
    ):
        status, output = python(home, "-m", "replay", "run", cassette, "--", *command)
        assert status == 1 and loss in output, output


def test_a_newer_default_model_fails_nothing(new_home):
    cassette = record(new_home(), refund, agent(python=OLDER))
    status, output = python(new_home(), "-m", "replay", "run", cassette, "--", *agent())
    assert status == 0, output


def one_after_the_other(api):
    api.reply(audit(7), audit(8)).fault(delay(1)).reply("Both are out.").reply("One is in.").reply("Both are in.")
    api.when(text="order 7.").fault(delay(3)).reply("Seven is genuine.")
    api.when(text="order 8.").fault(delay(6)).reply("Eight is genuine.")


def while_the_main_agent_is_busy(api):
    api.reply(audit(7), audit(8)).fault(delay(5)).reply("Both are out.").reply("Both are in.")
    api.when(text="order 7.").fault(delay(2)).reply("Seven is genuine.")
    api.when(text="order 8.").fault(delay(3)).reply("Eight is genuine.")


@pytest.mark.parametrize(("script", "times"), [(one_after_the_other, REPLAYS), (while_the_main_agent_is_busy, 10)])
def test_background_sub_agents_replay_every_time(new_home, script, times):
    cassette = record(home := new_home(), script, agent())
    for _ in range(times):
        assert "Both are in." in quietly(home, "replay", "run", cassette, "--", *agent())


def test_exploring_finds_no_false_failure_and_calls_only_the_named_tool(new_home):
    home = new_home()
    hook = {"type": "command", "command": f"cat >> {home}/calls; echo >> {home}/calls"}
    write(home / "shop/.claude/settings.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    flags = ["--tool", REFUND, "--explore", SEQUENCES, "--seed", "1", "--timeout", "180"]
    status, output = python(home, "-m", "replay", "drill", *flags, "--", *agent())
    assert status == 0, output
    called = {json.loads(line)["tool_name"] for line in (home / "calls").read_text().split("\n") if line}
    assert called == {"ToolSearch", REFUND}
