"""What is saved, raised or printed holds no secret, and commands no CI runner."""

import json
import re

import pytest
from recordings import api_key, entry, message, vcrpy, write
from support import body, cli, post, tool

import replay
from replay.errors import ReplayError
from replay.words import printable, printable_lines

pytestmark = pytest.mark.usefixtures("in_tmp_path")

KEY = api_key()


def test_a_saved_script_holds_no_key_and_still_plays(in_tmp_path):
    with replay.MessagesAPI(ignore="turns-unplayed") as api:
        api.when(text=f"Is {KEY} valid?").reply("No")
        api.fault(replay.Fault("error", status=401, message=f"bad {KEY}"))
        api.reply(replay.call("lookup", {"q": KEY}).returns(f"KEY={KEY}")).run_code(f"print('{KEY}')").reply(KEY)
        api.save("saved.yaml")
    assert KEY[13:] not in (in_tmp_path / "saved.yaml").read_text()
    with replay.MessagesAPI("saved.yaml", ignore="turns-unplayed") as api:
        assert post(api.url, body(f"Is {KEY} valid?")).json()["content"][0]["text"] == "No"


def test_an_error_of_ours_holds_no_key():
    with pytest.raises(ReplayError, match="scrubbed") as raised, replay.MessagesAPI() as api:
        api.reply_with({"api_key": KEY})
    assert KEY not in repr(raised.value)


@pytest.mark.parametrize("command", ["##[error]x", "##vso[task.complete]", "##teamcity[message]", "::error::x"])
def test_a_command_to_a_runner_is_defused(command):
    for shown in printable(f" {command}"), printable_lines(f"a\n  {command}"):
        assert not re.search(r"##\w*\[|^\s*::", shown, re.MULTILINE)
    assert printable("## Title, std::vector") == "## Title, std::vector"


@pytest.mark.parametrize(
    "arguments",
    [["check", "--format", name] for name in ("text", "json", "github", "junit")]
    + [["cost", "--format", name] for name in ("text", "json")],
)
def test_no_output_passes_on_a_command(arguments, in_tmp_path):
    hostile = "###[error]planted ##vso[task.complete]"
    request = body(model=hostile, tools=[tool()], tool_choice={"type": "tool", "name": hostile})
    recording = vcrpy(entry(request, message() | {"model": hostile}))
    file = write(in_tmp_path / "r", json.dumps(request) if "check" in arguments else recording)
    output = cli(*arguments, file).stdout
    assert "planted" in output
    assert not re.search(r"##\w*\[", output)
    assert "json" not in arguments or hostile in str(json.loads(output))


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_cost_holds_no_key_that_was_sent_as_the_model(output, in_tmp_path):
    file = write(in_tmp_path / "r", vcrpy(entry(body(model=KEY), message() | {"model": KEY})))
    shown = cli("cost", file, "--format", output).stdout
    assert "<scrubbed>" in shown
    assert KEY[13:] not in shown


def test_the_runs_that_a_failed_assertion_lists_hold_no_secret():
    with replay.MessagesAPI() as api:
        for _ in range(2):
            api.tools.handler("log_in")(note=KEY, password="mellon")
        with pytest.raises(AssertionError, match="ran 2 times") as raised:
            api.tools.assert_ran_once("log_in")
    assert "{'note': '<scrubbed>', 'password': '<scrubbed>'}" in str(raised.value)
