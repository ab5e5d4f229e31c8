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
