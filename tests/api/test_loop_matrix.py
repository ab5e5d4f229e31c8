from contextlib import suppress

import anthropic
import loops
import pytest
from support import failing_rules

import replay


@pytest.mark.parametrize("over_socket", [False, True])
@pytest.mark.parametrize("bug", loops.BUGS)
def test_each_bug_trips_its_rule_and_no_other(bug, over_socket):
    cassette, rule = loops.BUGS[bug]
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI(cassette) as api:
        client = anthropic.Anthropic(api_key="dummy", base_url=api.url) if over_socket else api.client
        with suppress(anthropic.APIError):
            loops.run(client, bug)
    assert failing_rules(raised.value.findings) == [rule]


@pytest.mark.parametrize("change", loops.HARMLESS)
@pytest.mark.parametrize("cassette", sorted({cassette for cassette, _ in loops.BUGS.values()}))
def test_harmless_changes_pass(cassette, change):
    if change == "streaming" and not loops.can_stream(cassette):
        pytest.skip("this SDK cannot stream this cassette")
    with replay.MessagesAPI(cassette) as api:
        assert loops.run(api.client, change)[-1].stop_reason == "end_turn"


@pytest.mark.parametrize("bug", ["message-per-result", "is-error-string", "drops-thinking"])
def test_a_harmful_loop_gets_normal_replies(bug):
    cassette, rule = loops.BUGS[bug]
    with replay.MessagesAPI(cassette, expect=rule) as api:
        loops.run(api.client, bug)
    assert {request.status for request in api.requests} == {200}


def test_a_failure_says_what_where_and_how():
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI("parallel-site-check") as api:
        loops.run(api.client, "first-call-only")
    lines = str(raised.value).splitlines()
    assert lines[0].startswith("rejected[tool-result-missing]: messages.2: `tool_use` ids were found without")
    assert lines[1] == "  --> parallel-site-check, request 2, messages.2"
    assert lines[2].endswith("(get_site_weather) is unanswered")
    assert lines[-1].startswith("  help: send one `tool_result` for every")
    assert isinstance(raised.value.__cause__, anthropic.BadRequestError)
