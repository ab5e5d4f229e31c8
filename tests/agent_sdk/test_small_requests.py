"""The mechanisms that serve the Claude Agent SDK, without its program. tests/clients runs the real one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from agent_sdk_requests import (
    PROMPT,
    QUESTION,
    REFUND,
    REFUND_TOOL,
    continued,
    opening,
    reminder,
    saved,
    send,
    text,
    tool,
)

from replay import MessagesAPI, call, error, invalid_input, thinking
from replay.cassette.files import load_cassette
from replay.responders.cassette import replaying
from replay.settings import Settings

ELSEWHERE = {"version": "2.2.7", "folder": "/srv/ci/build/shop", "day": "2027-03-01", "session": "second"}
PRESET = "\nYou are an agent of ours.\n\nNotes go to {}/memory.\n\n" + "Work with care. " * 200


def findings_of(api):
    return api._fake.finish().findings


def rules_of(api):
    return [finding.rule for finding in findings_of(api)]


@pytest.fixture
def fake():
    """Gives fakes whose findings a test reads for itself."""
    made = []
    yield lambda *arguments, **options: made.append(MessagesAPI(*arguments, **options)) or made[-1]
    for api in made:
        api._close(cut_short=True)


def seen_by_a_child(**options):
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    return json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, **options).stdout)


@pytest.mark.parametrize("options", [{}, {"env": {}}])
def test_a_child_gets_a_folder_in_place_of_the_developers(messages_api, options):
    seen = seen_by_a_child(**options)
    folder = Path(seen["CLAUDE_CONFIG_DIR"])
    assert str(folder) == os.environ["CLAUDE_CONFIG_DIR"] and folder != Path.home() / ".claude"
    assert "**/CLAUDE.local.md" in json.loads((folder / "settings.json").read_text())["claudeMdExcludes"]
    assert seen["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] == seen["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] == "1"


def test_each_run_has_its_own_folder_and_no_login(fake):
    from replay.transport.environment import child_environment, program_variables

    personal = {"CLAUDE_CONFIG_DIR": "/personal", "CLAUDE_CODE_OAUTH_TOKEN": "personal"}
    one, other = (child_environment(program_variables(api.url, api._fake), personal) for api in (fake(), fake()))
    assert len({one["CLAUDE_CONFIG_DIR"], other["CLAUDE_CONFIG_DIR"], "/personal"}) == 3
    assert "CLAUDE_CODE_OAUTH_TOKEN" not in one


@pytest.mark.parametrize(("name", "rules"), [(REFUND, []), ("mcp__shop__refnud", ["reply-impossible"])])
def test_a_script_may_call_a_tool_that_is_only_named(fake, name, rules):
    api = fake().reply(call(name, amount=250)).reply("Done.")
    send(api, continued(opening(), send(api, opening()), "Paid."))
    assert rules_of(api) == rules


def test_text_and_conditions_see_the_users_words(fake):
    api = fake()
    api.when(text="Rule 2.1", optional=True).reply("That is the program's reminder.")
    api.when(text=QUESTION, tool=REFUND).reply("Yes.")
    assert send(api, opening())["content"][0]["text"] == "Yes."
    assert api.requests[0].text == QUESTION


def test_another_clients_reminder_is_its_own_text(fake):
    api = fake().reply("Yes.")
    send(api, opening(system="Be brief.", notes=""))
    assert api.requests[0].text == reminder("Rule 2.1.358.")["text"] + QUESTION


def test_a_refusal_outlasts_the_programs_retries_but_not_the_users(fake):
    api = fake().fault(error(400, "No.")).reply("Yes.")
    plainer = opening(model="claude-sonnet-5")
    del plainer["messages"][1]
    for body in opening(), opening(), plainer, opening(session="second"):
        send(api, body)
    assert [request.status for request in api.requests] == [400, 400, 400, 200]
    assert rules_of(api) == []


@pytest.mark.parametrize(("system", "rules"), [({}, []), ({"system": PROMPT}, ["truncated-tool-use"])])
def test_the_user_cannot_keep_the_program_from_running_a_call_early(fake, system, rules):
    api = fake().reply(call(REFUND, amount=5), stop_reason="max_tokens")
    first = opening(tools=[REFUND_TOOL], **system)
    response = send(api, first)
    api.reply("Done.")
    send(api, continued(first, response, "Paid."))
    assert rules_of(api) == rules


@pytest.mark.parametrize(("system", "status"), [({}, 200), ({"system": PROMPT}, 400)])
def test_the_program_may_move_a_call_behind_thinking(fake, system, status):
    api = fake().reply(call(REFUND, amount=5), thinking(), call(REFUND, amount=6)).reply("Done.")
    first = opening(model="claude-opus-5-6", tools=[REFUND_TOOL], **system)
    one, thought, other = send(api, first)["content"]
    send(api, continued(first, {"content": [thought, one, other]}, "Paid 5.", "Paid 6."))
    assert api.requests[1].status == status


def test_a_fault_calls_no_built_in_tool(fake):
    api = fake().fault(invalid_input()).reply("Done.")
    assert send(api, opening())["content"][0]["name"] == REFUND


@pytest.mark.parametrize(("system", "is_quiet"), [({}, True), ({"system": PROMPT}, False)])
def test_the_programs_fields_and_betas_get_no_advice(fake, system, is_quiet):
    api = fake().reply("Yes.")
    send(api, opening(model="claude-sonnet-5", new_field=1, **system), betas="new-beta-2027-01-01")
    assert set(rules_of(api)) == (
        set() if is_quiet else {"beta-unknown", "field-unknown", "system-message-unsupported"}
    )


def test_the_billing_header_parts_no_cache_entry(fake):
    api = fake().reply("One.").reply("Two.")
    send(api, opening())
    send(api, opening("Where is order 8?"))
    assert api.requests[1].simulated_usage["cache_read_input_tokens"] > 1000
    assert rules_of(api) == []


def test_a_time_in_the_users_prompt_still_loses_the_cache(fake):
    api = fake().reply(call(REFUND)).reply("Done.")
    first, later = (opening(prompt=f"{PROMPT} It is {time}.") for time in ("10:00", "10:01"))
    send(api, continued(later, send(api, first), "Paid."))
    assert rules_of(api) == ["cache-invalidated"]


def delegate(api, agent_id="a1f07c9be2d4a8c31", report="Order 7 is fine.", **changes):
    first = opening(**changes)
    handed_back = (
        f"[Subagent hand-back] Release {changes.get('version')} says:\n  {report}\n"
        f"agentId: {agent_id} (to go on)\n<usage>duration_ms: {len(str(changes))}</usage>"
    )
    second = continued(first, send(api, first), [text(handed_back)])
    if "version" in changes:
        second["messages"].append({"role": "system", "content": "<total_tokens>9 tokens left</total_tokens>"})
    return send(api, second)


def delegating(path, **changes):
    def script(api):
        api.reply(call("Agent")).reply("a1f07c9be2d4a8c31 wrote /home/ann/shop/audit.txt")

    return saved(path / "delegating.yaml", script, lambda api: delegate(api, **changes))


@pytest.mark.parametrize("match", ["structure", "exact"])
def test_a_cassette_replays_in_another_folder_on_another_day_with_another_version(fake, tmp_path, match):
    api = fake(delegating(tmp_path), match=match)
    others = {"built_in": ("Plan", "Agent"), "deferred": ("Monitor", REFUND)}
    response = delegate(api, "a9b8e7d6c5f4a3b21", **ELSEWHERE, **others)
    assert response["content"][0]["text"] == "a9b8e7d6c5f4a3b21 wrote /srv/ci/build/shop/audit.txt"
    assert findings_of(api) == []


@pytest.mark.parametrize("elsewhere", [{}, ELSEWHERE])
@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"prompt": ""}, "the system prompt was lost"),
        ({"question": ""}, "the user's text was lost"),
        ({"notes": ""}, "a `CLAUDE.md` block was lost"),
        ({"deferred": ()}, f"the tool `{REFUND}` was lost"),
    ],
)
def test_what_the_user_lost_is_named(fake, tmp_path, change, note, elsewhere):
    api = fake(delegating(tmp_path))
    delegate(api, **change, **elsewhere)
    assert [(finding.failing, finding.notes[0]) for finding in findings_of(api)] == [(True, note)]


@pytest.mark.parametrize(("today", "has_drift"), [(("No fraud.", "A fraud."), False), (("No fraud.",), True)])
def test_sub_agents_that_end_together_report_in_any_order(fake, tmp_path, today, has_drift):
    def report(api, *results):
        ends = [reminder(f"<task-notification><result>{each}</result></task-notification>") for each in results]
        send(api, opening(messages=[{"role": "user", "content": ends}]))

    cassette = saved(
        tmp_path / "a.yaml", lambda api: api.reply("So."), lambda api: report(api, "A fraud.", "No fraud.")
    )
    report(api := fake(cassette), *today)
    assert bool(findings_of(api)) is has_drift


def test_only_the_users_declared_tools_are_compared(fake, tmp_path):
    api = fake(delegating(tmp_path, tools=[tool("Agent"), tool("Bash"), REFUND_TOOL]))
    delegate(api, tools=[tool("Agent", "Another wording."), tool(REFUND, "Pays money back.")])
    assert {finding.path.split(".")[1] for finding in findings_of(api) if finding.failing} == {"1"}


@pytest.mark.parametrize(("elsewhere", "fails"), [({}, True), (ELSEWHERE, False)])
def test_another_version_may_have_another_default_model(fake, tmp_path, elsewhere, fails):
    api = fake(delegating(tmp_path))
    delegate(api, model="claude-opus-5-5", **elsewhere)
    assert [finding.failing for finding in findings_of(api)] == [fails] * len(findings_of(api))
    assert findings_of(api) or not fails


@pytest.mark.parametrize(("append", "notes"), [(f"\n\n{PROMPT}", []), ("", ["the system prompt was lost"])])
@pytest.mark.parametrize("elsewhere", [{}, ELSEWHERE])
def test_of_the_preset_only_what_the_user_appended_counts(fake, tmp_path, append, notes, elsewhere):
    api = fake(delegating(tmp_path, prompt=f"{PRESET.format('/tmp/a')}\n\n{PROMPT}"))
    delegate(
        api, prompt=PRESET.format("/var/b").replace("ours", "theirs" if elsewhere else "ours") + append, **elsewhere
    )
    assert [finding.notes[0] for finding in findings_of(api)] == notes


def test_an_accepted_change_leaves_the_request_as_it_was_sent(tmp_path):
    cassette = load_cassette(delegating(tmp_path))
    api = MessagesAPI._over(replaying(cassette, Settings()))
    send(api, today := opening("Refund order 9.", prompt="You are a clerk."))
    api._close(cut_short=True)
    drift, [exchange] = api._fake.responder.drift, api._fake.exchanges
    assert drift.accepted(drift.changes(exchange), opening(), exchange)["messages"] == today["messages"]
    assert drift.accepted(drift.changes(exchange), opening(), exchange)["system"] == today["system"]


@pytest.mark.parametrize("messages_drill", ["parallel-calls"], indirect=True)
def test_the_drill_loads_a_deferred_tool_and_calls_no_other(messages_drill):
    body, calls = opening(), []
    with messages_drill(REFUND) as api:
        while (response := send(api, body))["stop_reason"] == "tool_use":
            calls += (made := [block for block in response["content"] if block["type"] == "tool_use"])
            if made[0]["name"] == "ToolSearch":
                body["tools"].append(REFUND_TOOL | {"defer_loading": True})
                body = continued(body, response, [{"type": "tool_reference", "tool_name": REFUND}])
            else:
                body = continued(body, response, *(f"Paid {each['input']['amount']}." for each in made))
    assert [each["name"] for each in calls] == ["ToolSearch", REFUND, REFUND, REFUND]
    assert calls[0]["input"]["query"] == f"select:{REFUND}"
