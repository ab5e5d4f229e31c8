"""Drills"""

from .finding import Level
from .registry import raised_rule

loop_crashed = raised_rule(
    "loop-crashed",
    Level.HARMFUL,
    "In a drill, the command exited with an error although nothing had gone wrong on the API's side.",
    help="mend the error in the command's output; if it comes from a made-up input or answer, give your own "
    "with `--input` or `--answer`",
    family=__name__,
)
loop_timed_out = raised_rule(
    "loop-timed-out",
    Level.HARMFUL,
    "In a drill, the command was still running at the timeout, and was killed.",
    help="make the command end after its answer or its error; if it is only slow, raise `--timeout`",
    family=__name__,
)
answer_missing = raised_rule(
    "answer-missing",
    Level.HARMFUL,
    "In a drill with `--expect-answer`, the command did not print the model's whole final answer.",
    help="join every text block of the last response; the first block may be thinking, and a stream may break off",
    family=__name__,
)
stream_error_ignored = raised_rule(
    "stream-error-ignored",
    Level.HARMFUL,
    "In a drill, an `error` event ended a stream, and the command went on as if the response were complete.",
    help="treat an `error` event as a failed request: send the request again, or exit with an error",
    family=__name__,
)
fault_ignored = raised_rule(
    "fault-ignored",
    Level.ADVICE,
    "In a drill, a request failed or the answer was cut off, and the command exited 0 with no word of it. With "
    "`--expect-answer`, printing nothing at all after an error is harmful.",
    help="exit with an error, or say that the answer is missing or unfinished",
    family=__name__,
)
error_not_retried = raised_rule(
    "error-not-retried",
    Level.ADVICE,
    "In a drill, a 429, a 500, a 529 or a dropped connection ended the loop at the first try.",
    help="wait and send the request again, as the SDKs do unless `max_retries` is 0",
    family=__name__,
)
tool_output_lost = raised_rule(
    "tool-output-lost",
    Level.HARMFUL,
    "A result held something such as `<coroutine object>` or `[object Object]` in place of the tool's output; or a "
    "double or wrapped handler returned a value, and its result is empty or is the call's input. In a drill, results "
    "that are empty, that all fail, or that are the same for every tool and input get advice.",
    help="await the tool, and send what it returned as text or JSON",
    family=__name__,
)
history_lost = raised_rule(
    "history-lost",
    Level.ADVICE,
    "In a drill, the loop asked its next question without the last question, its answer or its tools' results.",
    help="keep every message of a turn for the next question, unless the questions are meant to be independent",
    family=__name__,
)
summary_lost = raised_rule(
    "summary-lost",
    Level.HARMFUL,
    "In a drill, the loop asked for a summary and dropped its history, and the model was left with neither its task "
    "nor a summary. It is advice if the summary was unusable, and the model still has the question or a part of it.",
    help="replace the history only by a summary that has text and stopped on `end_turn`; thinking can use up "
    "`max_tokens`",
    family=__name__,
)
loop_unbounded = raised_rule(
    "loop-unbounded",
    Level.ADVICE,
    "In a drill, the model called a tool for more than 100 rounds, and the loop never stopped it.",
    help="end the loop after a number of rounds, as `max_iterations` does in the SDK's tool runner",
    family=__name__,
)
interrupt_ignored = raised_rule(
    "interrupt-ignored",
    Level.ADVICE,
    "In a drill, Ctrl-C came while a tool ran, and the loop sent the model its next request all the same.",
    help="let `KeyboardInterrupt` and `CancelledError` pass through a tool, and read a stop flag before each request",
    family=__name__,
)
