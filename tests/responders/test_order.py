"""A replay keeps the recorded order between conversations that ran at the same time."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from replay import MessagesAPI
from replay.cassette.build import cassette_from
from replay.cassette.format import cassette_text
from replay.cassette.model import Turn
from replay.protocol.traffic import Answer, Interaction
from replay.protocol.transcript import Transcript
from replay.recording.revision import _overlaps_in
from replay.responders import order


def question(words):
    return {"model": "claude-sonnet-5", "max_tokens": 99, "messages": [{"role": "user", "content": words}]}


@pytest.fixture
def cassette(tmp_path):
    """`slow` was asked first, and was answered only after `quick` had been, and `next` had been asked."""
    transcript, asked = Transcript(), {}
    for words in "slow", "quick", "quick", "next", "slow", "next":
        if words in asked:
            transcript.add_answer(asked[words], Answer({"content": [{"type": "text", "text": words}]}))
        else:
            asked[words] = transcript.add_request(Interaction(question(words)))
    made = cassette_from(transcript.exchanges, "race")
    made.origin = "scripted"
    (path := tmp_path / "race.yaml").write_text(cassette_text(made))
    return path


def test_a_cassette_says_which_requests_overlapped(cassette):
    assert [turn.get("overlaps") for turn in yaml.safe_load(cassette.read_text())["turns"]] == [2, None, None]


def test_tasks_end_in_the_recorded_order(cassette, monkeypatch):
    monkeypatch.setattr(order, "_PATIENCE_SECONDS", 60)
    ended = []

    async def ask(client, *questions):
        for words in questions:
            ended.append((await client.messages.create(**question(words))).content[0].text)

    async def both(client):
        await asyncio.gather(ask(client, "slow"), ask(client, "quick", "next"))

    with MessagesAPI(cassette) as api:
        asyncio.run(both(api.async_client))
    assert ended[0] == "quick"


def test_an_answer_over_a_socket_is_held_until_the_requests_have_come(cassette, monkeypatch):
    import anthropic

    monkeypatch.setattr(order, "_PATIENCE_SECONDS", 60)
    has_begun = threading.Event()

    def requests_before_the_answer(client):
        with client.messages.stream(**question("slow")) as stream:
            has_begun.set()
            stream.until_done()
        return len(api.requests)

    with MessagesAPI(cassette) as api, ThreadPoolExecutor() as pool:
        client = anthropic.Anthropic(base_url=api.url, api_key="dummy")
        slow = pool.submit(requests_before_the_answer, client)
        assert has_begun.wait(10)
        client.messages.create(**question("quick"))
        client.messages.create(**question("next"))
        assert slow.result() == 3


@pytest.mark.parametrize("questions", [("slow", "quick", "next"), ("next", "slow", "quick")])
def test_a_client_that_goes_another_way_is_answered(cassette, monkeypatch, questions):
    monkeypatch.setattr(order, "_PATIENCE_SECONDS", 0.02)
    with MessagesAPI(cassette) as api:
        assert tuple(api.client.messages.create(**question(each)).content[0].text for each in questions) == questions


def test_a_new_recording_in_the_old_places_waits_for_the_same_requests():
    first, second, third = sent = [Turn(overlaps=2), Turn(overlaps=1), Turn()]
    assert _overlaps_in([second, first, third], sent) == {second: 2, first: 1, third: 0}
