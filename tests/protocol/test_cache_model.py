"""The prompt cache, as a client of the real SDK sees it in `usage`."""

import loops
import pytest
from freezegun import freeze_time
from support import assistant, body, text, tool, tool_result, tool_use, user

import replay
from replay.protocol.history import Histories
from replay.protocol.markers import automatic_marker

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/site.png"}}
CITED = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Dry."}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def words(count, word="site"):
    return f"{word} " * count


FAST_BETA = {"anthropic-beta": "fast-mode-2026-02-01"}


@pytest.fixture
def api():
    with replay.MessagesAPI() as api:
        yield api


def send(api, request, *reply):
    api.reply(*reply or ["Fine."], opens=True)
    known = {key: request[key] for key in ("model", "max_tokens", "messages")}
    return api.client.messages.create(
        **known, extra_body=request, extra_headers=FAST_BETA if "speed" in request else {}
    )


def split(message):
    return message.usage.cache_read_input_tokens, message.usage.cache_creation_input_tokens


def total(message):
    return message.usage.input_tokens + sum(split(message))


def layered(tools="tool", system="rule", prompt="word", more=(), **fields):
    """A marker at the end of each section."""
    layers = {
        "tools": [tool("first"), tool("last", description=words(1000, tools), **MARK)],
        "system": [text(words(1000, system), **MARK)],
    }
    return body(user(text(words(1000, prompt), **MARK), *more), **layers) | fields


def test_nothing_is_cached_without_a_marker(api):
    assert [split(send(api, body(words(3000)))) for _ in range(2)] == [(0, 0), (0, 0)]


def test_a_marker_writes_once_and_is_then_read(api):
    first, second = (send(api, body(question, system=[text(words(2000), **MARK)])) for question in ("A?", "B?"))
    written = split(first)[1]
    assert written > 2000
    assert [split(first), split(second)] == [(0, written), (written, 0)]
    assert 0 < second.usage.input_tokens < 20


@pytest.mark.parametrize(
    ("change", "sections_kept"),
    [
        ({}, 3),
        ({"max_tokens": 7}, 3),
        ({"tool_choice": {"type": "auto"}}, 3),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": False}}, 3),
        ({"more": ["And another thing."]}, 3),
        ({"prompt": "other"}, 2),
        ({"tool_choice": {"type": "any"}}, 2),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, 2),
        ({"thinking": {"type": "adaptive"}}, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"more": [IMAGE]}, 2),
        ({"system": "other"}, 1),
        ({"more": [CITED | {"citations": {"enabled": True}}]}, 1),
        ({"tools": "other"}, 0),
        ({"model": "claude-opus-5"}, 0),
    ],
    ids=str,
)
def test_a_change_loses_its_section_and_all_after_it(api, change, sections_kept):
    section = split(send(api, layered()))[1] / 3
    assert round(split(send(api, layered(**change)))[0] / section) == sections_kept


def test_fast_mode_keeps_only_the_tools(api):
    section = split(send(api, layered(model="claude-opus-5")))[1] / 3
    assert round(split(send(api, layered(model="claude-opus-5", speed="fast")))[0] / section) == 1


def test_web_search_keeps_the_tools_and_their_order_does_not(api):
    request = layered()
    section = split(send(api, request))[1] / 3
    first, last = request["tools"]
    assert round(split(send(api, request | {"tools": [first, last, SEARCH]}))[0] / section) == 1
    assert split(send(api, request | {"tools": [last, first]}))[0] == 0


def test_an_alias_shares_the_cache_of_its_dated_id(api):
    written = split(send(api, layered(model="claude-sonnet-4-5")))[1]
    assert split(send(api, layered(model="claude-sonnet-4-5-20250929"))) == (written, 0)


def test_key_order_counts_inside_a_call(api):
    def request(arguments):
        return body(words(2000), assistant(tool_use(input=arguments)), user(tool_result(**MARK)))

    send(api, request({"a": 1, "b": 2}))
    assert split(send(api, request({"a": 1, "b": 2})))[0] > 2000
    assert split(send(api, request({"b": 2, "a": 1})))[0] == 0


def test_the_automatic_marker_moves_with_the_conversation(api):
    first = send(api, body(words(2000), **MARK))
    second = send(api, body(words(2000), assistant("Fine."), words(100), **MARK))
    assert split(second)[0] == split(first)[1]
    assert split(second)[1] > 100
    assert second.usage.input_tokens == first.usage.input_tokens == 3


def test_the_automatic_marker_passes_over_what_cannot_be_marked():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "Eq"}
    histories = Histories()
    history = histories.extend(histories.empty, [user("Hello"), assistant(thought, text(""))])
    assert [marker.path for marker in automatic_marker({}, history)] == ["messages.0.content.0"]
    assert automatic_marker({}, histories.empty) == []


@pytest.mark.parametrize(("added", "is_read"), [(19, True), (20, False)])
def test_a_read_looks_back_twenty_blocks(api, added, is_read):
    send(api, body(words(2000), **MARK))
    longer = body(user(words(2000), *(f"Note {n}." for n in range(added))), **MARK)
    assert bool(split(send(api, longer))[0]) == is_read


def test_a_run_of_calls_or_results_is_one_position(api):
    send(api, body(words(2000), **MARK))
    ids = [f"toolu_{n}" for n in range(30)]
    longer = body(words(2000), assistant(*map(tool_use, ids)), user(*map(tool_result, ids)), **MARK)
    assert split(send(api, longer))[0] > 2000


def test_only_what_was_marked_can_be_read(api):
    send(api, body("A?", system=words(2000), **MARK))
    assert split(send(api, body("B?", system=words(2000), **MARK)))[0] == 0


@pytest.mark.parametrize(
    ("model", "minimum"),
    [("claude-opus-5", 512), ("claude-sonnet-5", 1024), ("claude-opus-4-7", 2048), ("claude-haiku-4-5", 4096)],
)
def test_each_model_has_its_minimum(api, model, minimum):
    per_word = api.client.messages.count_tokens(model=model, messages=body(words(1000))["messages"]).input_tokens / 1000
    short, long = (body(words(int(minimum * share / per_word)), model=model, **MARK) for share in (0.95, 1.05))
    assert split(send(api, short)) == (0, 0)
    assert split(send(api, long))[1] > minimum


@pytest.mark.parametrize(("marker", "lifetime"), [(MARK, 300), (HOUR, 3600)])
def test_an_entry_lives_from_its_last_use(api, marker, lifetime):
    reads = []
    for wait in (0, lifetime - 10, lifetime - 10, lifetime + 10, 0):
        api.clock.advance(wait)
        reads.append(bool(split(send(api, body(words(2000), **marker)))[0]))
    assert reads == [False, True, True, False, True]


def test_the_cache_follows_frozen_time(api):
    send(api, body("Builds the client, which is slow under a freeze."))
    with freeze_time("2026-06-01") as frozen:
        reads = []
        for wait in (0, 299, 301):
            frozen.tick(wait)
            reads.append(bool(split(send(api, body(words(2000), **MARK)))[0]))
    assert reads == [False, True, False]


def test_writes_are_split_by_lifetime_and_expire_apart(api):
    request = body(words(1000), system=[text(words(2000), **HOUR)], **MARK)
    written = send(api, request).usage.cache_creation
    assert written.ephemeral_1h_input_tokens == pytest.approx(2 * written.ephemeral_5m_input_tokens, rel=0.02)
    api.clock.advance(minutes=10)
    assert split(send(api, request)) == (written.ephemeral_1h_input_tokens, written.ephemeral_5m_input_tokens)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": "claude-opus-5"}, "model_changed"),
        ({"tools": "other"}, "tools_changed"),
        ({"system": "other"}, "system_changed"),
        ({"prompt": "other"}, "messages_changed"),
    ],
)
def test_diagnostics_name_the_first_change(api, change, reason):
    first = send(api, layered())
    second = send(api, layered(**change, diagnostics={"previous_message_id": first.id}))
    found = second.to_dict()["diagnostics"]["cache_miss_reason"]
    assert found["type"] == reason
    assert found["cache_missed_input_tokens"] == pytest.approx(split(second)[1], abs=5)


def test_diagnostics_without_a_count(api):
    def diagnose(previous, **change):
        return send(api, layered(**change, diagnostics={"previous_message_id": previous})).to_dict()["diagnostics"]

    first = send(api, layered()).id
    assert diagnose(first) is None
    assert diagnose(None) is None
    assert diagnose("msg_other") == {"cache_miss_reason": {"type": "previous_message_not_found"}}
    assert diagnose(first, tool_choice={"type": "any"}) == {"cache_miss_reason": {"type": "unavailable"}}


def test_results_for_a_script_stay_outside_the_context():
    with replay.MessagesAPI("utilisation-programmatic") as api:
        loops.run(api.client)
        small = [request.response["usage"] for request in api.requests]
    with pytest.MonkeyPatch.context() as patch, replay.MessagesAPI("utilisation-programmatic") as api:
        patch.setattr(loops, "_result", lambda call, _: tool_result(call.id, words(1000)))
        loops.run(api.client)
        assert [request.response["usage"] for request in api.requests] == small
    assert small[1] == {"input_tokens": 0, "output_tokens": 0}


def test_a_server_tool_makes_the_model_read_the_prompt_again(api):
    request = body(words(2000), tools=[SEARCH])
    found = {"type": "web_search_tool_result", "content": []}
    once = total(send(api, request))
    searched = send(api, request | MARK, replay.server_call(query="weather"), found, "Dry.")
    assert 2 * once < total(searched) < 2 * once + 200
    assert split(searched)[0] == once - 3
    assert searched.usage.server_tool_use.web_search_requests == 1
    # The API's own write ends at the result, so the next request reads further than its marker went.
    follow_up = body(words(2000), assistant(*searched.to_dict()["content"]), "Thanks.", tools=[SEARCH], **MARK)
    assert split(send(api, follow_up))[0] == split(searched)[1] > once


@pytest.mark.parametrize("simulate", [False, True])
def test_given_usage_is_served_unless_the_test_asks_for_the_model(simulate):
    with replay.MessagesAPI(simulate_usage=simulate) as api:
        for _ in range(2):
            api.reply("Fine.", usage={"input_tokens": 3000, "output_tokens": 9})
            usage = api.client.messages.create(**body(words(2000)), extra_body=MARK).usage
    expected = (3, 2997, 9) if simulate else (3000, None, 9)
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == expected
    assert api.requests[1].simulated_usage["cache_read_input_tokens"] == 2997
