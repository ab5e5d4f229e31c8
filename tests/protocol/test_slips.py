"""Slips that leave a request as long as it was, or longer, and the deliberate changes that look most like them."""

import json

import anthropic
import pytest
from support import assistant, body, text, tool, tool_result, tool_use, user

import replay
from replay.protocol.changes import message_loss, prose_loss, result_loss
from replay.protocol.differ import marker_changes
from replay.protocol.history import Histories
from replay.protocol.markers import markers_of
from replay.protocol.params import Params
from replay.rules.examples import MARK

RULE = "Never promise a refund before you check."
PROMPT = f"You help customers. {RULE} Now answer in French."


@pytest.mark.parametrize(
    "new",
    [
        f"{PROMPT}\n{PROMPT}",
        PROMPT * 2,
        PROMPT.replace(RULE, f"{RULE}\n\n{RULE}"),
        f"{PROMPT}\n{RULE} Now answer in French.",
    ],
)
def test_a_passage_that_was_appended_twice(new):
    assert prose_loss(PROMPT, new) == message_loss(PROMPT, new) == "has a passage twice in a row"


@pytest.mark.parametrize(
    "new",
    [
        f"{PROMPT} {RULE}",
        PROMPT.replace("Never", "Never, never"),
        PROMPT.replace(RULE, f"{RULE} {RULE.replace('refund', 'date')}"),
        f"{PROMPT} Reply as Answer(text='...')",
    ],
)
def test_emphasis_a_similar_rule_and_an_example_of_code_pass(new):
    assert prose_loss(PROMPT, new) == ""


@pytest.mark.parametrize("loss_of", [prose_loss, result_loss])
@pytest.mark.parametrize("old", ["40 bolts", "It's here.\nTake it.", '{"bolts": 40}'])
def test_the_object_was_sent_in_place_of_its_text(loss_of, old):
    block = anthropic.types.TextBlock(type="text", text=old)
    assert loss_of(old, str(block)) == loss_of(old, str([block])) == "became the `repr` of the object that holds it"


CALL = tool_use("toolu_a", name="stock") | {"input": {"part": "bolt"}}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("40", "stock", "only repeats its call"),
        ("40", "toolu_a", "only repeats its call"),
        ("40 bolts", json.dumps(CALL["input"]), "only repeats its call"),
        ("40 bolts", str(CALL["input"]), "only repeats its call"),
        (str(CALL["input"]), json.dumps(CALL["input"]), ""),
        ("nut", "bolt", ""),
        ("No such part, try `bolts`", "KeyError", "became the bare name of a class"),
        ("No such part, try `bolts`", "<class 'KeyError'>", "became the bare name of a class"),
        ("No such part, try `bolts`", "KeyError: no such part", ""),
        ("ValueError", "KeyError", ""),
        ("Stock(count=40)", "Stock(count=7)", ""),
    ],
)
def test_a_result_that_holds_the_wrong_variable(old, new, words):
    assert result_loss(old, new, CALL) == words


def request(marked=4, result="40 bolts"):
    blocks = [text("How many bolts?"), CALL, tool_result("toolu_a", result), text("Forty."), text("And nuts?")]
    blocks[marked] = blocks[marked] | MARK
    messages = [(assistant if index % 2 else user)(block) for index, block in enumerate(blocks)]
    return body(*messages, tools=[tool("stock")])


@pytest.fixture
def play(tmp_path):
    with replay.MessagesAPI() as api:
        api.reply("None").client.messages.create(**request())
        api.save(tmp_path / "stock.yaml", as_played=True)

    def play(sent):
        with replay.MessagesAPI(tmp_path / "stock.yaml") as api:
            return api.client.messages.create(**sent).content[0].text

    return play


def test_a_result_is_compared_with_its_own_call(play):
    assert play(request(result="7 bolts")) == "None"
    with pytest.raises(replay.FindingsError, match="`stock`'s result only repeats its call"):
        play(request(result="stock"))


def test_the_last_cache_marker_may_move_back_by_one_exchange_only(play):
    assert play(request(marked=2)) == "None"
    with pytest.raises(replay.FindingsError, match="a cache marker moved back"):
        play(request(marked=0))


def test_a_marker_at_the_end_of_a_shorter_history_has_not_moved_back():
    def markers(messages):
        histories = Histories()
        return markers_of(Params({"cache_control": MARK["cache_control"]}), histories.extend(histories.empty, messages))

    long = [user("Hi"), assistant("Hello")] * 4 + [user("Bye")]
    assert len(markers(long)) == 1
    assert list(marker_changes(markers(long), markers(long[-1:]))) == []
