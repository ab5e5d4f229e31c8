"""The Message Batches API, through the SDK."""

import asyncio
import json
from contextlib import closing

import anthropic
import pytest
from recordings import ORPHAN, cassette, entry, line_with, message, vcrpy, write
from support import body, cli, echo, failing_rules, post, results_for, tool
from upstreams import recording

import replay
from replay import call
from replay.cassette.files import load_cassette

PATH = "/v1/messages/batches"
URL = f"https://api.anthropic.com{PATH}"
DAY = 86400


def entries(**prompts):
    return [{"custom_id": id, "params": body(p) if isinstance(p, str) else p} for id, p in prompts.items()]


def create(client, **prompts):
    return client.messages.batches.create(requests=entries(**prompts))


def ended(client, batch):
    for _ in range(10):
        if (batch := client.messages.batches.retrieve(batch.id)).processing_status == "ended":
            return batch
    raise AssertionError("it never ends")


def outcomes(client, batch):
    """In the order of the results: the text, the type of the error, or else the type of the result."""
    found = {}
    for line in client.messages.batches.results(ended(client, batch).id):
        result = line.result
        if result.type == "succeeded":
            found[line.custom_id] = result.message.content[0].text
        else:
            found[line.custom_id] = result.error.error.type if result.type == "errored" else result.type
    return found


def test_the_script_answers_each_entry_and_no_result_stands_where_its_request_stood(messages_api):
    client = messages_api.reply("A").reply("B").reply("C").client
    batch = create(client, a="One", b="Two", c="Three")
    found = outcomes(client, batch)

    assert (batch.processing_status, batch.request_counts.processing, batch.results_url) == ("in_progress", 3, None)
    assert found == {"a": "A", "b": "B", "c": "C"}
    assert all(came != went for came, went in zip(found, "abc", strict=True))
    assert [request.messages[0]["content"] for request in messages_api.requests] == ["One", "Two", "Three"]
    usage = next(iter(client.messages.batches.results(batch.id))).result.message.usage
    assert (usage.service_tier, usage.input_tokens > 0) == ("batch", True)


def test_a_batch_ends_at_the_third_poll_and_has_no_results_before(messages_api):
    batches = messages_api.reply("A").client.messages.batches
    batch = create(messages_api.client, a="One")
    with pytest.raises(anthropic.NotFoundError, match="has no available results"):
        messages_api.client.get(f"{PATH}/{batch.id}/results", cast_to=object)
    polls = [batches.retrieve(batch.id) for _ in range(3)]

    assert [poll.processing_status for poll in polls] == ["in_progress", "in_progress", "ended"]
    assert [(poll.request_counts.processing, poll.request_counts.succeeded) for poll in polls[1:]] == [(1, 0), (0, 1)]
    assert polls[2].ended_at and (batch.expires_at - batch.created_at).total_seconds() == DAY


def test_the_clock_ends_a_batch_and_later_archives_it(messages_api):
    batches = messages_api.reply("A").client.messages.batches
    batch = create(messages_api.client, a="One")
    messages_api.clock.advance(minutes=3)
    assert batches.retrieve(batch.id).processing_status == "ended"
    messages_api.clock.advance(days=29)
    assert batches.retrieve(batch.id).archived_at
    with pytest.raises(anthropic.NotFoundError):
        batches.results(batch.id)


@pytest.mark.parametrize("prefix", ["", "/gateway"])
def test_the_results_url_leads_back_to_the_fake(messages_api, prefix):
    messages_api.reply("A")
    with anthropic.Anthropic(base_url=messages_api.url + prefix, api_key="dummy") as client:
        batch = create(client, a="One")
        assert ended(client, batch).results_url == f"{messages_api.url}{prefix}{PATH}/{batch.id}/results"
        assert outcomes(client, batch) == {"a": "A"}


def test_the_async_beta_client_of_unchanged_code_gets_its_results(messages_api):
    async def run():
        async with anthropic.AsyncAnthropic(base_url="https://api.anthropic.com") as client:
            batch = await client.beta.messages.batches.create(requests=entries(a="One"))
            messages_api.clock.advance(hours=1)
            return [line.custom_id async for line in await client.beta.messages.batches.results(batch.id)]

    messages_api.reply("A")
    assert asyncio.run(run()) == ["a"]


def test_an_invalid_entry_errors_alone_and_fails_the_test():
    with pytest.raises(replay.FindingsError, match="tool-result"), replay.MessagesAPI() as api:
        batch = create(api.reply("B").client, a=ORPHAN, b="Two", c=body(max_tokens=0), d=body(speed="fast"))
        found, counts = outcomes(api.client, batch), ended(api.client, batch).request_counts
    assert found == {"b": "B"} | dict.fromkeys("acd", "invalid_request_error")
    assert (counts.succeeded, counts.errored) == (1, 3)
    assert [finding.request for finding in api.findings if finding.failing] == [1, 3, 4]


@pytest.mark.parametrize("from_file", [False, True])
def test_faults_make_an_entry_fail_or_expire(from_file, tmp_path):
    api = replay.MessagesAPI()
    api.when(text="Two").fault(replay.overloaded())
    api.when(text="Three").fault(replay.delay(DAY)).reply("Too late")
    api.when(text="Four").fault(replay.dropped_connection())
    api.reply("A")
    if from_file:
        api.save(tmp_path / "batch.yaml")
        api = replay.MessagesAPI(tmp_path / "batch.yaml")
    with api:
        batch = create(api.client, a="One", b="Two", c="Three", d="Four")
        api.clock.advance(hours=23)
        assert api.client.messages.batches.retrieve(batch.id).processing_status == "in_progress"
        assert outcomes(api.client, batch) == {"a": "A", "b": "overloaded_error", "c": "expired", "d": "api_error"}
        assert outcomes(api.client, create(api.client, c="Three")) == {"c": "Too late"}


def test_a_tool_loop_goes_on_from_one_batch_to_the_next(messages_api):
    client = messages_api.reply(call("lookup")).reply("Done").client
    batch = ended(client, create(client, a=body("Hi", tools=[tool()])))
    [first] = [line.result.message.to_dict() for line in client.messages.batches.results(batch.id)]
    second = body("Hi", echo(first), results_for(first), tools=[tool()])
    assert outcomes(client, create(client, a=second)) == {"a": "Done"}


def test_a_large_batch_is_no_endless_loop(messages_api):
    messages_api.reply_with(lambda request: request.messages[0]["content"], repeat=True)
    prompts = {f"id-{number}": f"Question {number}" for number in range(300)}
    assert outcomes(messages_api.client, create(messages_api.client, **prompts)) == prompts


def test_replies_are_needed_only_when_the_batch_ends():
    with replay.MessagesAPI() as api:
        create(api.client, a="Never read")
        batch = create(api.client, a="One")
        assert outcomes(api.reply("Late").client, batch) == {"a": "Late"}
    with pytest.raises(replay.FindingsError, match="no-matching-turn"), replay.MessagesAPI() as api:
        assert outcomes(api.client, create(api.client, a="One")) == {"a": "invalid_request_error"}


def test_a_batch_is_canceled_and_only_then_deleted(messages_api):
    batches = messages_api.reply("A").client.messages.batches
    batch = create(messages_api.client, a="One", b="Two")
    with pytest.raises(anthropic.BadRequestError, match="In progress batches cannot be deleted"):
        batches.delete(batch.id)
    canceling = batches.cancel(batch.id)
    assert (canceling.processing_status, bool(canceling.cancel_initiated_at)) == ("canceling", True)
    assert batches.retrieve(batch.id).request_counts.canceled == 2
    assert outcomes(messages_api.client, batch) == {"a": "canceled", "b": "canceled"}
    with pytest.raises(anthropic.BadRequestError, match="has ended"):
        batches.cancel(batch.id)
    assert batches.delete(batch.id).type == "message_batch_deleted"
    with pytest.raises(anthropic.NotFoundError):
        batches.retrieve(batch.id)


def test_the_list_is_newest_first_and_counts_as_a_poll(messages_api):
    batches = messages_api.reply_with(lambda _: "A", repeat=True).client.messages.batches
    ids = [create(messages_api.client, a=str(number)).id for number in range(5)]
    assert [batch.id for batch in batches.list(limit=2)] == ids[::-1]
    batches.delete(ids[3])
    assert [batch.id for batch in batches.list(before_id=ids[1], limit=2).data] == [ids[4], ids[2]]


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        (b"{", "not valid JSON"),
        ([], "requests: Field required"),
        ({"requests": {}}, "requests: Input should be a valid list"),
        ({"requests": []}, "at least 1 item"),
        ({"requests": [None] * 100_001}, "at most 100000 items"),
        ({"requests": [3]}, "requests.0.custom_id: Field required"),
        ({"requests": [{"custom_id": [], "params": {}}]}, "requests.0.custom_id: Input should be a valid string"),
        ({"requests": [{"custom_id": "a", "params": []}]}, "requests.0.params: Input should be a valid dictionary"),
        ({"requests": entries(**{"a" * 65: "Hi"})}, "at most 64 characters"),
        ({"requests": entries(**{"a\n": "Hi"})}, "should match pattern"),
        ({"requests": entries(a="Hi") * 2}, "Duplicate custom_id found: a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_batch_is_refused_whole(batch, words):
    with replay.MessagesAPI(expect=["batch-invalid"]) as api:
        response = post(api.url, batch, PATH)
    assert (response.status_code, api.requests) == (400, [])
    assert words in response.json()["error"]["message"]


def http(method, path, request, response, status=200):
    made = entry(request or b"{}", response, url=URL + path, status=status)
    made["request"]["method"] = method
    return made


def recorded_batch(folder, requests, *results, status="ended"):
    counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
    batch = {"id": "msgbatch_1", "type": "message_batch", "processing_status": "in_progress", "request_counts": counts}
    lines = "".join(json.dumps({"custom_id": id, "result": result}) + "\n" for id, result in results)
    traffic = [
        http("POST", "", {"requests": requests}, batch),
        http("GET", "/msgbatch_1", None, {"type": "error", "error": {"type": "api_error"}}, 500),
        http("GET", "/msgbatch_1", None, batch | {"processing_status": status, "results_url": URL}),
        *([http("GET", "/msgbatch_1/results", None, lines)] if results else []),
    ]
    return write(folder / "recorded.yaml", vcrpy(*traffic))


def succeeded(words):
    return {"type": "succeeded", "message": message(words, id=f"msg_{words}")}


OVERLOADED = {"type": "errored", "error": {"type": "error", "error": {"type": "overloaded_error", "message": "No"}}}
FOUR = entries(a="One", b="Two", c="Three", d="Four")
RESULTS = [("c", OVERLOADED), ("b", succeeded("B")), ("d", {"type": "expired"}), ("a", succeeded("A"))]


def test_a_recorded_batch_answers_by_prompt_under_todays_ids(tmp_path):
    with replay.MessagesAPI(recorded_batch(tmp_path, FOUR, *RESULTS), match="exact") as api:
        batch = create(api.client, new="Four", a="Two", c="Three", b="One")
        found = outcomes(api.client, batch)
        assert ended(api.client, batch).request_counts.expired == 1
    assert batch.id == "msgbatch_1"
    assert list(found.items()) == [("c", "overloaded_error"), ("a", "B"), ("new", "expired"), ("b", "A")]


@pytest.mark.parametrize(
    ("changes", "rule"),
    [({"b": "Two, but changed"}, "request-drift"), ({"b": ORPHAN}, "tool-result"), ({"e": "Five"}, "no-matching-turn")],
)
def test_a_recorded_batch_does_not_hide_a_change(changes, rule, tmp_path):
    file = recorded_batch(tmp_path, FOUR, *RESULTS)
    with pytest.raises(replay.FindingsError, match=rule), replay.MessagesAPI(file, match="exact") as api:
        outcomes(api.client, create(api.client, **{"a": "One", "b": "Two", "c": "Three", "d": "Four"} | changes))


def test_entries_or_a_batch_that_are_no_longer_sent_are_missed(tmp_path):
    file = recorded_batch(tmp_path, FOUR, *RESULTS)
    with replay.MessagesAPI(file, match="loose") as api:
        assert outcomes(api.client, create(api.client, a="One")) == {"a": "A"}
    assert [(finding.rule, finding.level) for finding in api.findings] == [("turns-unplayed", "advice")]
    with pytest.raises(replay.FindingsError, match="3 of the 4"), replay.MessagesAPI(file, match="structure") as api:
        create(api.client, a="One")
    with pytest.raises(replay.FindingsError, match="never sent a batch"), replay.MessagesAPI(file):
        pass


def test_a_recording_that_stops_early_needs_no_results(tmp_path):
    with replay.MessagesAPI(recorded_batch(tmp_path, entries(a="One"))) as api:
        assert ended(api.client, create(api.client, a="One")).id == "msgbatch_1"
    with replay.MessagesAPI(recorded_batch(tmp_path, entries(a="One"), status="in_progress")) as api:
        assert outcomes(api.reply("A").client, create(api.client, a="One")) == {"a": "A"}


def test_a_batch_that_was_made_before_the_recording_is_played_as_it_stands(tmp_path):
    batch = {"id": "msgbatch_1", "processing_status": "ended", "results_url": f"{URL}/msgbatch_1/results"}
    lines = [{"custom_id": "a", "result": OVERLOADED}]
    turns = [
        {"http": f"GET {PATH}", "response": {"json": {"data": [batch]}}},
        {"http": f"GET {PATH}/msgbatch_1", "response": {"json": batch}},
        {
            "http": f"GET {PATH}/msgbatch_1/results",
            "response": {"json_lines": lines},
        },
        {"http": f"POST {PATH}", "response": {"status": 403, "json": {"type": "error"}}},
    ]
    with (
        replay.MessagesAPI(write(tmp_path / "c.yaml", cassette(*turns))) as api,
        closing(anthropic.Anthropic(base_url=api.url, api_key="dummy")) as client,
    ):
        [listed] = client.messages.batches.list()
        assert listed.results_url.startswith(api.url)
        assert outcomes(client, listed) == {"a": "overloaded_error"}
        with pytest.raises(anthropic.PermissionDeniedError):
            create(client, a="One")


def findings_of(file):
    report = json.loads(cli("check", file, "--format", "json").stdout)
    return report["checked"]["requests"], [(each["rule"], each["line"]) for each in report["findings"]]


def test_check_finds_a_wrong_entry_in_a_recording_and_in_its_cassette(tmp_path):
    wrong = body("Two", temperature="warm")
    file = recorded_batch(tmp_path, entries(a="One", b=wrong), ("a", succeeded("A")), ("b", OVERLOADED))
    cli("convert", file, converted := tmp_path / "converted.yaml")
    requests, [(rule, _)] = findings_of(file)

    assert requests == 2
    assert findings_of(converted) == (2, [(rule, line_with(converted, "warm"))])
    assert len(load_cassette(converted).turns) == 4


def test_check_finds_an_id_that_comes_twice_in_a_file_of_entries(tmp_path):
    lines = map(json.dumps, entries(a="One", b="Two") + entries(a="Three"))
    assert findings_of(write(tmp_path / "batch.jsonl", "\n".join(lines))) == (3, [("batch-invalid", 3)])


@pytest.mark.parametrize("as_entries", [False, True])
def test_check_reads_json_lines_of_bodies_and_of_entries(as_entries, tmp_path):
    batch = entries(a="One", b=ORPHAN, c=body(stream=True))
    lines = [json.dumps(each if as_entries else each["params"]) for each in batch]
    requests, found = findings_of(write(tmp_path / "requests.jsonl", "\ufeff" + "\r\n".join(lines)))

    assert requests == 3
    assert found == [(*failing_rules(replay.check(ORPHAN)), 2), *[("batch-param-unsupported", 3)] * as_entries]


@pytest.mark.parametrize(("line", "exit_code"), [({"model": "claude-sonnet-5"}, 1), ({"custom_id": "b"}, 2)])
def test_a_broken_line_is_not_left_out_when_its_folder_is_checked(line, exit_code, tmp_path):
    write(tmp_path / "requests.jsonl", "\n".join(map(json.dumps, [body(), line])))
    assert cli("check", tmp_path).exit_code == exit_code


def test_an_entry_is_told_of_no_wait(messages_api):
    client = messages_api.fault(replay.rate_limited(retry_after=30)).reply("ok").client
    assert [outcomes(client, create(client, a="One"))["a"] for _ in range(2)] == ["rate_limit_error", "ok"]


def record(file, script, *prompts, reads=True):
    with replay.MessagesAPI() as api:
        script(api)
        with recording(file, api.url) as attempt:
            for prompt in prompts:
                batch = create(attempt.client, a=prompt)
                assert not reads or outcomes(attempt.client, batch)
    return attempt.outcome


def test_recorded_batches_may_come_in_another_order(tmp_path):
    record(tmp_path / "c.yaml", lambda api: api.reply("A").reply("B"), "One", "Two")
    with replay.MessagesAPI(tmp_path / "c.yaml", match="exact") as api:
        assert [outcomes(api.client, create(api.client, z=prompt))["z"] for prompt in ("Two", "One")] == ["B", "A"]


@pytest.mark.parametrize("reads", [True, False])
def test_a_batch_without_answers_does_not_replace_one_that_has_them(reads, tmp_path):
    record(file := tmp_path / "c.yaml", lambda api: api.reply("paid for"), "One")
    outcome = record(file, lambda api: api.fault(replay.overloaded()), "One", reads=reads)
    assert not outcome.adopted and "1 of 1 batch entries" in outcome.lines[0]
    assert "paid for" in file.read_text()


def test_recording_a_batch_again_says_what_changed(tmp_path):
    record(file := tmp_path / "c.yaml", lambda api: api.reply("yes"), "One")
    outcome = record(file, lambda api: api.reply("no"), "One")
    assert outcome.lines[1:] == ["turn 1, response.content.0.text", '  - "yes"', '  + "no"']
