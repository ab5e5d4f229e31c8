import asyncio
import functools
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import body, failing_rules, tool, tool_result, user

import replay
from replay import call

THREE = "parallel-site-check"


def guarded(handlers, block):
    try:
        return tool_result(block.id, handlers[block.name](**block.input))
    except Exception as error:
        return tool_result(block.id, repr(error), is_error=True)


def in_turn(handlers, blocks):
    return [guarded(handlers, block) for block in blocks]


def in_threads(handlers, blocks):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(functools.partial(guarded, handlers), blocks))


def in_tasks(handlers, blocks):
    async def gather():
        return await asyncio.gather(*(handlers[block.name](**block.input) for block in blocks))

    return [tool_result(block.id, output) for block, output in zip(blocks, asyncio.run(gather()), strict=True)]


def loop(api, handlers, run_tools=in_turn, declares=()):
    messages, fields = body()["messages"], {"tools": list(map(tool, declares))} if declares else {}
    fields = fields or {"tools": api._cassette.turns[0].fields["tools"]}
    while (response := api.client.messages.create(**body(*messages, **fields))).stop_reason != "end_turn":
        fields |= {"container": response.container.id} if response.container else {}
        results = run_tools(handlers, [block for block in response.content if block.type == "tool_use"])
        messages += [{"role": "assistant", "content": response.content}, user(*results)]


def findings_of(cassette, prepare, run_tools, kind="handlers"):
    try:
        with replay.MessagesAPI(cassette) as api:
            prepare(api.tools)
            loop(api, getattr(api.tools, kind), run_tools)
    except replay.FindingsError as error:
        return error.findings
    return []


def test_doubles_give_the_cassettes_results_and_log_their_calls():
    with replay.MessagesAPI("utilisation-programmatic") as api:
        loop(api, api.tools.handlers, in_threads)
    results = api.requests[-1].tool_results
    assert len(results) == 40
    assert all(result.input["employee_id"] in result.text for result in results)
    assert len(api.tools.calls) == 41
    api.tools.assert_ran_once("get_employee_hours", employee_id="E-07")
    with pytest.raises(AssertionError, match="ran 40 times"):
        api.tools.assert_ran_once("get_employee_hours")


def test_doubles_of_a_recording_read_results_from_its_requests(tmp_path):
    (tmp_path / "c.yaml").write_text("""
version: 1
origin: scripted
turns:
- response: [{name: dice, id: a}, {name: dice, id: b}]
- request: {messages: [{role: user, content: [{type: tool_result, tool_use_id: b, content: six},
                                              {type: tool_result, tool_use_id: a, content: one}]}]}
  response: Seven.
""")
    with replay.MessagesAPI(tmp_path / "c.yaml") as api:
        loop(api, api.tools.handlers, declares=["dice"])
    assert [result.text for result in api.requests[-1].tool_results] == ["one", "six"]


def test_scripted_results_and_failures():
    with replay.MessagesAPI() as api:
        api.reply(call("a").returns({"n": 1}), call("b").fails("b is down"), call("c")).reply("ok")
        loop(api, api.tools.handlers, declares="abc")
    assert [(r.text, r.is_error) for r in api.requests[-1].tool_results] == [
        ('{"n": 1}', False),
        ("ToolFailure('b is down')", True),
        ("c ran", False),
    ]


def test_a_recorded_failure_is_raised_again():
    with replay.MessagesAPI("parallel-site-check-one-fails") as api:
        loop(api, api.tools.handlers)
    assert [result.is_error for result in api.requests[-1].tool_results] == [False, True, False]


def test_wrapped_handlers_run_for_real_however_they_are_called():
    async def later(site):
        return f"async {site}"

    with replay.MessagesAPI() as api:
        wrapped = api.tools.wrap({"now": lambda site: f"sync {site}", "later": later, "whole": lambda input: "dict"})
        assert wrapped["now"]("A") == "sync A"
        assert asyncio.run(wrapped["later"](site="B")) == "async B"
        assert wrapped["whole"]({"site": "C"}) == "dict"
    assert [run.input for run in api.tools.calls] == [{"site": "A"}, {"site": "B"}, {"site": "C"}]


def weather_fails(tools):
    tools.fail("get_site_weather", TimeoutError("no forecast in 30 s"))


def unflagged(handlers, blocks):
    return [{**result, "is_error": False} for result in in_turn(handlers, blocks)]


def terse(handlers, blocks):
    return [r | {"content": "error"} if r.get("is_error") else r for r in in_turn(handlers, blocks)]


def all_or_nothing(handlers, blocks):
    try:
        return [tool_result(block.id, handlers[block.name](**block.input)) for block in blocks]
    except Exception as error:
        return [tool_result(block.id, repr(error), is_error=True) for block in blocks]


@pytest.mark.parametrize(
    ("run_tools", "words"), [(unflagged, "lacks `is_error"), (terse, "says only 'error'"), (all_or_nothing, "was lost")]
)
def test_a_failure_must_reach_the_model(run_tools, words):
    findings = findings_of(THREE, weather_fails, run_tools)
    assert failing_rules(findings) == ["tool-error-unreported"]
    assert words in findings[0].message


def test_a_reported_failure_passes():
    assert findings_of(THREE, weather_fails, in_threads) == []


def test_a_swallowed_failure_is_one_finding():
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI(THREE) as api:
        weather_fails(api.tools)
        with pytest.raises(TimeoutError):
            loop(api, api.tools.handlers, lambda handlers, blocks: [handlers[b.name](**b.input) for b in blocks])
    assert failing_rules(raised.value.findings) == ["tool-error-unreported"]


@pytest.mark.parametrize(
    "prepare",
    [
        lambda t: t.fail("misspelt"),
        lambda t: t.expect_concurrent("misspelt"),
        lambda t: t.expect_sequential("misspelt"),
    ],
)
def test_a_check_that_never_applied_fails(prepare):
    assert len(findings_of(THREE, prepare, in_turn)) == 1


def burn():
    while True:
        pass


@pytest.fixture
def loaded_machine():
    burners = [multiprocessing.get_context("spawn").Process(target=burn) for _ in range(multiprocessing.cpu_count())]
    for burner in burners[:4]:
        burner.start()
    yield
    for burner in burners[:4]:
        burner.kill()
        burner.join()


@pytest.mark.slow
def test_the_concurrency_check_is_right_200_times_under_load(loaded_machine):
    for _ in range(200):
        sequential = findings_of(THREE, lambda tools: tools.expect_concurrent(timeout=0.005), in_turn)
        assert failing_rules(sequential) == ["tools-not-concurrent"]
        assert findings_of(THREE, lambda tools: tools.expect_concurrent(), in_threads) == []
        assert findings_of(THREE, lambda tools: tools.expect_concurrent(), in_tasks, "async_handlers") == []


def test_a_bounded_pool_meets_a_smaller_rendezvous():
    assert findings_of("utilisation-programmatic", lambda tools: tools.expect_concurrent(at_least=8), in_threads) == []


@pytest.mark.parametrize("run_tools", [in_threads, lambda handlers, blocks: in_turn(handlers, blocks[::-1])])
def test_overlap_or_another_order_is_no_sequence(run_tools):
    findings = findings_of(THREE, lambda tools: tools.expect_sequential(hold=1), run_tools)
    assert failing_rules(findings) == ["tools-not-in-sequence"]


def test_a_sequence_passes():
    assert findings_of(THREE, lambda tools: tools.expect_sequential(hold=0.01), in_turn) == []


def test_results_under_the_wrong_ids():
    def as_completed(handlers, blocks):
        return [tool_result(b.id, r["content"]) for b, r in zip(blocks, in_turn(handlers, blocks[::-1]), strict=True)]

    assert failing_rules(findings_of(THREE, lambda tools: None, as_completed)) == ["tool-results-swapped"]
