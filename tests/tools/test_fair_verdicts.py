"""Correct loops that look like broken ones, and broken loops that look correct."""

import asyncio
from contextlib import suppress
from threading import Thread

import anthropic
import pytest
from support import body

import replay

SAVED = "version: 1\norigin: scripted\ndrill: {rule: answer-missing, answer: Sunny}\nturns:\n- response: Sunny\n"


def in_threads(api):
    def work():
        with suppress(anthropic.RateLimitError):
            api.client.with_options(max_retries=0).messages.create(**body())

    for worker in Thread(target=work), Thread(target=work):
        worker.start()
        worker.join()


def in_tasks(api):
    async def both():
        create = api.async_client.with_options(max_retries=0).messages.create
        await asyncio.gather(create(**body()), create(**body()), return_exceptions=True)

    asyncio.run(both())


@pytest.mark.parametrize("run_workers", [in_threads, in_tasks])
def test_one_of_two_workers_with_the_same_prompt_may_give_up(run_workers):
    with replay.MessagesAPI() as api:
        run_workers(api.fault(replay.rate_limited(retry_after=30)).reply("Hi"))
    assert [request.status for request in api.requests] == [429, 200]
    assert [(finding.rule, finding.failing) for finding in api.findings] == [("retry-after-ignored", False)]


async def test_a_hot_retry_in_a_new_task_fails():
    with pytest.raises(replay.FindingsError, match="retry-after-ignored"), replay.MessagesAPI() as api:
        client = api.fault(replay.rate_limited(retry_after=30)).reply("Hi").async_client.with_options(max_retries=0)
        for _ in range(2):
            with suppress(anthropic.RateLimitError):
                await asyncio.create_task(client.messages.create(**body()))


@pytest.mark.parametrize("uses_doubles", [True, False])
def test_doubles_need_tools_whatever_is_asked_of_a_bundled_cassette(uses_doubles):
    with suppress(replay.FindingsError), replay.MessagesAPI("parallel-site-check") as api:
        messages = [{"role": "user", "content": "Something else"}]
        while (reply := api.client.messages.create(**body() | {"messages": messages})).stop_reason == "tool_use":
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": block.id,
                    "content": api.tools.handlers[block.name](**block.input) if uses_doubles else "fine",
                }
                for block in reply.content
                if block.type == "tool_use"
            ]
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    assert [finding.rule for finding in api.findings if finding.failing] == ["reply-impossible"] * uses_doubles


@pytest.mark.parametrize("ignore", [[], ["answer-missing"]])
def test_a_bare_block_says_that_it_cannot_see_a_missing_answer(ignore, tmp_path, recwarn):
    (tmp_path / "saved.yaml").write_text(SAVED)
    with replay.MessagesAPI(tmp_path / "saved.yaml", ignore=ignore) as api:
        api.client.messages.create(**body())
    assert [finding.rule for finding in api.findings] == ([] if ignore else ["answer-missing"])
    assert any("messages_cassette" in str(warning.message) for warning in recwarn) != bool(ignore)


SHARED_WORKER = """
import anthropic, pytest, queue, threading
jobs, answers = queue.{kind}(), queue.Queue()
client = anthropic.Anthropic(api_key="dummy", base_url="http://127.0.0.1:1", max_retries=0)

def work():
    while (question := jobs.get()) is not None:
        try:
            messages = [dict(role="user", content=question)]
            reply = client.messages.create(model="claude-sonnet-5", max_tokens=9, messages=messages)
            answers.put(reply.content[0].text)
        except anthropic.APIError as error:
            answers.put(str(error))

worker = threading.Thread(target=work)

def ask():
    worker.is_alive() or worker.start()
    jobs.put("Hi")
    return answers.get(timeout=30)

def teardown_module(): jobs.put(None)

@pytest.mark.parametrize("words", ["one", "two", "three"])
def test_faked(messages_api, words):
    messages_api.reply(words)
    assert ask() == words

@pytest.mark.messages_live
def test_live(): assert "had ended" in ask()
"""


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue"])
def test_a_worker_on_a_queue_serves_later_fakes_and_no_upstream(kind, pytester):
    pytester.makepyfile(SHARED_WORKER.format(kind=kind))
    pytester.runpytest("-p", "no:asyncio").assert_outcomes(passed=4)
