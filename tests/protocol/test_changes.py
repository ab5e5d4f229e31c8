"""The differ: what it calls a loss, how it pairs lists, and that its changes can be applied."""

import json
from copy import deepcopy
from random import Random

import pytest
from support import assistant, body, text, tool, tool_result, tool_use, user, with_changed

from replay.protocol.changes import Kind, applied, message_loss, prose_loss, result_loss
from replay.protocol.differ import field_changes, history_changes, marker_changes
from replay.protocol.history import Histories
from replay.protocol.markers import markers_of
from replay.protocol.params import Params
from replay.rules.examples import IMAGE, MARK


def changes(old, new):
    histories = Histories()
    fields = [Params({key: side[key] for key in side if key != "messages"}) for side in (old, new)]
    ends = [histories.extend(histories.empty, side["messages"]) for side in (old, new)]
    return [
        *field_changes(*fields),
        *history_changes(*(end.tail() for end in ends)),
        *marker_changes(*map(markers_of, fields, ends)),
    ]


def losses(old, new):
    return [change.summary for change in changes(old, new) if change.is_loss]


POLICY = (
    "You help Acme's customers. Be polite.\n\nNever promise a refund before the order is checked. Answer in French."
)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (POLICY, POLICY.partition("\n")[0], "lost 2 sentences"),
        (POLICY, POLICY.replace(" Answer in French.", ""), "lost a sentence"),
        (POLICY, POLICY.replace(" Be polite.", "") + " Sign as Ann.", "lost a sentence"),
        (POLICY, POLICY.replace("French", "Spanish").replace(" Be polite.", ""), "lost a sentence"),
        ("Be polite. Never guess. Use metres.", "Be kind. Use metres.", "lost a sentence"),
        (
            "Rules:\n- cite the source\n- never guess\n- be brief",
            "Rules:\n- cite the source\n- be brief",
            "lost a sentence",
        ),
        ("请礼貌回答。不要猜测。", "请礼貌回答。", "lost a sentence"),
        ("How many bolts are in stock?", "?", "was cut to a stub"),
        ("How many bolts are in stock?", "hi", "was cut to a stub"),
        ("How many bolts are in stock?", "How many bo", "was cut short"),
        ("How many bolts are in stock?", "How many bo...", "was cut short"),
        ("How many bolts are in stock?", "None", "became `None`"),
        (
            "Is there any rain in Oslo today?",
            "Is there any rain in {city} today?",
            "has a placeholder where its value was",
        ),
        (
            "Translate <t>the quick brown fox jumps</t> into plain French now",
            "Translate <t></t> into plain French now",
            "was cut short",
        ),
    ],
)
def test_prose_that_lost_something(old, new, words):
    assert prose_loss(old, new) == words


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (POLICY, POLICY.replace("Be polite", "Stay courteous at all times")),
        (POLICY, POLICY.replace("Never promise a refund before the order is checked", "Check first, refund later")),
        (POLICY, "Answer in French. " + POLICY.replace(" Answer in French.", "")),
        (POLICY, POLICY.replace(". Be polite", " and are polite")),
        (POLICY, POLICY.replace(" before", "\nbefore").replace("order", "purchase")),
        (POLICY, POLICY + " Use the form {name}."),
        (POLICY, "Act as Acme support: courteous, in French, no refunds unchecked."),
        ("You are a helpful assistant. Please keep your answers short.", "You are a helpful, concise assistant."),
        ("How many bolts are in stock?", "Bolt count?"),
        ("Please tell me a joke", "Tell me a joke"),
        ("What is 2 + 2? Thanks!", "What is 2 + 2?"),
        ("Weather in San Francisco", "Weather in Rome"),
    ],
)
def test_prose_that_was_reworded(old, new):
    assert prose_loss(old, new) == ""


def test_a_question_may_be_asked_in_fewer_sentences_but_not_lose_a_piece():
    question = "Can project P-104 pour concrete tomorrow? Check its status, the weather and the permit."
    assert message_loss(question, "Can P-104 pour tomorrow?") == ""
    assert message_loss(question + " Be brief.", question.partition("?")[0] + "? Be brief.") == "lost a sentence"


ORDER = {
    "id": 7,
    "total": 9.5,
    "paid": True,
    "note": None,
    "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2, "gift": 1}],
}


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({key: ORDER[key] for key in ORDER if key != "total"}, "lost `total`"),
        (ORDER | {"total": "9.5"}, "changed the type of `total`"),
        (ORDER | {"total": None}, "changed the type of `total`"),
        (ORDER | {"paid": 1}, "changed the type of `paid`"),
        (ORDER | {"items": [{"sku": "a"}]}, "lost `items.n`"),
        (ORDER | {"items": ["a", "b"]}, "changed the type of `items`"),
        ([ORDER], "changed the type of its value"),
        (json.dumps(ORDER), "changed the type of its value"),
        (None, "became `null`"),
        (ORDER | {"total": 12, "paid": False, "note": "Late", "tax": 1}, ""),
        (ORDER | {"items": []}, ""),
        (ORDER | {"items": [{"sku": "c", "n": 5}]}, ""),
    ],
)
def test_a_result_that_is_json(new, words):
    assert result_loss(json.dumps(ORDER), json.dumps(new)) == words


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("40 bolts", "", "became empty"),
        ("40 bolts", "None", "became `None`"),
        ("40 bolts", "<coroutine object stock at 0x7f00>", "has a placeholder where its value was"),
        ("Dry, 14 degrees, light wind from the west", "Dry, 14 de", "was cut short"),
        (json.dumps(ORDER), json.dumps(ORDER)[:50], "is no longer JSON"),
        (json.dumps(ORDER), str(ORDER), "is no longer JSON"),
        (str(ORDER), str(ORDER).replace("'id': 7, ", ""), "lost `id`"),
        (str(ORDER), json.dumps(ORDER), ""),
        ("40 bolts", "No bolts are left", ""),
        ("order 123", "order 12", ""),
        ("100", "1", ""),
        ("first row\nsecond row\nthird row", "first row", ""),
        ('{"2026-01-01": 3}', '{"2026-02-01": 4}', ""),
        ('[{"a": 1}]', "[]", ""),
        ("", "40 bolts", ""),
    ],
)
def test_other_results(old, new, words):
    assert result_loss(old, new) == words


SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "The town to look up."},
        "unit": {"enum": ["C", "F"], "title": "Unit"},
        "near": {"$ref": "#/$defs/a~1b"},
    },
    "required": ["city"],
    "$defs": {"a/b": {"type": "object", "properties": {"lat": {"type": "number"}}}},
}
REQUEST = body(
    user(IMAGE, "What is the weather like here?"),
    assistant("Let me look it up.", tool_use("a"), tool_use("b", name="other")),
    user(tool_result("a", '{"sky": "dry", "wind": 3}'), tool_result("b", [text("Nothing new")], **MARK)),
    assistant("It is dry."),
    user("And what about tomorrow?"),
    system=[text("You report the weather."), text("Never guess at it.", **MARK)],
    tools=[tool(description="Finds the weather.", input_schema=SCHEMA), tool("other", strict=True)],
    tool_choice={"type": "any"},
    temperature=0,
    stop_sequences=["END", "STOP"],
    metadata={"user_id": "ann"},
    thinking={"type": "enabled", "budget_tokens": 2000},
    output_config={"effort": "high"},
)


def edited(path, value=None, request=REQUEST):
    return with_changed(request, path, value)


ARGUMENTS = "tools.0.input_schema.properties"
LOSSES = {
    "the system prompt lost a sentence": ("system.0",),
    "`tool_choice` was lost": ("tool_choice",),
    "`tool_choice.type` changed": ("tool_choice.type", "none"),
    "`temperature` was lost": ("temperature",),
    "`temperature` changed": ("temperature", 0.7),
    "`stop_sequences` was lost": ("stop_sequences.0", "FIN"),
    "`metadata` was lost": ("metadata",),
    "`max_tokens` was lowered": ("max_tokens", 100),
    "`model` changed": ("model", "claude-opus-5"),
    "thinking was lost": ("thinking",),
    "`budget_tokens` of thinking was lowered": ("thinking.budget_tokens", 1024),
    "`output_config.effort` was lost": ("output_config",),
    "`output_config.effort` changed": ("output_config.effort", "low"),
    "the tool `lookup` was lost": ("tools.0",),
    "`description` of the tool `lookup` was lost": ("tools.0.description",),
    "`strict` of the tool `other` was turned off": ("tools.1.strict", False),
    "the tool `lookup` lost an argument, `city`": (f"{ARGUMENTS}.city",),
    "the tool `lookup` lost an argument, `near.lat`": ("tools.0.input_schema.$defs.a/b.properties.lat",),
    "the tool `lookup` lost the description of `city`": (f"{ARGUMENTS}.city.description",),
    "the tool `lookup` lost a choice for `unit`": (f"{ARGUMENTS}.unit.enum.1",),
    "the tool `lookup` no longer requires `city`": ("tools.0.input_schema.required",),
    "an image was lost": ("messages.0.content.0",),
    "the assistant's text was lost": ("messages.1.content.0",),
    "`lookup`'s result lost `wind`": ("messages.2.content.0.content", '{"sky": "wet"}'),
    "`other`'s result became empty": ("messages.2.content.1.content", []),
    "`is_error` of `lookup`'s result was flipped": ("messages.2.content.0", tool_result("a", "No", is_error=True)),
    "the user's text was cut to a stub": ("messages.4", user("And")),
    "a cache marker was lost": ("system.1.cache_control",),
    "the history has lost 4 turns": ("messages", [user(text("And what of tomorrow?", **MARK))]),
    "the history is in another order": ("messages", [*REQUEST["messages"][:0:-1], REQUEST["messages"][0]]),
}
HARMLESS = [
    ("system.0.text", "You tell the weather."),
    ("system", [text("You report the weather. Never guess at it. Be brief.", **MARK)]),
    ("tools", [tool("new"), *REQUEST["tools"]]),
    ("tools", REQUEST["tools"][::-1]),
    ("tools.0.description", "Looks the weather up."),
    (f"{ARGUMENTS}.day", {"type": "string"}),
    (f"{ARGUMENTS}.unit.title",),
    (f"{ARGUMENTS}.unit.enum", ["K", "C", "F"]),
    (f"{ARGUMENTS}.near", SCHEMA["$defs"]["a/b"]),
    ("stop_sequences", ["FIN", "END", "STOP"]),
    ("max_tokens", 9000),
    ("thinking.budget_tokens", 4000),
    ("metadata.user_id", "bob"),
    ("service_tier", "auto"),
    ("system.1.cache_control", {"type": "ephemeral", "ttl": "1h"}),
    ("messages.2.content.0.content", '{"sky": "wet", "wind": 0.5, "sun": false}'),
    ("messages.4", user("And how is tomorrow?", IMAGE)),
    ("messages", [user("Hi"), assistant("Hello"), *REQUEST["messages"]]),
]


@pytest.mark.parametrize("summary", LOSSES)
def test_a_loss_is_named_once(summary):
    assert losses(REQUEST, edited(*LOSSES[summary])) == [summary]


@pytest.mark.parametrize("edit", HARMLESS, ids=lambda edit: edit[0])
def test_a_harmless_change_is_found_and_is_no_loss(edit):
    found = changes(REQUEST, edited(*edit))
    assert found and not any(change.is_loss for change in found)


def test_lists_are_paired_by_identity():
    sent = edited("tools", [tool("new"), REQUEST["tools"][0] | {"description": "Gets the weather."}])
    assert [(change.kind, change.path) for change in changes(REQUEST, sent)] == [
        (Kind.REMOVED, "tools.1"),
        (Kind.ADDED, "tools.0"),
        (Kind.REPLACED, "tools.1.description"),
    ]


def test_applying_all_changes_leaves_none_in_either_direction():
    edits, pick, untouched = [*LOSSES.values(), *HARMLESS], Random(1), deepcopy(REQUEST)
    for chosen in [[edit] for edit in edits] + [pick.sample(edits, 4) for _ in range(150)]:
        sent = REQUEST
        for edit in chosen:
            try:
                sent = edited(*edit, request=sent)
            except (LookupError, TypeError):
                continue
        for old, new in (REQUEST, sent), (sent, REQUEST):
            # A marker that moved to a new block is left twice, until a drift is accepted.
            left = changes(applied(changes(old, new), old), new)
            assert {change.summary for change in left} <= {"a cache marker was lost"}, chosen
    assert untouched == REQUEST


def test_applying_some_changes_leaves_the_others_and_the_layout():
    old = body("Hello there", system="Be brief.", tools=[tool("a"), tool("b")])
    new = body(
        user("Hello you"), model="claude-opus-5", system=[text("Be kind.")], tools=[tool("a"), tool("c"), tool("b")]
    )
    chosen = [change for change in changes(old, new) if change.path != "model"]
    expected = body("Hello you", system="Be kind.", tools=new["tools"])
    assert json.dumps(applied(chosen, old)) == json.dumps(expected)
