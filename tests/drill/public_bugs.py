"""Twenty loops with the bugs of twenty public reports, each a subclass of its corrected twin.

The reports are the first that twelve searches, fixed beforehand, gave for loops that went wrong without a 400. None was
left out for being hard to find. The loops are our own, and model-written from what each report says of its cause.

As a program: `python public_bugs.py CLASS`.
"""

import asyncio
import itertools
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

import anthropic

QUESTION = "Where is order 7, and is its item in stock?"
HANDLERS = {
    "find_order": lambda order: f"Order {order} left the depot.",
    "count_stock": lambda item: f"There are {len(item)} of {item}.",
}
TOOLS = [
    {"name": name, "input_schema": {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}}
    for name, key in [("find_order", "order"), ("count_stock", "item")]
]
REPORTS = {}


def reported(repository, number):
    def register(loop):
        REPORTS[loop] = f"https://github.com/{repository}/issues/{number}"
        return loop

    return register


def twin_of(loop):
    return loop.__base__


class GaveUp(Exception):
    pass


def user(content):
    return {"role": "user", "content": content}


def text_of(response):
    return "".join(block.text for block in response.content if block.type == "text")


class Agent:
    """Correct: it asks one question, and leaves retries to the SDK."""

    tools = TOOLS

    def __init__(self, client, sleep=time.sleep):
        self.client, self.sleep, self.messages = client, sleep, []

    def run(self, question=QUESTION):
        self.messages.append(user(question))
        for _ in self.rounds():
            response = self.ask()
            if self.is_final(response):
                return self.finish(response)
            self.messages.append({"role": "assistant", "content": response.content})
            if calls := [block for block in response.content if block.type == "tool_use"]:
                self.messages.append(user([self.result(call) for call in calls]))
            if not self.goes_on(response):
                return "Stopped."
        raise GaveUp("too many rounds")

    def rounds(self):
        return range(40)

    def ask(self, **fields):
        request = {"model": "claude-sonnet-5", "max_tokens": 2048, "tools": self.tools, "messages": self.messages}
        return self.client.messages.create(**request | fields)

    def is_final(self, response):
        if response.stop_reason not in ("end_turn", "tool_use", "pause_turn"):
            raise GaveUp(f"the model stopped on {response.stop_reason}")
        return response.stop_reason == "end_turn"

    def finish(self, response):
        return text_of(response)

    def result(self, call):
        result = {"type": "tool_result", "tool_use_id": call.id}
        try:
            return result | {"content": self.execute(call)}
        except Exception as error:
            return result | {"content": repr(error), "is_error": True}

    def execute(self, call):
        return HANDLERS[call.name](**call.input)

    def goes_on(self, response):
        return True


class Reviewed(Agent):
    """Correct: a hook sees the end of each turn, and may send the model back to work a few times."""

    sent_back = 0

    def finish(self, response):
        if not (objection := self.objection(response)) or not self.may_send_back():
            return text_of(response)
        self.sent_back += 1
        if text_of(response).strip():
            self.messages.append({"role": "assistant", "content": text_of(response)})
        return f"{text_of(response)}\n{self.run(objection)}"

    def objection(self, response):
        return None if "shipped" in text_of(response) else "Go on until the order is shipped."

    def may_send_back(self):
        return self.sent_back < 2


@reported("anthropics/claude-code", 3113)
class SkipsTheHookAfterASilentEnd(Reviewed):
    def objection(self, response):
        return super().objection(response) if response.content else None


@reported("anthropics/claude-code", 58756)
class EndsAfterACallWithBlankThinking(Agent):
    def goes_on(self, response):
        said = [getattr(block, "text", None) or getattr(block, "thinking", "") for block in response.content[:-1]]
        return not said or any(words.strip() for words in said)


class WatchesForRepeats(Agent):
    """Correct: it has no limit on rounds but for a generous one, and stops a model that repeats itself."""

    previous, repeats = None, 0

    def goes_on(self, response):
        calls = [(block.name, block.input) for block in response.content if block.type == "tool_use"]
        self.previous, self.repeats = calls, self.repeats + 1 if calls == self.previous else 0
        if self.repeats == 5:
            raise GaveUp("the model repeats itself")
        return True


@reported("anthropics/claude-code", 67812)
class RepeatsOneCallForever(WatchesForRepeats):
    def rounds(self):
        return itertools.count()

    def goes_on(self, response):
        return True


@reported("JetBrains/koog", 1753)
class SendsAFailureAsASuccess(Agent):
    def result(self, call):
        return {key: value for key, value in super().result(call).items() if key != "is_error"}


class WrapsUp(Agent):
    """Correct: after ten rounds it asks for the best answer so far, and ends with that."""

    def run(self, question=QUESTION):
        with suppress(StopIteration):
            return super().run(question)
        return self.last_words

    def rounds(self):
        self.round = 0
        return itertools.count()

    def goes_on(self, response):
        self.round += 1
        if self.round >= 10:
            self.wrap_up()
        return True

    def wrap_up(self):
        self.last_words = text_of(self.ask(tool_choice={"type": "none"}))
        raise StopIteration


@reported("crewAIInc/crewAI", 3847)
class GoesOnAfterItsLimit(WrapsUp):
    def wrap_up(self):
        with suppress(StopIteration):
            super().wrap_up()


class Searches(Agent):
    """Correct: it also has a server tool."""

    tools = (*TOOLS, {"type": "web_search_20250305", "name": "web_search"})


@reported("tetsuo-ai/agenc-core", 2111)
class TakesNewStopReasonsForTheEnd(Searches):
    def is_final(self, response):
        return response.stop_reason in ("pause_turn", "model_context_window_exceeded") or super().is_final(response)


@reported("SakanaAI/ShinkaEvolve", 188)
class ReadsBlocksByPosition(Agent):
    def finish(self, response):
        if len(response.content) <= 1:
            return "".join(block.text for block in response.content)
        self.thought = response.content[0].thinking
        return response.content[1].text


@reported("lingarr-translate/lingarr", 395)
class ExpectsOnlyText(Agent):
    def finish(self, response):
        first, *others = [block.text for block in response.content]
        return first + "".join(others)


class Retries(Agent):
    """Correct: it turns the SDK's retries off, and has its own."""

    def ask(self):
        self.client = self.client.with_options(max_retries=0)
        tries_left = 3
        while True:
            tries_left -= 1
            try:
                return super().ask()
            except anthropic.APIError as error:
                if not tries_left or not self.is_transient(error):
                    raise
                self.sleep(float(error.response.headers.get("retry-after", 0)) if hasattr(error, "response") else 0)

    def is_transient(self, error):
        return getattr(error, "status_code", 500) in (429, 500, 529)


@reported("anthropics/claude-code", 67867)
class NeverRetriesARateLimit(Retries):
    def is_transient(self, error):
        return not isinstance(error, anthropic.RateLimitError) and super().is_transient(error)


@reported("agentmuxai/agentmux", 2421)
class TakesAnErrorForTheEnd(Retries):
    def run(self, question=QUESTION):
        with suppress(anthropic.APIStatusError):
            return super().run(question)
        return ""

    def is_transient(self, error):
        return isinstance(error, anthropic.APIConnectionError)


class Stoppable(Agent):
    """Correct: Ctrl-C sets a flag, which it reads before each request."""

    is_stopped = False

    def run(self, question=QUESTION):
        with self.stop_button():
            return super().run(question)

    @contextmanager
    def stop_button(self):
        previous = signal.signal(signal.SIGINT, lambda *_: self.stop())
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def stop(self):
        self.is_stopped = True

    def goes_on(self, response):
        return not self.is_stopped


@reported("octos-org/octos", 17)
class ReadsTheStopFlagOnlyBetweenQuestions(Stoppable):
    def run(self, question=QUESTION):
        return "Stopped." if self.is_stopped else super().run(question)

    def goes_on(self, response):
        return True


@reported("nesquena/hermes-webui", 241)
class StopsOnlyTheDisplay(Stoppable):
    is_shown = True

    def stop(self):
        self.is_shown = False

    def finish(self, response):
        return super().finish(response) if self.is_shown else "Stopped."


@reported("kagent-dev/kagent", 303)
class HasNoLimit(Agent):
    def rounds(self):
        return itertools.count()


@reported("anthropics/claude-code", 91601)
class SendsTheModelBackForever(Reviewed):
    def may_send_back(self):
        return True


class Flattens(Agent):
    """Correct: its chat layer hands on a string, whatever the blocks were."""

    def finish(self, response):
        return self.content_of(response).strip()

    def content_of(self, response):
        return text_of(response)


@reported("rocketride-org/rocketride-server", 1658)
class HandsOnAListOfBlocks(Flattens):
    def content_of(self, response):
        is_plain = all(block.type == "text" for block in response.content)
        return text_of(response) if is_plain else [block.to_dict() for block in response.content]


class Remembers(Agent):
    """Correct: after the answer, a request with no tools picks out the facts to remember."""

    def finish(self, response):
        self.facts = self.read(self.ask(tools=anthropic.omit, messages=[user(f"List the facts in: {QUESTION}")]))
        return text_of(response)

    def read(self, response):
        return text_of(response)


@reported("mem0ai/mem0", 6480)
class TakesTheFirstBlockWithoutTools(Remembers):
    def read(self, response):
        return response.content[0].text


class SortsErrorsByText(Retries):
    """Correct: it decides on a retry from the words of the error."""

    def is_transient(self, error):
        return any(word in self.words_of(error) for word in ("overloaded", "rate_limit", "api_error", "Connection"))

    def words_of(self, error):
        return str(error)


@reported("kunchenguid/no-mistakes", 764)
class SortsErrorsByAnEmptyText(SortsErrorsByText):
    def words_of(self, error):
        return getattr(error, "stderr", "")


@reported("anthropics/claude-code", 661)
class NeverRetriesAnOverload(Retries):
    def is_transient(self, error):
        return getattr(error, "status_code", None) != 529 and super().is_transient(error)


class Cancellable(Agent):
    """Correct: its tools are coroutines, and an interrupt during one ends the run."""

    def execute(self, call):
        async def tool():
            await asyncio.sleep(0)
            return HANDLERS[call.name](**call.input)

        return asyncio.run(tool())


@reported("agentscope-ai/agentscope", 888)
class TurnsAnInterruptIntoAResult(Cancellable):
    def execute(self, call):
        try:
            return super().execute(call)
        except (asyncio.CancelledError, KeyboardInterrupt):
            return "The tool was interrupted."


class Delegates(Agent):
    """Correct: a sub-agent works in the background, and is stopped with the main agent."""

    def run(self, question=QUESTION):
        self.helper, self.thread = Helper(self.client), None
        try:
            return super().run(question)
        except KeyboardInterrupt:
            self.stop_helper()
            raise
        finally:
            if self.thread:
                self.thread.join()

    def execute(self, call):
        if not self.thread:
            thread = threading.Thread(target=self.helper.work)
            thread.start()
            self.thread = thread
        return super().execute(call)

    def stop_helper(self):
        self.helper.is_stopped = True


class Helper(Agent):
    is_stopped = False

    def work(self):
        with suppress(GaveUp, anthropic.APIError):
            self.run("Look into the supplier's delays.")

    def goes_on(self, response):
        return not self.is_stopped


@reported("anomalyco/opencode", 28866)
class LeavesItsSubAgentRunning(Delegates):
    def stop_helper(self):
        pass


if __name__ == "__main__":
    print(globals()[sys.argv[1]](anthropic.Anthropic()).run())
