"""What was recorded replays as the same messages once the upstream is gone, from a small file."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import loops
import pytest
from support import body, echo, failing_rules, post, results_for, text, tool, tool_use
from upstreams import answering, as_json, as_stream, message, recording, upstream

import replay
from replay.cassette.files import bundled_cassettes, load_cassette
from replay.protocol.assemble import assemble, parse_events
from replay.protocol.events import encode, events_of
from replay.protocol.traffic import Answer


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new.yaml"


def plain(responses):
    return [response.to_dict(mode="json", exclude_none=True) for response in responses]


def play_scenario(client, name, stream):
    conversations = sum(turn.parent is None for turn in load_cassette(name).turns)
    return plain(r for n in range(conversations) for r in loops.run(client, prompt=f"Question {n}", stream=stream))


@pytest.mark.parametrize("stream", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("name", bundled_cassettes())
def test_every_bundled_scenario(name, stream, file):
    with replay.MessagesAPI(name, ignore="turns-unplayed") as source, recording(file, source.url) as take:
        live = play_scenario(take.client, name, stream)
    with replay.MessagesAPI(name, ignore="turns-unplayed") as source:
        assert [m["content"] for m in live] == [m["content"] for m in play_scenario(source.client, name, stream)]
    assert take.outcome.adopted
    for replay_streams in (stream, not stream):
        with replay.MessagesAPI(file, levels={"request-drift": "harmful"}) as api:
            assert play_scenario(api.client, name, replay_streams) == live


def three_rounds(request):
    """Each answer depends on its conversation, so one that goes astray shows."""
    messages = json.loads(request.body)["messages"]
    place = f"{messages[0]['content']}_{len(messages)}"
    if len(messages) == 5:
        return answering(request, message(f"Done with {place}", id=f"msg_{place}"))
    call = tool_use(f"toolu_{place}", loops.SITE_TOOLS[0], input={"site": place})
    return answering(request, message(call, id=f"msg_{place}", stop_reason="tool_use"))


@pytest.mark.parametrize("stream", [pytest.param(False, marks=pytest.mark.slow), True])
def test_forty_conversations_on_eight_threads(stream, file):
    def converse(client, numbers):
        with ThreadPoolExecutor(8) as pool:
            results = pool.map(lambda n: plain(loops.run(client, prompt=f"site{n}", stream=stream)), numbers)
            return dict(zip(numbers, results, strict=True))

    with upstream(three_rounds) as server, recording(file, server.url) as take:
        live = converse(take.client, range(40))
    assert [live[n][-1]["content"][0]["text"] for n in range(40)] == [f"Done with site{n}_5" for n in range(40)]
    with replay.MessagesAPI(file, levels={"request-drift": "harmful"}) as api:
        assert converse(api.client, range(39, -1, -1)) == live
    assert len(api.requests) == 120


@pytest.mark.skipif(int(anthropic.__version__.split(".")[0]) < 2, reason="this SDK's runner has no threads")
@pytest.mark.parametrize("loses_thread", [False, True])
def test_a_thread_replays_with_and_without_threads(loses_thread, file):
    def run(client, **options):
        tools = [
            anthropic.beta_tool(lambda **_: "fine", name=name, description=name, input_schema={"type": "object"})
            for name in loops.SITE_TOOLS
        ]
        return [reply.content for reply in client.beta.messages.tool_runner(**body(), tools=tools, **options)]

    with replay.MessagesAPI("parallel-site-check") as source, recording(file, source.url) as take:
        if loses_thread:
            source.fault(replay.thread_lost(), turn=2)
        live = run(take.client)
    assert take.fake.exchanges[1].continues_thread
    assert len(load_cassette(file).turns) == 2
    for options in ({}, {"thread": False}):
        with replay.MessagesAPI(file, levels={"request-drift": "harmful"}) as api:
            assert run(api.client, **options) == live


def test_unknown_fields_and_blocks_survive(file):
    sent = message(
        {"type": "hologram", "frames": [1, 2.5, None], "when": "2026-06-01", "country": "NO"},
        text("Hi", mood="glad"),
        stop_reason="out_of_ideas",
        usage={"input_tokens": 1, "output_tokens": 2, "joules": {"spent": 1e-7}},
        novelty={"deep": [True]},
    )
    with upstream(as_json(sent)) as server, recording(file, server.url) as take:
        assert post(take.url, body()).json() == sent
    with replay.MessagesAPI(file) as api:
        assert post(api.url, body()).json() == sent


def test_unknown_events_and_deltas_survive(file):
    unknown = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "hologram_delta", "frame": 1}},
        {"type": "weather_report", "sky": "clear"},
        {"type": "afterword", "words": "after the stop"},
    ]
    sent = [
        {"type": "message_start", "message": message(stop_reason=None)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "hologram"}},
        unknown[0],
        {"type": "content_block_stop", "index": 0},
        unknown[1],
        {"type": "message_delta", "delta": {"stop_reason": "end_turn", "mood": "glad"}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
        unknown[2],
    ]
    with upstream(as_stream(encode([e]) for e in sent)) as server, recording(file, server.url) as take:
        assert post(take.url, body(stream=True)).content == encode(sent)
    with replay.MessagesAPI(file) as api:
        replayed = list(parse_events(post(api.url, body(stream=True)).content))
    assert [event for event in replayed if event in unknown] == unknown
    assert next(event for event in replayed if event["type"] == "message_delta")["delta"]["mood"] == "glad"


def test_unknown_fields_of_known_events_survive(file):
    sent = [event | {"note": event["type"]} for event in events_of(Answer(message("Hi"))) if event["type"] != "ping"]
    sent[2]["delta"]["confidence"] = 0.5
    with upstream(as_stream([encode(sent)])) as server, recording(file, server.url) as take:
        post(take.url, body(stream=True))
    with replay.MessagesAPI(file) as api:
        replayed = list(parse_events(post(api.url, body(stream=True)).content))
    assert [event["note"] for event in replayed if "note" in event] == [event["type"] for event in sent]
    assert [event["delta"]["confidence"] for event in replayed if "confidence" in event.get("delta", ())] == [0.5]
    assert assemble(replayed) == assemble(sent)
    assert assemble(replayed).content == [text("Hi")]


@pytest.mark.parametrize("bug", loops.BUGS)
def test_a_broken_loop_is_not_recorded_although_the_upstream_lets_it_pass(bug, file):
    name, rule = loops.BUGS[bug]
    answers = [turn.answer.body | {"model": "claude-sonnet-5"} for turn in load_cassette(name).turns]
    with upstream(*map(as_json, answers)) as server, recording(file, server.url) as take:
        responses = loops.run(take.client, bug)
    assert len(server.seen) == len(responses)
    assert rule in failing_rules(take.fake.judge.findings)
    assert not file.exists()


def record_long_loop(file, requests, result_bytes, *, moves_marker=False):
    """Gives the sizes of the cassette and of the last request."""

    def one_more(request):
        number = len(server.seen)
        if number == requests:
            return as_json(message("Done.", id=f"msg_{number}"))
        call = tool_use(f"toolu_{number:024}", input={"page": number})
        return as_json(message("Next page.", call, id=f"msg_{number:024}", stop_reason="tool_use"))

    with upstream(one_more) as server, recording(file, server.url) as take:
        history = body()["messages"]
        for number in range(requests):
            sent = history
            if moves_marker and number:
                marked = history[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}
                sent = [*history[:-1], {"role": "user", "content": [marked]}]
            response = post(take.url, body(*sent, tools=[tool()])).json()
            rows = "".join(f'{{"page": {number}, "row": {row}, "hours": {row * 7 % 41}}}\n' for row in range(999))
            history = [*history, echo(response), results_for(response, rows[:result_bytes])]
    assert take.outcome.adopted
    return file.stat().st_size, len(server.seen[-1].body)


@pytest.mark.parametrize("moves_marker", [False, True])
def test_a_cassette_is_little_larger_than_its_last_request(moves_marker, file):
    cassette, last_request = record_long_loop(file, 42, 4000, moves_marker=moves_marker)
    assert last_request > 200_000
    assert cassette <= 1.3 * last_request


@pytest.mark.slow
def test_ten_times_the_requests_make_ten_times_the_file(tmp_path):
    small, large = (record_long_loop(tmp_path / f"{count}.yaml", count, 500)[0] for count in (21, 210))
    assert 9 < large / small < 11
