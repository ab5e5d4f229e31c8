"""Loops as people write them: subtly broken ones, which must fail, and unusual correct ones, which must pass."""

import asyncio
import base64
import functools
import html
import json
import pprint
import re
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import suppress
from dataclasses import asdict, dataclass

import anthropic
import pytest
import yaml

import replay
from replay import call

MODEL = {"model": "claude-sonnet-5", "max_tokens": 1024}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("order", "stock", "add", "read", "note")]
ORDERS = {
    "A-17": {"status": "shipped", "total": 19.6, "buyer": "Åse Ødegård", "lines": ["lamp", "bulb"]},
    "B-42": {"status": "open", "total": 20, "buyer": "Li Wei", "lines": ["desk"]},
    "C-03": {"status": "shipped", "total": 310.5, "buyer": "Sam Roe", "lines": ["chair", "mat", "pad"]},
}
BROKEN, CORRECT = {}, {}


def order(id, **_):
    return dict(ORDERS[id.upper()])


def stock(item):
    return {"lamp": 0, "desk": 3, "chair": 12}[item]


def read(path):
    return "".join(f"2026-03-{day:02} {path} request {day * len(path)} served\n" for day in range(1, 29))


HANDLERS = {"order": order, "stock": stock, "add": lambda a, b: a + b, "read": read, "note": lambda text: None}


def broken(rule):
    return lambda loop: BROKEN.setdefault(loop.__name__, (loop, rule))


def correct(loop):
    return CORRECT.setdefault(loop.__name__, loop)


def user(content):
    return {"role": "user", "content": content}


def ask(client, question, **fields):
    return client.messages.create(**MODEL | fields, messages=[user(question)])


def three_orders(api):
    api.reply(*(call("order", id=id) for id in ORDERS)).reply("Two have shipped.")
    return api.tools.wrap(HANDLERS)


def two_logs(api):
    api.reply(call("read", path="web.log"), call("read", path="worker.log")).reply("Quiet.")
    return api.tools.wrap(HANDLERS)


def run(handlers, block):
    return handlers[block.name](**block.input)


def converse(client, contents_for, after=()):
    """`contents_for` gives a content for each call, or the other fields of its result."""
    messages = [user("How are my orders?")]
    while (response := client.messages.create(**MODEL, tools=TOOLS, messages=messages)).stop_reason == "tool_use":
        calls = [block for block in response.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": block.id} | (each if isinstance(each, dict) else {"content": each})
            for block, each in zip(calls, contents_for(calls), strict=True)
        ]
        messages += [{"role": "assistant", "content": response.content}, user([*results, *after])]


def each_as(api, handlers, render):
    converse(api.client, lambda calls: [render(run(handlers, block)) for block in calls])


def over_a_socket(api, kind=anthropic.Anthropic, **options):
    return kind(base_url=api.url, api_key="dummy", **options)


@broken("tool-results-swapped")
def keys_results_by_tool_name(api):
    handlers = three_orders(api)

    def contents(calls):
        by_name = {block.name: run(handlers, block) for block in calls}
        return [json.dumps(by_name[block.name]) for block in calls]

    converse(api.client, contents)


@broken("tool-results-swapped")
def binds_the_block_late(api):
    handlers = three_orders(api)

    def contents(calls):
        jobs = [lambda: run(handlers, block) for block in calls]  # noqa: B023
        return [str(job()) for job in jobs]

    converse(api.client, contents)


@broken("tool-results-swapped")
def sorts_results_and_not_their_ids(api):
    handlers = three_orders(api)
    converse(api.client, lambda calls: sorted(yaml.safe_dump(run(handlers, b), allow_unicode=True) for b in calls))


@broken("tool-results-swapped")
def pops_results_from_the_wrong_end(api):
    handlers = two_logs(api)

    def contents(calls):
        outputs = [run(handlers, block) for block in calls]
        return [f"<output tool='{block.name}'>{outputs.pop()[:120]}... [truncated]</output>" for block in calls]

    converse(api.client, contents)


@broken("tool-results-swapped")
def labels_swapped_sums_with_their_own_input(api):
    api.reply(call("add", a=2, b=5), call("add", a=10, b=30)).reply("7 and 40")
    handlers = api.tools.wrap(HANDLERS)
    converse(api.client, lambda cs: [f"add({a.input}) = {run(handlers, b)}" for a, b in zip(cs, cs[::-1], strict=True)])


@broken("tool-results-swapped")
def caches_by_tool_name_across_rounds(api):
    api.reply(call("order", id="A-17")).reply(call("order", id="B-42")).reply("Done")
    handlers, cache = api.tools.wrap(HANDLERS), {}

    def contents(calls):
        [block] = calls
        if block.name not in cache:
            cache[block.name] = json.dumps(run(handlers, block))
        return [cache[block.name]]

    converse(api.client, contents)


@broken("tool-results-swapped")
def never_clears_its_list_of_outputs(api):
    api.reply(call("stock", item="desk")).reply(call("stock", item="chair")).reply(call("add", a=3, b=12)).reply("15")
    handlers, outputs = api.tools.wrap(HANDLERS), []

    def contents(calls):
        outputs.extend(run(handlers, block) for block in calls)
        return [str(outputs[index]) for index in range(len(calls))]

    converse(api.client, contents)


@broken("tool-results-swapped")
def shifts_results_past_a_skipped_call(api):
    api.reply(call("note", text="hi"), call("order", id="A-17"), call("stock", item="chair")).reply("Done")
    handlers = api.tools.wrap(HANDLERS)
    converse(api.client, lambda cs: [json.dumps(run(handlers, b)) for b in cs if b.name != "note"] + ["skipped"])


@broken("tool-results-swapped")
def takes_tasks_as_they_complete(api):
    api.reply(call("order", id="A-17").returns(ORDERS["A-17"]), call("stock", item="desk").returns(3)).reply("Done")
    handlers = api.tools.async_handlers

    async def gathered(calls):
        async def late(block):
            await asyncio.sleep(0.02 if block.name == "order" else 0)
            return await run(handlers, block)

        return [[{"type": "text", "text": await each}] for each in asyncio.as_completed(map(late, calls))]

    converse(api.client, lambda calls: asyncio.run(gathered(calls)))


@broken("tool-results-swapped")
def swaps_its_own_tools_against_a_script(api):
    api.reply(*(call("order", id=id).returns(ORDERS[id]) for id in ORDERS)).reply("Done")
    converse(api.client, lambda calls: [pprint.pformat(run(HANDLERS, block)) for block in reversed(calls)])


@broken("tool-results-swapped")
def swaps_an_error_with_a_result(api):
    api.reply(call("order", id="Z-99"), call("order", id="B-42")).reply("Done")
    handlers = api.tools.wrap(HANDLERS)

    def contents(calls):
        good, bad = [], []
        for block in calls:
            try:
                good.append(json.dumps(run(handlers, block)))
            except KeyError as error:
                bad.append({"content": f"No such order: {error}", "is_error": True})
        return good + bad

    converse(api.client, contents)


@broken("tool-results-swapped")
def gives_every_check_the_last_verdict(api):
    api.reply(call("stock", item="lamp"), call("stock", item="desk")).reply("Done")
    handlers = api.tools.wrap({"stock": lambda item: stock(item) > 0})
    converse(api.client, lambda calls: [json.dumps(run(handlers, block)) for block in calls][-1:] * 2)


@broken("tool-output-lost")
def forgets_to_return_from_its_dispatcher(api):
    each_as(api, three_orders(api), lambda output: json.dumps(None))


@broken("tool-output-lost")
def wraps_the_missing_value(api):
    each_as(api, three_orders(api), lambda output: json.dumps({"ok": True, "data": output.get("data")}))


@broken("tool-output-lost")
def treats_zero_as_nothing(api):
    api.reply(call("stock", item="lamp")).reply("None left")
    each_as(api, api.tools.wrap(HANDLERS), lambda output: str(output or ""))


@broken("tool-output-lost")
def leaves_out_the_content(api):
    each_as(api, three_orders(api), lambda output: {})


@broken("tool-output-lost")
def sends_empty_tags(api):
    each_as(api, three_orders(api), lambda output: f"<result>{output.get('text', '')}</result>")


@broken("tool-output-lost")
def sends_the_future(api):
    handlers = three_orders(api)
    with ThreadPoolExecutor() as pool:
        converse(api.client, lambda calls: [str(pool.submit(run, handlers, block)) for block in calls])


@broken("tool-output-lost")
def sends_the_finished_task(api):
    api.reply(call("order", id="A-17").returns("shipped")).reply("Done")

    async def waited(calls):
        done, _ = await asyncio.wait([asyncio.ensure_future(run(api.tools.async_handlers, b)) for b in calls])
        return [str(task) for task in done]

    converse(api.client, lambda calls: asyncio.run(waited(calls)))


@broken("tool-output-lost")
def sends_a_partial_that_it_never_calls(api):
    handlers = three_orders(api)
    converse(api.client, lambda calls: [str(functools.partial(handlers[b.name], **b.input)) for b in calls])


@broken("tool-output-lost")
def sends_the_input_back(api):
    handlers = three_orders(api)
    converse(api.client, lambda calls: [run(handlers, block) and json.dumps(block.input) for block in calls])


@broken("tool-output-lost")
def forgets_the_f_of_an_f_string(api):
    each_as(api, three_orders(api), lambda output: "Tool output: {output}")


@broken("tool-use-input-lost")
def keeps_the_start_of_each_streamed_block(api):
    api.reply(call("order", id="A-17")).reply("Done")
    events = api.client.messages.create(**MODEL, tools=TOOLS, messages=[user("Order?")], stream=True)
    [block] = [event.content_block for event in events if event.type == "content_block_start"]
    result = {"type": "tool_result", "tool_use_id": block.id, "content": "id is missing", "is_error": True}
    messages = [user("Order?"), {"role": "assistant", "content": [block]}, user([result])]
    api.client.messages.create(**MODEL, tools=TOOLS, messages=messages)


@broken("retry-after-ignored")
def reads_the_wait_as_milliseconds(api):
    api.fault(replay.rate_limited(retry_after=20)).reply("One").reply("Two")
    client = api.client.with_options(max_retries=0)
    for _ in range(2):
        try:
            ask(client, "Status?")
        except anthropic.RateLimitError as error:
            api.clock.advance(float(error.response.headers["retry-after"]) / 1000)
            ask(client, "Status?")
        api.clock.advance(minutes=1)


@broken("turns-unplayed")
def drops_the_call_after_a_timeout_and_a_retry(api):
    api.fault(replay.delay(30)).reply(call("order", id="A-17")).reply("Shipped")
    client = api.client.with_options(max_retries=0, timeout=1)
    try:
        ask(client, "Order?", tools=TOOLS)
    except anthropic.APITimeoutError:
        ask(client, "Order?", tools=TOOLS)


@broken("request-cap")
def asks_to_continue_for_ever(api):
    api.reply_with(lambda _: "That is all.", repeat=True)
    messages = [user("Write")]
    with suppress(anthropic.BadRequestError):
        for _ in range(150):
            response = api.client.messages.create(**MODEL, messages=messages)
            messages += [{"role": "assistant", "content": response.content}, user("Continue")]


@correct
def renders_a_table(api):
    each_as(api, three_orders(api), lambda output: "\n".join(f"| {k} | {v} |" for k, v in output.items()))


@correct
def sends_one_field(api):
    each_as(api, three_orders(api), lambda output: output["status"])


@correct
def rounds_the_totals(api):
    each_as(api, three_orders(api), lambda output: f"about {round(output['total'])} EUR")


@correct
def sends_only_a_rounded_number(api):
    each_as(api, three_orders(api), lambda output: str(round(output["total"])))


@correct
def summarises_by_counting(api):
    api.reply(call("order", id="C-03"), call("stock", item="desk")).reply("Done")
    each_as(api, api.tools.wrap(HANDLERS), lambda o: f"{len(o['lines']) if isinstance(o, dict) else o} items")


@correct
def redacts_names_and_digits(api):
    each_as(api, three_orders(api), lambda output: re.sub(r"\d", "#", json.dumps(output | {"buyer": "[redacted]"})))


@correct
def encodes_and_escapes(api):
    each_as(api, three_orders(api), lambda o: html.escape(base64.b64encode(json.dumps(o).encode()).decode()))


@correct
def keeps_the_same_start_of_long_outputs(api):
    each_as(api, two_logs(api), lambda output: f"{output[:10]}… ({len(output)} characters)")


@correct
def stores_outputs_and_sends_a_reference(api):
    each_as(api, two_logs(api), lambda output: "The output was too long. Use `read` with a range.")


@correct
def acknowledges_tools_that_return_nothing(api):
    api.reply(call("note", text="a"), call("add", a="Do", b="ne"), call("note", text="b")).reply("Noted")
    each_as(api, api.tools.wrap(HANDLERS), lambda output: "Done" if output is None else output)


@correct
def declines_all_but_the_first_call(api):
    handlers = three_orders(api)

    def contents(calls):
        first = json.dumps(run(handlers, calls[0]))
        return [first] + [f"Not run: one call at a time. The first call gave {first}"] * 2

    converse(api.client, contents)


@correct
def runs_duplicate_calls_once(api):
    api.reply(call("order", id="A-17", why="to see it"), call("order", id="a-17", why="to be sure")).reply("Done")
    lookup = functools.cache(api.tools.wrap(HANDLERS)["order"])
    converse(api.client, lambda calls: [json.dumps(lookup(block.input["id"].upper())) for block in calls])


@correct
def converts_inputs_and_runs_them_backwards(api):
    api.reply(call("add", first="1", second="2"), call("add", first="2", second="2")).reply("Done")
    add = api.tools.wrap(HANDLERS)["add"]
    converse(api.client, lambda cs: [str(add(*map(float, block.input.values()))) for block in cs[::-1]][::-1])


@correct
def serialises_a_shared_cart_at_the_end(api):
    @dataclass
    class Cart:
        count: int = 0
        last: str = ""

        def add(self, item):
            self.count, self.last = self.count + 1, item
            return self

    api.reply(call("add", item="lamp"), call("add", item="desk")).reply("Done")
    handlers = api.tools.wrap({"add": Cart().add})
    converse(api.client, lambda calls: [str(asdict(cart)) for cart in [run(handlers, block) for block in calls]])


@correct
def has_a_tool_that_prints_python_objects(api):
    api.reply(call("read", code="map(str, rows)").returns("<map object at 0x7f3a2c1d>")).reply("Done")
    each_as(api, api.tools.handlers, lambda output: f"Out[1]: {output}")


@correct
def sends_the_empty_output_of_a_command(api):
    api.reply(call("read", path="empty").returns({"stdout": "", "exit_code": 0})).reply("Done")
    each_as(api, api.tools.handlers, lambda output: json.loads(output)["stdout"])


@correct
def says_that_a_search_found_none(api):
    api.reply(call("read", path="errors").returns({"matches": 0, "scanned": 28})).reply("Done")
    each_as(api, api.tools.handlers, lambda output: f"Matches: {json.loads(output)['matches'] or 'None'}")


@correct
def gives_up_in_a_thread(api):
    api.fault(replay.delay(0.3)).reply(call("order", id="A-17")).reply("Shipped")
    with ThreadPoolExecutor() as pool, pytest.raises(FutureTimeout):
        pool.submit(ask, api.client, "Order?", tools=TOOLS).result(timeout=0.05)


@correct
def retries_its_own_timeout_over_a_socket(api):
    async def answers():
        async with over_a_socket(api, anthropic.AsyncAnthropic) as client:
            await ask(client, "Warm up")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(ask(client, "One"), 0.5)
            return [(await ask(client, question)).content[0].text for question in ("One", "Two")]

    api.reply("Warm").fault(replay.delay(60)).reply("First").reply("Second")
    assert asyncio.run(answers()) == ["First", "Second"]


@correct
def falls_back_to_another_model_at_a_timeout(api):
    api.fault(replay.delay(30)).reply("Hi")
    client = api.client.with_options(max_retries=0, timeout=1)
    with pytest.raises(anthropic.APITimeoutError):
        ask(client, "Hello")
    assert ask(client, "Hello", model="claude-haiku-4-5").content[0].text == "Hi"


@correct
def hedges_a_slow_request(api):
    async def hedged():
        slow = asyncio.ensure_future(ask(api.async_client, "Hello"))
        while not api.requests:
            await asyncio.sleep(0.01)
        answer = await ask(api.async_client, "Hello")
        slow.cancel()
        return answer.content[0].text

    api.fault(replay.delay(30)).reply("Hi")
    assert asyncio.run(hedged()) == "Hi"


@correct
def is_cancelled_when_its_guardrail_fails(api):
    async def agent():
        await asyncio.sleep(0.01)
        await ask(api.async_client, "Order?", tools=TOOLS)
        await asyncio.sleep(60)

    async def guardrail():
        try:
            await ask(api.async_client, "Is this safe?")
        finally:
            while len(api.requests) < 2:
                await asyncio.sleep(0.01)

    async def both():
        await asyncio.gather(guardrail(), agent())

    api.when(text="safe").fault(replay.error(403))
    api.when(text="Order").reply(call("order", id="A-17")).reply("Shipped")
    with pytest.raises(anthropic.PermissionDeniedError):
        asyncio.run(both())


@correct
def obeys_milliseconds_over_a_socket(api):
    api.fault(replay.rate_limited(retry_after=30)).reply("Hi")
    with over_a_socket(api, max_retries=0) as client:
        with pytest.raises(anthropic.RateLimitError) as raised:
            ask(client, "Hello")
        api.clock.advance(float(raised.value.response.headers["retry-after-ms"]) / 1000)
        ask(client, "Hello")


@correct
def runs_an_agent_for_each_of_sixty_tickets(api):
    api.reply_with(lambda request: "Done" if request.tool_results else call("stock", item="desk"), repeat=True)
    for ticket in range(60):
        messages = [user(f"Ticket {ticket}")]
        response = api.client.messages.create(**MODEL, tools=TOOLS, messages=messages)
        result = {"type": "tool_result", "tool_use_id": response.content[0].id, "content": "3"}
        messages += [{"role": "assistant", "content": response.content}, user([result])]
        api.client.messages.create(**MODEL, tools=TOOLS, messages=messages)


@correct
def samples_one_prompt_120_times(api):
    api.reply_with(lambda request: f"Idea {request.number}", repeat=True)
    for _ in range(120):
        ask(api.client, "Give me an idea")


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_loop_fails(name):
    loop, rule = BROKEN[name]
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI() as api:
        loop(api)
    assert [finding.rule for finding in raised.value.findings] == [rule]


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_loop_passes(name):
    with replay.MessagesAPI() as api:
        CORRECT[name](api)
