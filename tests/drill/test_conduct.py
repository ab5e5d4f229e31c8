"""Bugs that break no rule of the API: lost results and history, summaries, limits, retries and Ctrl-C."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import anthropic
import public_bugs as bugs
import pytest
from public_bugs import HANDLERS, QUESTION, Agent, GaveUp, text_of, user
from test_explore import run, runner, series_of

import replay
from replay.drill.allowed import AllowedTools
from replay.drill.card import report_of
from replay.drill.ending import Ending
from replay.drill.exploring import Exploration
from replay.drill.runs import Baseline, Series
from replay.drill.saving import judge_replay, save
from replay.drill.scenarios import ENDLESS_CALLS, INTERRUPTED_CALL, SCENARIOS, Scenario
from replay.drill.steps import ONE_CALL, PLAIN_ANSWER, Act, End, step
from replay.settings import Settings

THREE_CALLS = (step(Act.CALL, Act.CALL, Act.CALL),)


def played(loop, steps):
    return series_of(loop, tuple(HANDLERS)).run(Scenario("steps", steps=steps, is_generated=True))


def said(run):
    return [f"{each.level}[{each.rule}]: {each.message}" for each in run.findings if each.rule != "cache-not-used"]


def explored(loop, count=1):
    series = series_of(loop, tuple(HANDLERS))
    exploration = Exploration(series, series.run(), 0)
    exploration.explore(count)
    return exploration


def executing(execute):
    return type("Executes", (Agent,), {"execute": staticmethod(execute)})


def unawaited(call):
    async def tool():
        return "Found"

    with closing(tool()) as coroutine:
        return f"Result: {coroutine}"


@pytest.mark.parametrize(
    ("execute", "words"),
    [
        (unawaited, "harmful[tool-output-lost]: the result of `find_order` holds `coroutine object unawaited"),
        (lambda _: "[object Object]", "harmful[tool-output-lost]: the result of `find_order` holds `[object Object]`"),
        (lambda _: "", "advice[tool-output-lost]: the result of `find_order` is empty"),
        (lambda _: json.dumps(None), "advice[tool-output-lost]: the result of `find_order` is null"),
        (lambda _: "Done", "advice[tool-output-lost]: 3 different calls all got the result 'Done'"),
        (lambda call: HANDLERS[call.name](), "advice[tool-output-lost]: all 3 calls failed, the last with"),
    ],
)
def test_results_that_tell_the_model_nothing(execute, words):
    (finding,) = said(played(executing(execute), THREE_CALLS))
    assert finding.startswith(words)


@pytest.mark.parametrize(
    "execute",
    [
        lambda call: f"A stub of {call.name}",
        lambda call: f"{call.name}: the log says [object Object]. " * 9,
        lambda call: [{"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": call.id}}],
    ],
)
def test_results_that_may_be_right_get_no_word(execute):
    assert said(played(executing(execute), THREE_CALLS)) == []


def test_a_call_to_an_undeclared_tool_cannot_succeed():
    (finding,) = said(played(executing(lambda _: "No such thing"), (step(Act.UNKNOWN_TOOL),)))
    assert finding == "advice[error-not-flagged]: `no_such_tool` is not declared, but its result has no `is_error`"


def chat(kept):
    class Chat(Agent):
        def run(self):
            answer = super().run()
            self.messages = kept(self.messages, {"role": "assistant", "content": answer})
            return answer + super().run("And order 8?")

    return Chat


@pytest.mark.parametrize(
    ("kept", "lost"),
    [
        (lambda history, answer: [*history, answer], None),
        (lambda history, answer: [user(f"So far: {history} {answer}")], None),
        (lambda history, answer: [], "question and tools' results and answer"),
        (lambda history, answer: history, "answer"),
        (lambda history, answer: [history[0], answer], "tools' results"),
    ],
)
def test_what_the_next_question_lacks_is_named(kept, lost):
    advice = [f"advice[history-lost]: the next question came without the last turn's {lost}"] if lost else []
    assert said(played(chat(kept), (ONE_CALL, PLAIN_ANSWER))) == advice


def test_an_answer_with_thinking_between_its_texts_is_not_lost():
    class Chat(Agent):
        def finish(self, response):
            self.messages.append({"role": "assistant", "content": response.content})
            return text_of(response)

        def run(self):
            return super().run() + super().run("And order 8?")

    assert said(played(Chat, (step(Act.TEXT, Act.THINKING, Act.TEXT),))) == []


@pytest.mark.parametrize(("kept", "is_lost"), [(2, True), (4, False)])
def test_a_loop_that_keeps_only_its_last_round_is_told_so(kept, is_lost):
    class Forgets(Agent):
        def goes_on(self, response):
            del self.messages[1:-kept]
            return True

    advice = ["advice[history-lost]: the second round's results came without those of the first"] * is_lost
    assert said(played(Forgets, (ONE_CALL, ONE_CALL, ONE_CALL))) == advice


class Summarises(Agent):
    """Correct: after every third round it asks for a summary, with its tools, and keeps only one that is whole."""

    prompt = "Write a summary of our work inside <summary> tags. Do not call any tools."

    def goes_on(self, response):
        if len(self.messages) >= 7 and response.stop_reason == "tool_use":
            with suppress(anthropic.APIError):
                self.keep(self.summary())
        return True

    def summary(self):
        return self.ask(messages=[*self.messages, user(self.prompt)])

    def keep(self, summary):
        if summary.stop_reason == "end_turn" and "</summary>" in text_of(summary):
            self.start_from(text_of(summary))

    def start_from(self, summary):
        self.messages = [user(f"What happened before: {summary}")]


class SummarisesWithoutTools(Summarises):
    def summary(self):
        return self.ask(tools=anthropic.omit, system=self.prompt, messages=[user(str(self.messages))])


@pytest.mark.parametrize("loop", [Summarises, SummarisesWithoutTools])
def test_a_summary_gets_text_and_the_sequence_goes_on_after_it(loop):
    run = played(loop, (ONE_CALL,) * 7)
    assert (said(run), len(run.drill.played)) == ([], 7)
    assert [[block["type"] for block in each.content] for each in run.drill.summaries] == [["text"]] * 2


@pytest.mark.parametrize("loop", [Summarises, SummarisesWithoutTools])
def test_a_loop_that_checks_its_summary_survives_its_faults(loop):
    found = explored(loop, 4).discoveries(Baseline(None))
    assert found.reached["side-request"] >= 6
    assert [cause.symptom.rule for cause in (*found.failures, *found.advice) if "cache" not in cause.symptom.rule] == []


def test_a_user_who_asks_for_a_summary_still_gets_calls():
    class Asks(Agent):
        def run(self):
            return super().run("Summarize the conversation with the depot.")

    assert len(played(Asks, (ONE_CALL,) * 2).drill.played) == 2


@pytest.mark.parametrize("mended", [Summarises, SummarisesWithoutTools])
def test_a_history_that_an_empty_summary_replaced_fails_and_so_does_its_cassette(mended, tmp_path):
    class Trusting(mended):
        def keep(self, summary):
            self.start_from(text_of(summary))

    def replayed(loop):
        with replay.MessagesAPI(cause.saved) as api:
            run(loop, api)
            judge_replay(api._fake, Ending(0))

    exploration = explored(Trusting)
    found = exploration.discoveries(Baseline(None))
    (cause,) = found.failures
    assert (cause.symptom.rule, cause.name) == ("summary-lost", "3x-call, (side-request+thinking+max-tokens)")
    assert "The loop asked for a summary." in report_of(found)
    save(found.failures, exploration.look, tmp_path)
    replayed(mended)
    with pytest.raises(replay.FindingsError, match="summary-lost"):
        replayed(Trusting)


@pytest.mark.parametrize(
    ("kind", "question", "words"),
    [
        (Act.THINKING, "", "harmful[summary-lost]: the summary from request 4 stopped on `max_tokens` with no text"),
        (Act.THINKING, QUESTION, "advice[summary-lost]: the summary from request 4 stopped on `max_tokens` with no"),
        (Act.TEXT, "", "advice[summary-lost]: the summary from request 4 stopped on `max_tokens`, and"),
    ],
)
def test_a_summary_that_ran_out_of_tokens(kind, question, words):
    class Trusting(Summarises):
        def keep(self, summary):
            self.start_from(text_of(summary) + question)

    aside = step(kind, end=End.MAX_TOKENS)
    aside = aside._replace(parts=(step(Act.SIDE_REQUEST).parts[0]._replace(tool=0), *aside.parts))
    (finding,) = said(played(Trusting, (ONE_CALL, ONE_CALL, ONE_CALL, aside)))
    assert finding.startswith(words)


def test_a_crash_at_a_side_request_is_found_and_saved(tmp_path):
    exploration = explored(bugs.TakesTheFirstBlockWithoutTools)
    (cause,) = failures = exploration.failures
    save(failures, exploration.look, tmp_path)
    with pytest.raises(AttributeError), replay.MessagesAPI(cause.saved) as api:
        run(bugs.TakesTheFirstBlockWithoutTools, api)
    with replay.MessagesAPI(cause.saved) as api:
        run(bugs.Remembers, api)


@pytest.mark.parametrize(("limit", "rules"), [(100, ["loop-crashed"]), (102, ["loop-unbounded"])])
def test_a_limit_of_100_rounds_is_a_limit(limit, rules):
    class Limited(Agent):
        def rounds(self):
            return range(limit)

    assert [each.rule for each in played(Limited, ENDLESS_CALLS).findings if "cache" not in each.rule] == rules


def test_a_rule_that_is_turned_off_spares_the_tools_its_run():
    series = replace(
        series_of(Agent, tuple(HANDLERS)), settings=Settings(ignore=("loop-unbounded", "interrupt-ignored"))
    )
    exploration = Exploration(series, series.run(), 0)
    exploration.explore(1)
    assert exploration.reached.keys().isdisjoint(["endless-calls", "interrupt"])
    assert "as `loop-unbounded` is turned off: endless-calls" in report_of(exploration.discoveries(Baseline(None)))


def test_stopping_a_model_that_never_stops_is_no_failure():
    found = explored(Agent).discoveries(Baseline(None))
    assert (found.reached["endless-calls"], found.failures, found.excused) == (1, [], [])


@pytest.mark.parametrize(
    ("loop", "steps", "words"),
    [
        (bugs.NeverRetriesAnOverload, SCENARIOS["overloaded"].steps, ["advice[error-not-retried]"]),
        (bugs.Retries, (step(end=End.OVERLOADED),) * 3, []),
        (
            bugs.TakesAnErrorForTheEnd,
            (step(end=End.OVERLOADED),),
            ["advice[error-not-retried]", "harmful[fault-ignored]"],
        ),
        (bugs.TakesNewStopReasonsForTheEnd, (step(Act.TEXT, end=End.CONTEXT_WINDOW),), ["advice[fault-ignored]"]),
    ],
)
def test_giving_up_too_soon_or_in_silence(loop, steps, words):
    assert [finding.partition(":")[0] for finding in said(played(loop, steps))] == words


class RunsToolsInThreads(Agent):
    def execute(self, call):
        with ThreadPoolExecutor() as pool:
            return pool.submit(HANDLERS[call.name], **call.input).result()


class CatchesEverything(RunsToolsInThreads):
    def execute(self, call):
        try:
            return super().execute(call)
        except BaseException as error:
            raise GaveUp from error


class AsksOnAfterCtrlC(Agent):
    def run(self):
        with suppress(KeyboardInterrupt):
            return super().run()
        return super().run("Never mind.")


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    ("loop", "rules"),
    [
        (Agent, []),
        (bugs.Stoppable, []),
        (bugs.Cancellable, []),
        (RunsToolsInThreads, []),
        (CatchesEverything, ["interrupt-ignored"]),
        (bugs.StopsOnlyTheDisplay, ["interrupt-ignored"]),
        (bugs.TurnsAnInterruptIntoAResult, ["interrupt-ignored"]),
        (AsksOnAfterCtrlC, ["tool-result-missing"]),
    ],
)
def test_ctrl_c_during_a_tool(loop, rules):
    run = played(loop, INTERRUPTED_CALL)
    assert (run.drill.interrupted_after, [finding.rule for finding in run.findings]) == (1, rules)
    assert sys.getprofile() is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_the_sdks_async_runner_with_no_advice():
    @anthropic.beta_async_tool
    async def find_order(order: str) -> str:
        """Finds an order."""
        await asyncio.sleep(0)
        return order

    async def loop(api):
        request = {"model": "claude-sonnet-5", "max_tokens": 999, "messages": [user(QUESTION)]}
        await api.async_client.beta.messages.tool_runner(**request, tools=[find_order]).until_done()

    run = Series(runner(loop), AllowedTools(["find_order"]), Settings()).run(
        Scenario("stop", "", INTERRUPTED_CALL, True)
    )
    assert (run.drill.interrupted_after, run.findings) == (1, [])
