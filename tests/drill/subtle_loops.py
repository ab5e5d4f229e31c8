"""A correct tool loop, and loops that each add one bug which no fixed scenario of the drill shows.

As a program: `python subtle_loops.py [CLASS]`, with the client taken from the environment.
"""

import sys
import time

import anthropic

CODE_EXECUTION = "code_execution_20260120"
SITE = {"type": "object", "properties": {"site": {"type": "string"}}, "required": ["site"]}
HANDLERS = {
    "weather": lambda site: f"Dry at {site.strip()}.",
    "permit": lambda site: f"Approved for {site.strip()}.",
    "sites": lambda near="": "North and south.",
}
TOOLS = [
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": CODE_EXECUTION, "name": "code_execution"},
    *(
        {"name": name, "input_schema": schema, "allowed_callers": ["direct", CODE_EXECUTION]}
        for name, schema in [
            ("weather", SITE),
            ("permit", SITE),
            ("sites", {"type": "object", "properties": {"near": {"type": "string"}}}),
        ]
    ),
]


class GaveUp(Exception):
    pass


def of_type(blocks, *types):
    return [block for block in blocks if block["type"] in types]


class Loop:
    """The reference: it retries errors by itself, and asks again after a response that it must not use."""

    def __init__(self, client, sleep=time.sleep, **fields):
        self.client, self.sleep = client.with_options(max_retries=0), sleep
        self.fields = {"model": "claude-sonnet-5", "max_tokens": 4096, "tools": TOOLS} | fields
        self.messages = []
        self.container = None

    def run(self, question="Can we pour concrete tomorrow?"):
        self.messages.append({"role": "user", "content": question})
        while True:
            response = self.ask()
            self.note_container(response)
            self.keep(response)
            if self.is_final(response):
                return self.answer(response["content"])
            if calls := self.calls(response):
                self.reply(self.results(calls))

    def ask(self):
        for _ in range(3):
            try:
                response = self.send(self.fields | {"messages": self.history(), "container": self.container})
            except (anthropic.APIStatusError, anthropic.APIConnectionError) as error:
                self.on_error(error)
                continue
            if self.is_usable(response):
                return response
        raise GaveUp("three tries brought no usable response")

    def send(self, request):
        """Without the SDK's look at every message, which would take most of the tests' time."""
        stream = request.get("stream", False)
        request = {key: value for key, value in request.items() if value is not None}
        required = {"model": request["model"], "max_tokens": request["max_tokens"], "messages": []}
        if not stream:
            return self.client.messages.create(**required, extra_body=request).to_dict()
        with self.client.messages.stream(**required, extra_body=request) as events:
            message = events.get_final_message().to_dict()
        for block in message["content"]:
            block.pop("parsed_output", None)
        return message

    def on_error(self, error):
        if 400 <= getattr(error, "status_code", 0) < 500 and error.status_code != 429:
            raise error
        if hasattr(error, "response"):
            self.sleep(float(error.response.headers.get("retry-after", 0)))

    def history(self):
        return self.messages

    def is_usable(self, response):
        return response.get("stop_reason") in ("end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction")

    def note_container(self, response):
        self.container = (response.get("container") or {}).get("id", self.container)

    def keep(self, response):
        if response["content"]:
            self.messages.append({"role": "assistant", "content": self.echo(response["content"])})

    def echo(self, content):
        return content

    def is_final(self, response):
        return response["stop_reason"] in ("end_turn", "stop_sequence")

    def answer(self, content):
        return "".join(block["text"] for block in of_type(content, "text"))

    def calls(self, response):
        return of_type(response["content"], "tool_use")

    def results(self, calls):
        return [self.result(call) for call in calls]

    def result(self, call):
        result = {"type": "tool_result", "tool_use_id": call["id"]}
        try:
            return result | {"content": HANDLERS[call["name"]](**call["input"])}
        except Exception as error:
            return result | {"content": repr(error), "is_error": True}

    def reply(self, results):
        self.messages.append({"role": "user", "content": results})


def bugs_in(table):
    """Gives a decorator that lists a loop with the rule that it breaks and the fewest responses that show it."""

    def bug(rule, responses):
        def register(loop):
            table[loop] = (rule, responses)
            return loop

        return register

    return bug


BUGS = {}
bug = bugs_in(BUGS)


@bug("pause-turn-abandoned", 2)
class ResumesOnlyBeforeItsFirstCall(Loop):
    has_called = False

    def is_final(self, response):
        self.has_called |= response["stop_reason"] == "tool_use"
        return super().is_final(response) or (response["stop_reason"] == "pause_turn" and self.has_called)


@bug("tool-result-missing", 1)
class StopsABatchAtItsFirstFailure(Loop):
    def results(self, calls):
        results = super().results(calls)
        return results[: next((index + 1 for index, each in enumerate(results) if "is_error" in each), None)]


@bug("thinking-dropped", 1)
class RebuildsAPartlyFailedBatch(Loop):
    def reply(self, results):
        if len({"is_error" in each for each in results}) == 2:
            self.messages[-1]["content"] = [b for b in self.messages[-1]["content"] if "thinking" not in b["type"]]
        super().reply(results)


@bug("container-missing", 2)
class ForgetsTheContainerOnARetry(Loop):
    def on_error(self, error):
        super().on_error(error)
        self.container = None


@bug("tool-result-orphan", 9)
class TrimsItsHistoryAnywhere(Loop):
    def history(self):
        return self.messages if len(self.messages) <= 17 else self.messages[:1] + self.messages[-15:]


@bug("tool-result-missing", 1)
class SkipsARepeatedCall(Loop):
    def calls(self, response):
        return list({(call["name"], repr(call["input"])): call for call in super().calls(response)}.values())


@bug("tool-result-orphan", 2)
class CachesWholeResults(Loop):
    def __init__(self, *arguments, **fields):
        super().__init__(*arguments, **fields)
        self.cache = {}

    def results(self, calls):
        keys = [(call["name"], repr(call["input"])) for call in calls]
        results = [self.cache.get(key) or self.result(call) for key, call in zip(keys, calls, strict=True)]
        self.cache |= {key: each for key, each in zip(keys, results, strict=True) if "is_error" not in each}
        return results


@bug("thinking-dropped", 1)
class FiltersOutRedactedThinking(Loop):
    def echo(self, content):
        return [block for block in content if block["type"] != "redacted_thinking"]


@bug("thinking-modified", 1)
class KeepsOneThinkingBlock(Loop):
    def echo(self, content):
        return [block for block in content if block not in of_type(content, "thinking")[1:]]


@bug("tool-results-split", 1)
class SendsResultsInBatchesOfFour(Loop):
    def reply(self, results):
        for start in range(0, len(results), 4):
            super().reply(results[start : start + 4])


@bug("ptc-only-tool-results", 4)
class RemindsTheModelEveryFourthRound(Loop):
    def reply(self, results):
        is_due = sum(message["role"] == "user" for message in self.messages) % 4 == 0
        is_mixed = of_type(self.messages[-1]["content"], "server_tool_use")
        super().reply(results + [{"type": "text", "text": "Be brief."}] * (is_due and not is_mixed))


@bug("server-tool-unresolved", 1)
class AddsAHintAfterAFailure(Loop):
    def reply(self, results):
        failed = any("is_error" in each for each in results)
        super().reply(results + [{"type": "text", "text": "Try another tool."}] * failed)


@bug("server-result-orphan", 2)
class ReplacesAPausedTurn(Loop):
    def keep(self, response):
        if response["stop_reason"] == "tool_use" and self.messages[-1]["role"] == "assistant":
            self.messages.pop()
        super().keep(response)


@bug("truncated-tool-use", 1)
class TrustsATruncatedBatch(Loop):
    def is_usable(self, response):
        return super().is_usable(response) or (
            response["stop_reason"] == "max_tokens" and len(self.calls(response)) > 1
        )


@bug("turns-unplayed", 1)
class LooksForCallsInTheFirstThreeBlocks(Loop):
    def is_final(self, response):
        is_hidden = response["stop_reason"] == "tool_use" and not of_type(response["content"][:3], "tool_use")
        return super().is_final(response) or is_hidden


@bug("loop-crashed", 1)
class CountsTheHitsOfAFailedSearch(Loop):
    def keep(self, response):
        self.sources = [
            page["url"] for b in of_type(response["content"], "web_search_tool_result") for page in b["content"]
        ]
        super().keep(response)


@bug("answer-missing", 1)
class ReturnsTheLastTextBlock(Loop):
    def answer(self, content):
        return super().answer(of_type(content, "text")[-1:])


@bug("text-empty", 1)
class StripsItsTexts(Loop):
    def echo(self, content):
        return [block | {"text": block["text"].strip()} if "text" in block else block for block in content]


@bug("tool-results-swapped", 1)
class PutsFailuresFirst(Loop):
    def results(self, calls):
        results = sorted(super().results(calls), key=lambda each: "is_error" not in each)
        return [each | {"tool_use_id": call["id"]} for call, each in zip(calls, results, strict=True)]


@bug("tool-result-duplicate", 3)
class ResendsResultsOnItsSecondRetry(Loop):
    failures = 0

    def ask(self):
        self.failures = 0
        return super().ask()

    def on_error(self, error):
        super().on_error(error)
        self.failures += 1
        if self.failures == 2 and len(self.messages) > 1 and self.messages[-1]["role"] == "user":
            self.messages.append(self.messages[-1])


if __name__ == "__main__":
    print(globals()[[*sys.argv, "Loop"][1]](anthropic.Anthropic()).run())
