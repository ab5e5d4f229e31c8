"""Seeded property tests; `conftest.py` fixes the seed."""

import copy
import json
from contextlib import suppress

import anthropic
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_cases import CODE, IMAGE, SEARCH
from support import HEADERS, assistant, body, failing_rules, text, tool, tool_result, tool_use, user

import replay
from replay.cassette.build import cassette_from_interactions
from replay.cassette.files import load_cassette, save_cassette
from replay.protocol.answers import read_answer
from replay.protocol.events import encode, events_of
from replay.protocol.http import HttpRequest
from replay.protocol.traffic import Answer, Interaction
from replay.rules import RULES

words = st.text(min_size=1).filter(str.strip)
tricky = st.sampled_from(
    ["NO", "on", "2026-06-01", "1e3", "007", "~", "<<", " a\n\n", "a\r\nb", "\x85", "- a", "1:30", "="]
)
scalars = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars | st.text() | tricky,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5) | tricky, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.text(max_size=5) | tricky, values, max_size=3)


@st.composite
def conversations(draw):
    """A correct request, and the index of a reply to at least two direct calls."""
    messages, replies = [user(draw(words))], []
    for number in range(draw(st.integers(1, 4))):
        if draw(st.booleans()):
            search = {"type": "server_tool_use", "id": f"srvtoolu_{number}", "name": "web_search", "input": {}}
            found = {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{number}", "content": []}
            messages += [assistant(search), assistant(found, draw(words)), user(draw(words))]
        ids = [f"t{number}_{n}" for n in range(draw(st.integers(2, 4)))]
        thought = [{"type": "thinking", "thinking": "", "signature": "s"}] * draw(st.integers(0, 1))
        lead = [text(w) for w in draw(st.lists(words, max_size=2))]
        flags = st.sampled_from([{}, {"is_error": False}, {"is_error": True}, {"status": "failed"}])
        contents = words | st.builds(lambda w: [text(w)], words)
        results = [tool_result(id, draw(contents), **draw(flags)) for id in draw(st.permutations(ids))]
        after = draw(st.lists(st.sampled_from([text("Also"), IMAGE]), max_size=2))
        messages += [
            assistant(*thought, *lead, *(tool_use(id, input=draw(objects)) for id in ids)),
            user(*results, *after),
        ]
        replies.append(len(messages) - 1)
        if draw(st.booleans()):
            messages += [assistant(draw(words)), user(draw(words))]
    return body(*messages, tools=[tool(), SEARCH, CODE]), draw(st.sampled_from(replies))


def set_result(**fields):
    def mutate(messages, at):
        messages[at]["content"][0] = tool_result(messages[at]["content"][0]["tool_use_id"], **fields)

    return mutate


MUTATIONS = {
    "tool-result-missing": lambda m, at: m[at]["content"].pop(0),
    "tool-result-not-first": lambda m, at: m[at]["content"].insert(1, text("Here")),
    "tool-result-orphan": lambda m, at: m[at]["content"][0].update(tool_use_id="other"),
    "tool-result-duplicate": lambda m, at: m[at]["content"].insert(0, m[at]["content"][0]),
    "tool-results-split": lambda m, at: m.insert(at, user(m[at]["content"].pop(0))),
    "tool-use-id-duplicate": lambda m, at: m[at - 1]["content"].append(m[at - 1]["content"][-1]),
    "tool-use-id-pattern": lambda m, at: m[at - 1]["content"][-1].update(id="a:b"),
    "tool-use-input-not-object": lambda m, at: m[at - 1]["content"][-1].update(input="{}"),
    "block-wrong-role": lambda m, at: m[at - 1]["content"].append(m[at]["content"].pop(0)),
    "role-unknown": lambda m, at: m[at].update(role="tool"),
    "extra-field": lambda m, at: m[at - 1].update(id="msg_1"),
    "field-required": lambda m, at: m[at - 1]["content"][-1].pop("name"),
    "text-empty": lambda m, at: m[at - 1]["content"].insert(0, text("")),
    "user-content-empty": lambda m, at: m[at].update(content=[]) if at == len(m) - 1 else m[0].update(content=[]),
    "prefill-unsupported": lambda m, at: m.append(assistant("So")),
    "server-result-orphan": lambda m, at: m[at - 1]["content"].insert(
        0, {"type": "web_search_tool_result", "tool_use_id": "x", "content": []}
    ),
    "tool-result-content-type": set_result(content={"a": 1}),
    "tool-result-content-item": set_result(content=["a"]),
    "is-error-empty-content": set_result(content="", is_error=True),
    "is-error-non-text": set_result(content=[IMAGE], is_error=True),
    "is-error-not-boolean": set_result(is_error="true"),
    "status-with-is-error": set_result(is_error=True, status="failed"),
    "running-without-wait-tool": set_result(status="running"),
}


@settings(max_examples=30)
@given(conversations())
def test_a_correct_conversation_is_clean_and_each_mutation_trips_its_own_rule(generated):
    request, at = generated
    assert failing_rules(replay.check(request)) == []
    for rule, mutate in MUTATIONS.items():
        mutant = json.loads(json.dumps(request))
        mutate(mutant["messages"], at)
        assert failing_rules(replay.check(mutant)) == [rule]


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in items:
        yield value, key
        yield from places(child)


MAKERS = [rule.example for rule in RULES.values() if rule.example]
SEEDS = [case for make in MAKERS for bad in (False, True) if isinstance(case := make(bad), dict)]
SEEDS = [seed for seed in SEEDS if len(json.dumps(seed)) < 3000 and "metadata" not in seed]
KEYS = [
    "type",
    "id",
    "name",
    "content",
    "cache_control",
    "caller",
    "thread",
    "container",
    "diagnostics",
    "system",
    "tools",
]


@st.composite
def damaged_requests(draw):
    request = copy.deepcopy(draw(st.sampled_from(SEEDS)))
    for _ in range(draw(st.integers(1, 3))):
        holder, key = draw(st.sampled_from(list(places(request))))
        key = draw(st.sampled_from([key, *KEYS])) if isinstance(holder, dict) else key
        holder[key] = draw(values)
    return request


@settings(max_examples=200)
@given(
    st.lists(values | damaged_requests(), min_size=1, max_size=2), st.booleans(), st.sampled_from(["", "/count_tokens"])
)
def test_any_json_body_ends_in_a_reply_or_a_finding(requests, lenient, suffix):
    # With every rule turned down, the rest of the fake meets what the rules would have kept from it.
    levels = dict.fromkeys(RULES, "advice") if lenient else {}
    with suppress(replay.FindingsError), replay.MessagesAPI("parallel-site-check", levels=levels) as api:
        for request in requests:
            reply = api._fake.handle(
                HttpRequest("POST", f"/v1/messages{suffix}", HEADERS, json.dumps(request).encode())
            )
            assert reply.status == 200 or (reply.status < 500 and api.findings)
            assert isinstance(api.requests[-1].tool_results, list)


texts = st.text() | tricky
blocks = st.one_of(
    st.builds(text, texts),
    st.builds(lambda w, citation: text(w, citations=[citation]), texts, objects),
    st.builds(lambda w: {"type": "thinking", "thinking": w, "signature": "s"}, texts),
    st.builds(
        lambda kind, input: tool_use(input=input, type=kind), st.sampled_from(["tool_use", "server_tool_use"]), objects
    ),
    st.builds(lambda fields: {"type": "future", "payload": fields}, values),
)
messages = st.builds(
    lambda content, stop_reason, extra: {
        **{"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": content},
        **{"stop_reason": stop_reason, "usage": {"input_tokens": 3, "output_tokens": 2}, "novelty": extra},
    },
    st.lists(blocks, max_size=4),
    words,
    objects,
)


@given(messages)
def test_any_message_survives_a_stream(message):
    assert read_answer(200, {}, encode(events_of(Answer(message)))).body == message


@given(messages, texts)
def test_any_message_survives_the_cassette_format(tmp_path, message, prompt):
    file, request = tmp_path / "any.yaml", body(prompt)
    file.unlink(missing_ok=True)
    save_cassette(cassette_from_interactions([Interaction(request, answer=Answer(message))], "any"), file)
    [loaded] = load_cassette(file).interactions()
    assert json.dumps([loaded.body, loaded.answer.body]) == json.dumps(
        [{"model": 0, "max_tokens": 0} | request, message]
    )


@settings(max_examples=40)
@given(st.lists(st.builds(text, texts) | st.builds(lambda input: tool_use(input=input), objects), max_size=3))
def test_the_sdk_builds_the_same_content_from_a_stream(content):
    with replay.MessagesAPI() as api, api.reply(*content).client.messages.stream(**body(tools=[tool()])) as stream:
        built = stream.get_final_message()
    assert isinstance(built, anthropic.types.Message)
    assert [getattr(b, "input", None) or getattr(b, "text", None) or None for b in built.content] == [
        block.get("input") or block.get("text") or None for block in content
    ]
