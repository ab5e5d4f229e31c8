"""Findings about the cache."""

import json
import uuid
from contextlib import suppress

import pytest
from support import assistant, body, cli, echo, results_for, text, tool, user

import replay

MARK = {"cache_control": {"type": "ephemeral"}}
LONG = "site " * 2000


def send(api, request):
    known = {key: request[key] for key in ("model", "max_tokens", "messages")}
    betas = {"anthropic-beta": "compact-2026-01-12,fast-mode-2026-02-01"}
    return api.client.messages.create(**known, extra_body=request, extra_headers=betas).to_dict(warnings=False)


def found(api):
    return [(finding.rule, finding.path) for finding in api.findings]


def two_rounds(first, second, *, opening=LONG, reopening=None, before_call=(), expect=()):
    with replay.MessagesAPI(expect=expect, ignore="reply-impossible") as api:
        api.reply(*before_call, replay.call("lookup")).reply("Done.")
        response = send(api, body(opening, **first))
        send(api, body(reopening or opening, echo(response), results_for(response), **second))
    return api


def with_clock(time):
    return {"system": [text("You answer questions."), text(f"{LONG}It is {time}.", **MARK)]}


def test_a_clock_in_a_cached_system_prompt_fails_with_its_path():
    with pytest.raises(replay.FindingsError) as raised:
        two_rounds(with_clock("09:00:01"), with_clock("09:00:04"))
    (finding,) = raised.value.findings
    assert (finding.rule, finding.level, finding.path) == ("cache-invalidated", "harmful", "system.1.text")
    assert "09:00:01" in finding.notes[0]
    assert "09:00:04" in finding.notes[1]


def test_a_clock_behind_the_marker_is_fine():
    first, second = ({"system": [text(LONG, **MARK), text(time)]} for time in ("09:00", "09:01"))
    assert found(two_rounds(first, second)) == []


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ({"system": "09:00"}, {"system": "09:01"}, "system"),
        ({"system": "Be brief."}, {}, "system"),
        ({"tools": [tool(description="a")]}, {"tools": [tool(description="b")]}, "tools.0.description"),
    ],
)
def test_the_automatic_marker_covers_tools_and_system(first, second, path):
    assert found(two_rounds(first | MARK, second | MARK, expect="cache-invalidated"))[0][1].startswith(path)


def test_what_follows_a_marked_tool_may_change():
    marked = tool(description=LONG, **MARK)
    assert found(two_rounds({"tools": [marked], "system": "a"}, {"tools": [marked, tool("more")], "system": "b"})) == []


def test_one_more_tool_in_every_round_is_meant():
    with replay.MessagesAPI() as api:
        api.tool_rounds(4)
        messages = [LONG]
        for count in range(5):
            response = send(api, body(*messages, tools=[tool(), *(tool(f"more_{n}") for n in range(count))], **MARK))
            messages += [echo(response), results_for(response)]
    assert {(finding.rule, finding.level) for finding in api.findings} == {("cache-invalidated", "advice")}


def test_a_clock_across_conversations_is_advice():
    with replay.MessagesAPI() as api:
        api.reply("A.").reply("B.").reply("C.")
        send(api, body("One?", **with_clock("09:00:01")))
        send(api, body("Two?", **with_clock("09:00:04")))
        send(api, body("Three?", system=[text("other " * 2000, **MARK)]))
    assert [(f.rule, f.path, f.request) for f in api.findings] == [("cache-missed", "system.1.text", 2)]
    with pytest.raises(replay.FindingsError, match="cache-missed"):
        api.assert_cache_prefix_stable()


def test_a_rewritten_history_is_advice():
    (rule, path), *others = found(two_rounds(MARK, MARK, reopening=LONG + "again"))
    assert (rule, others) == ("cache-history-rewritten", [])
    assert path.startswith("messages.0")


@pytest.mark.parametrize(
    ("change", "path"), [({"model": "claude-opus-5"}, "model"), ({"tool_choice": {"type": "none"}}, "tool_choice")]
)
def test_a_changed_setting_is_advice_only_if_something_was_cached(change, path):
    fields = MARK | {"tools": [tool()]}
    assert found(two_rounds(fields, fields | change)) == [("cache-missed", path)]
    assert "cache-missed" not in dict(found(two_rounds(fields, fields | change, opening="Short.")))


def test_a_write_beyond_the_lookback_is_advice():
    api = two_rounds(MARK, MARK, before_call=[f"Step {n}." for n in range(25)])
    assert found(api) == [("cache-missed", "messages.2.content.0")]


def test_a_marker_moved_back_is_not_beyond_the_lookback():
    first, second = user(LONG, text(LONG, **MARK)), user(text(LONG, **MARK), LONG)
    assert found(two_rounds({}, {}, opening=first, reopening=second)) == []


def test_a_short_prefix_is_named_once():
    fields = {"system": [text("Be brief.", **MARK)]}
    api = two_rounds(fields, fields)
    assert found(api) == [("cache-prefix-too-short", "system.0")]
    assert "estimated" in api.findings[0].message


def test_a_marker_in_a_prompt_that_is_too_short_to_cache_is_no_finding():
    assert found(two_rounds(MARK, MARK, opening="Short.")) == []
    assert found(two_rounds(MARK, MARK, opening="Short.", before_call=[LONG])) == []


def test_a_long_prefix_sent_again_without_a_marker_is_advice():
    assert found(two_rounds({}, {})) == [("cache-not-used", "cache_control")]
    assert found(two_rounds({}, {}, opening="Short.")) == []
    assert found(two_rounds({}, {"model": "claude-opus-5"})) == []


@pytest.mark.parametrize(("hours", "rules"), [(0, ["cache-not-used"]), (2, [])])
def test_the_same_tools_under_another_system_prompt_count_while_a_cache_could_live(hours, rules):
    with replay.MessagesAPI() as api:
        for system in ("One.", "Two."):
            send(api.reply("Fine."), body(tools=[tool(description=LONG)], system=system))
            api.clock.advance(hours=hours)
    assert [finding.rule for finding in api.findings] == rules


@pytest.mark.parametrize(
    ("first", "second", "rule"),
    [
        ({}, {}, "cache-not-used"),
        ({"system": [text("Short.", **MARK)]}, {"system": [text("Short.", **MARK)]}, "cache-prefix-too-short"),
        (MARK, MARK | {"thinking": {"type": "adaptive"}}, "cache-missed"),
    ],
)
def test_no_advice_against_the_usage_in_a_recording(tmp_path, first, second, rule):
    def check(*usages):
        requests = body(LONG, **first), body(LONG, assistant("Fine."), "More.", **second)
        interactions = [
            {
                "request": {"method": "POST", "uri": "http://127.0.0.1/v1/messages", "body": json.dumps(request)},
                "response": {"status": {"code": 200}, "body": {"string": json.dumps(answer | {"usage": usage})}},
            }
            for request, usage in zip(requests, usages, strict=True)
        ]
        (tmp_path / "made-up.json").write_text(json.dumps({"interactions": interactions}))
        return [
            f["rule"]
            for f in json.loads(cli("check", tmp_path / "made-up.json", "--format", "json").stdout)["findings"]
        ]

    answer = {"type": "message", "role": "assistant", "content": [text("Fine.")], "stop_reason": "end_turn"}
    paid = "cache_creation_input_tokens" if rule == "cache-missed" else "input_tokens"
    assert check({paid: 2600}, {paid: 2620}) == [rule]
    assert check({"cache_creation_input_tokens": 2600}, {"input_tokens": 20, "cache_read_input_tokens": 2600}) == []


def levels_in_a_loop(*rounds, opening="Go.", minutes=0):
    """The level of each `cache-invalidated`, by request, when the fields of the requests are `rounds`."""
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        history = [opening]
        for fields in rounds:
            response = send(api.reply(replay.call("lookup")), body(*history, **fields))
            history += [echo(response), results_for(response)]
            api.clock.advance(minutes=minutes)
    assert [request.status for request in api.requests] == [200] * len(rounds)
    return {f.request: f.level for f in api.findings if f.rule == "cache-invalidated"}


def agent(role, *tools):
    return {"system": [text(f"{LONG}{role}", **MARK)], "tools": [tool(), *map(tool, tools)]}


TRIAGE, BILLING, REFUNDS = agent("You sort."), agent("You bill.", "invoice"), agent("You refund.", "refund")


@pytest.mark.parametrize(
    ("rounds", "levels"),
    [
        ([TRIAGE, BILLING, BILLING], {2: "advice"}),
        ([TRIAGE, agent("You bill."), agent("You bill.")], {2: "advice"}),
        ([TRIAGE, BILLING, REFUNDS], {2: "advice", 3: "advice"}),
        ([TRIAGE, BILLING, TRIAGE, BILLING], {2: "advice"}),
        ([TRIAGE, BILLING, BILLING, REFUNDS, REFUNDS, agent("You close.")], {2: "advice", 4: "advice", 6: "advice"}),
        ([TRIAGE | MARK, BILLING | MARK] * 2, {2: "advice", 3: "advice", 4: "advice"}),
        ([agent(""), agent("", "a"), agent("", "a", "b")], {2: "advice", 3: "advice"}),
    ],
)
def test_a_hand_off_or_an_added_tool_is_advice(rounds, levels):
    assert levels_in_a_loop(*rounds) == levels


def test_advice_on_a_hand_off_gives_its_cost():
    api = two_rounds(TRIAGE, BILLING)
    written = api.requests[0].response["usage"]["cache_creation_input_tokens"]
    assert f"an estimated {written:,} cached tokens are lost" in api.findings[0].message


def with_schema(*names):
    schema = {"type": "object", "properties": {name: {} for name in names}}
    return TRIAGE | {"tools": [tool(input_schema=schema)]}


@pytest.mark.parametrize(
    "rounds",
    [
        [agent("", "a", "b"), agent("", "b", "a")],
        [with_schema("a", "b"), with_schema("b", "a")],
        [agent("Sites:\nOslo\nBergen"), agent("Sites:\nBergen\nOslo")],
        [agent("Now: 2026-12-26T23:59:59.5Z"), agent("Now: 2026-12-27T00:00:01.25Z")],
        [{"system": [text(LONG + time, **MARK), text(site)]} for time, site in (("9:00", "Oslo"), ("9:01", "Bergen"))],
        [agent("Now: 1798318200.25"), agent("Now: 1798318201.5")],
        [agent(f"Run {uuid.UUID(int=seed << 100)}") for seed in (0xABC, 0xDEF)],
    ],
)
def test_another_order_or_a_timestamp_is_harmful_at_once(rounds):
    assert levels_in_a_loop(*rounds) == {2: "harmful"}


def test_a_rewrite_is_harmful_once_it_repeats():
    assert levels_in_a_loop(*(agent(f"Step {n}.") for n in range(3))) == {2: "advice", 3: "harmful"}
    replaced = ({"system": [text(f"{word} " * 2000, **MARK)]} for word in ("one", "two", "six", "ten"))
    assert levels_in_a_loop(*replaced) == {2: "advice", 3: "advice", 4: "harmful"}


def test_what_was_never_cached_or_has_expired_is_not_lost():
    assert levels_in_a_loop(*({"system": [text(time, **MARK)]} for time in ("09:00", "09:01"))) == {}
    assert levels_in_a_loop(with_clock("09:00"), with_clock("09:06"), minutes=6) == {}
    assert levels_in_a_loop(with_clock("09:00"), with_clock("09:04"), minutes=4) == {2: "harmful"}


def test_a_round_in_which_only_a_script_runs_hides_no_loss():
    tools = [{"type": "code_execution_20260120", "name": "code_execution"}]
    tools.append(tool(allowed_callers=["code_execution_20260120"]))
    with replay.MessagesAPI(expect="cache-invalidated") as api:
        api.reply(replay.call("lookup", from_code=True)).reply(replay.call("lookup", from_code=True)).reply("Done.")
        history, fields = ["Go."], {"tools": tools}
        for time in ("09:00", "09:01", "09:02"):
            response = send(api, body(*history, **fields, **with_clock(time)))
            history += [echo(response), results_for(response)]
            fields["container"] = response["container"]["id"]
    assert [(finding.request, finding.level) for finding in api.findings] == [(3, "harmful")]


OPUS = MARK | {"model": "claude-opus-5"}
FORMAT = {"type": "json_schema", "schema": {"type": "object", "properties": {}, "additionalProperties": False}}


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"speed": "standard"}, None),
        ({"output_config": {"effort": "high"}}, None),
        ({"speed": "fast"}, "speed"),
        ({"output_config": {"effort": "low"}}, "output_config.effort"),
        ({"output_config": {"format": FORMAT}}, "output_config.format"),
    ],
)
def test_a_default_that_is_written_out_is_no_change(change, path):
    api = two_rounds(OPUS, OPUS | change)
    assert found(api) == ([("cache-missed", path)] if path else [])
    assert bool(api.requests[1].response["usage"]["cache_read_input_tokens"]) == (path is None)


@pytest.mark.parametrize("drops_history", [False, True])
def test_the_prompt_begins_at_the_latest_summary(drops_history):
    fields = MARK | {"context_management": {"edits": [{"type": "compact_20260112"}]}}
    with replay.MessagesAPI() as api:
        api.reply({"type": "compaction", "content": LONG}, "Noted.").reply("One.").reply("Two.")
        opening = user(text(LONG * 5, **MARK))
        compacted = echo(send(api, body(opening, **fields)))
        second = send(api, body(opening, compacted, "More.", **fields))
        third = send(api, body(*[opening] * (not drops_history), compacted, "More.", echo(second), "Last.", **fields))
    assert second["usage"]["cache_read_input_tokens"] == 0
    assert 2000 < second["usage"]["cache_creation_input_tokens"] < 3000
    assert third["usage"]["cache_read_input_tokens"] == second["usage"]["cache_creation_input_tokens"]
    assert found(api) == []
