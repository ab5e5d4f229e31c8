"""A file is parsed once for all the tests that share it, which none of them may notice."""

import os

from support import body

import replay


def answers(file, *more):
    with replay.MessagesAPI(file) as api:
        for words in more:
            api.reply(words)
        return [api.client.messages.create(**body(f"Question {n}")).content[0].text for n in range(1 + len(more))], api


def test_what_one_test_changes_does_not_reach_the_next(tmp_path):
    file = tmp_path / "one.yaml"
    file.write_text("version: 1\norigin: scripted\nturns:\n- response: One\n")
    texts, api = answers(file, "Two")
    api.requests[0].response["content"][0]["text"] = "Changed"

    assert texts == ["One", "Two"]
    assert answers(file)[0] == ["One"]


def test_an_edit_is_seen_even_with_the_same_size_and_time(tmp_path):
    file = tmp_path / "one.yaml"
    for words in ("One", "Two"):
        file.write_text(f"version: 1\norigin: scripted\nturns:\n- response: {words}\n")
        os.utime(file, (0, 0))

        assert answers(file)[0] == [words]
