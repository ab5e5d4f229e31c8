"""A second set of loops with one bug each, most of a kind that was reported in a public agent or framework.

They were written after the generator, to see what it misses. As a program: `python reported_loops.py CLASS`.
"""

import json
import sys
from itertools import pairwise

import anthropic
from subtle_loops import GaveUp, Loop, bugs_in, of_type

BUGS = {}
bug = bugs_in(BUGS)
MARKER = {"cache_control": {"type": "ephemeral"}}


class Chat(Loop):
    """Correct: it asks two questions in one conversation."""

    def run(self):
        return f"{super().run()}\n{super().run('And the day after?')}"

    def keep(self, response):
        if not self.is_final(response) or of_type(response["content"], "text"):
            super().keep(response)


class Streaming(Loop):
    """Correct: it puts each response together from the bytes of the stream."""

    def send(self, request):
        self.begin()
        required = {"model": request["model"], "max_tokens": request["max_tokens"], "messages": [], "stream": True}
        with self.client.messages.with_streaming_response.create(**required, extra_body=request) as response:
            for line in response.read().decode().split("\n"):
                if line.startswith("data: "):
                    self.take(json.loads(line.removeprefix("data: ")))
        return self.message | {"content": self.blocks}

    def begin(self):
        self.message, self.blocks, self.pending = {}, [], ""

    def take(self, event):
        match event["type"]:
            case "message_start":
                self.message = event["message"]
                self.blocks += self.message["content"]
            case "message_delta":
                self.message |= event["delta"]
            case "content_block_start":
                self.blocks.append(event["content_block"])
                self.pending = ""
            case "content_block_delta":
                self.add(self.blocks[-1], event["delta"])
            case "content_block_stop" if "input" in self.blocks[-1]:
                self.blocks[-1]["input"] = self.input_of(self.blocks[-1])

    def add(self, block, delta):
        self.pending += delta.get("partial_json", "")
        for key in delta.keys() & {"text", "thinking", "signature", "content"}:
            block[key] = (block.get(key) or "") + delta[key]
        if "citation" in delta:
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]

    def input_of(self, block):
        try:
            return json.loads(self.pending)
        except ValueError:
            return block["input"]


class Trimming(Loop):
    """Correct: it drops its oldest rounds when the API finds the prompt too long."""

    def on_error(self, error):
        if "prompt is too long" not in str(error):
            return super().on_error(error)
        return self.trim()

    def trim(self):
        if len(self.messages) < 5 or "srvtoolu_" in str(self.messages):
            raise GaveUp("there is nothing that can go")
        self.messages = self.messages[:1] + self.messages[-2:]


@bug("cache-too-many-breakpoints", 5)
class NeverRemovesACacheMarker(Loop):
    def reply(self, results):
        super().reply([*results[:-1], results[-1] | MARKER])


@bug("cache-too-many-breakpoints", 1)
class MarksEveryResultOfTheLastRound(Loop):
    def history(self):
        *before, last = self.messages
        if last["role"] == "assistant" or isinstance(last["content"], str):
            return self.messages
        return [*before, last | {"content": [result | MARKER for result in last["content"]]}]


@bug("cache-on-ineligible-block", 1)
class MarksTheLastBlockOfItsLastAnswer(Chat):
    keep = Loop.keep

    def history(self):
        if len(self.messages) < 3 or not isinstance(self.messages[-1]["content"], str):
            return self.messages
        *before, answer, question = self.messages
        return [*before, answer | {"content": [*answer["content"][:-1], answer["content"][-1] | MARKER]}, question]


@bug("thinking-modified", 1)
class MovesThinkingToTheFront(Loop):
    def echo(self, content):
        return sorted(content, key=lambda block: "thinking" not in block["type"])


@bug("thinking-block-last", 1)
class KeepsAnAnswerOfThinkingAlone(Chat):
    keep = Loop.keep


@bug("loop-crashed", 1)
class ParsesAnEmptyInput(Streaming):
    def input_of(self, block):
        return super().input_of(block) if self.pending or block["input"] else json.loads(self.pending)


@bug("thinking-signature-invalid", 1)
class SignsOnlyItsFirstThinkingBlock(Streaming):
    def add(self, block, delta):
        super().add(of_type(self.blocks, "thinking")[0] if "signature" in delta else block, delta)


@bug("loop-crashed", 1)
class KnowsNoCitationDelta(Streaming):
    def add(self, block, delta):
        super().add(block, delta | ({"text": delta["text"]} if delta["type"] == "citations_delta" else {}))


@bug("thinking-modified", 2)
class KeepsThinkingFromABrokenStream(Streaming):
    def begin(self):
        broke = hasattr(self, "message") and not self.message.get("stop_reason")
        kept = of_type(self.blocks, "thinking") if broke else []
        super().begin()
        self.blocks += kept


@bug("tool-result-missing", 1)
class SkipsACallWithNoInput(Loop):
    def results(self, calls):
        return super().results([call for call in calls if call["input"] or call["name"] != "sites"] or calls)


@bug("tool-result-missing", 1)
class KeepsOneResultForEachTool(Loop):
    def results(self, calls):
        return list({call["name"]: self.result(call) for call in calls}.values())


@bug("tool-result-missing", 1)
class RunsAtMostEightCalls(Loop):
    def calls(self, response):
        return super().calls(response)[:8]


@bug("container-missing", 2)
class TakesTheContainerFromTheFirstResponse(Loop):
    def note_container(self, response):
        if len(self.messages) == 1:
            super().note_container(response)


@bug("tool-result-orphan", 2)
class HalvesItsHistoryWhenThePromptIsTooLong(Trimming):
    def trim(self):
        self.messages = self.messages[:1] + self.messages[1 + len(self.messages) // 2 :]


@bug("tool-result-orphan", 1)
class DropsMessagesWhenUsageIsHigh(Loop):
    def keep(self, response):
        super().keep(response)
        self.is_full = response["usage"]["input_tokens"] > 100_000

    def reply(self, results):
        super().reply(results)
        if self.is_full:
            self.messages = self.messages[:1] + self.messages[-1:]


@bug("prefill-unsupported", 1)
class ContinuesACutAnswerAsAPrefill(Loop):
    def is_usable(self, response):
        is_text = [block["type"] for block in response["content"]] == ["text"]
        return super().is_usable(response) or (response["stop_reason"] == "max_tokens" and is_text)


@bug("loop-crashed", 1)
class QuotesTheTextOfACutResponse(Loop):
    def is_usable(self, response):
        if response["stop_reason"] == "max_tokens" and not self.calls(response):
            self.half = of_type(response["content"], "text")[0]["text"]
        return super().is_usable(response)


@bug("server-result-orphan", 1)
class DropsServerCallsBesideItsOwn(Loop):
    def echo(self, content):
        finished = {block.get("tool_use_id") for block in content} if of_type(content, "tool_use") else ()
        return [block for block in content if block.get("id", "") not in finished]


@bug("tool-result-missing", 10)
class AsksForASummaryAtItsRoundLimit(Loop):
    def reply(self, results):
        is_over = sum(message["role"] == "assistant" for message in self.messages) >= 10
        super().reply([{"type": "text", "text": "Sum up what you have."}] if is_over else results)


@bug("tool-result-orphan", 4)
class KeepsNineMessagesBetweenQuestions(Chat):
    def history(self):
        if isinstance(self.messages[-1]["content"], str) and len(self.messages) > 9:
            self.messages = self.messages[-9:]
        return self.messages


@bug("turns-unplayed", 2)
class StopsAtTheSecondFailureInARow(Loop):
    failures = 0

    def is_final(self, response):
        return super().is_final(response) or (self.failures > 0 and len(self.calls(response)) > 1)

    def reply(self, results):
        self.failures = sum("is_error" in result for result in results)
        super().reply(results)


@bug("answer-missing", 2)
class AnswersWithItsFirstText(Loop):
    def answer(self, content):
        paused = [first["content"] for first, second in pairwise(self.messages) if first["role"] == second["role"]]
        has_thought = paused and of_type(content, "thinking")
        return super().answer(paused[0] if has_thought else content)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](anthropic.Anthropic()).run())
