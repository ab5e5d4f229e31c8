"""Cassettes, tests and files"""

from __future__ import annotations

from .finding import Level
from .registry import raised_rule


def accepting(paths: str) -> str:
    return f"accept the change, which needs no key: `pytest --messages-accept={paths}`, or `run --accept {paths}`"


no_matching_turn = raised_rule(
    "no-matching-turn",
    Level.REJECTED,
    "No turn of the cassette answers this request. The 400 comes from the fake, and says so.",
    help="add a reply to the script, or record the cassette again",
)
turns_unplayed = raised_rule(
    "turns-unplayed",
    Level.HARMFUL,
    "The run ended before the cassette did. It stays quiet after another failure, and after a fault to which "
    "giving up is a fair answer, or after the client hung up on a stream. A recorded conversation that the test never "
    'opened is only advice under `match = "loose"`, if another was played.',
    help="go on until `stop_reason` is neither `tool_use` nor `pause_turn`; if the loop is right, shorten the "
    "cassette, or `expect` this rule",
)
request_drift = raised_rule(
    "request-drift",
    Level.ADVICE,
    "The prompt, system, tools, model or a tool's output differs from the cassette, so the replayed answer may "
    'be stale. It is harmful when something was lost or changed in kind. With `match = "exact"` it is always '
    'harmful, and with `match = "loose"` never.',
    help=f"{accepting('PATH')}; or list the path under `ignore-drift`",
)
request_cap = raised_rule(
    "request-cap",
    Level.REJECTED,
    "The client went past the cap on requests, which by default is 100 more than the cassette has turns. "
    "Each further question that gets an answer has 100 of its own, up to 10,000 in all.",
    help="give the loop a limit on its rounds; if it really needs more, raise `max-requests`",
    once=True,
)
ptc_script_failed = raised_rule(
    "ptc-script-failed",
    Level.HARMFUL,
    "A script that really ran raised an exception, or was stopped: it reached outside the sandbox, used too much "
    "memory, or never ended. A test's own `run_code` that raises before any tool has answered is only advice.",
    help="give the script the results, tools and container that it was written for, or record the cassette again",
)
ptc_script_not_run = raised_rule(
    "ptc-script-not-run",
    Level.ADVICE,
    "The sandbox could not run a script of the cassette, which needs a file, the network, a server tool or a part of "
    "Python that the sandbox lacks. The cassette's own calls and output were served, if it has any.",
    help="to run this script against today's tools, pass it to `api.run_code`, which has all of Python",
)
request_escaped = raised_rule(
    "request-escaped",
    Level.HARMFUL,
    "A request for Claude was on its way to the network, and no fake, mock or recorder took it. The guard is on in a "
    "run that has a test which uses the fake, or when `offline` is true. The request is refused with a 400 at any "
    "level of this rule.",
    help="give the test `messages_api` or a cassette; mark it `messages_live` if it is meant to reach the API",
)
budget_exceeded = raised_rule(
    "budget-exceeded",
    Level.HARMFUL,
    "The run used more requests, input tokens or dollars than its budget, or read too little from the cache. "
    "Tokens and dollars are estimates for the requests sent today.",
    help="run `messages-replay cost` to see what grew, or raise the budget",
)
tool_error_unreported = raised_rule(
    "tool-error-unreported",
    Level.HARMFUL,
    "A tool double raised, and the model was not told: its result lacks `is_error: true` or a useful message, "
    "or the results of the other calls were lost with it.",
    help="catch the exception for each call, and send its text as that call's result with `is_error: true`",
)
tool_results_swapped = raised_rule(
    "tool-results-swapped",
    Level.HARMFUL,
    "A call's result is the output of another call, by what the doubles or wrapped handlers returned, or by the "
    "cassette. A loop may wrap, serialise, shorten or summarise a result, or decline a call.",
    help="keep each call's id with its result; concurrent calls do not end in the order in which they began",
)
tools_not_concurrent = raised_rule(
    "tools-not-concurrent",
    Level.HARMFUL,
    "A test expects the calls of one response to run concurrently, and they never met inside their handlers.",
    help="run independent calls in threads, or with `asyncio.gather`",
)
tools_not_in_sequence = raised_rule(
    "tools-not-in-sequence",
    Level.HARMFUL,
    "A test expects the calls of one response to run in order, and one started before the one before it had ended.",
    help="run these tools one by one, in the order of the response",
)
expected_finding_missing = raised_rule(
    "expected-finding-missing",
    Level.HARMFUL,
    "A test expects a finding, and the rule did not trip.",
    help="if the loop was mended, stop expecting the finding",
)
cassette_inconsistent = raised_rule(
    "cassette-inconsistent",
    Level.HARMFUL,
    "A cassette holds a response that the API could not have sent: an id comes twice, the stop reason does not "
    "fit the content, a script calls tools with no container, or a scripted input breaks its tool's schema.",
    help="mend the response; to send bad input on purpose, use the `invalid_input` fault",
)
cassette_unused = raised_rule(
    "cassette-unused",
    Level.ADVICE,
    "No collected test uses a cassette. At a level that fails, the pytest run exits with 1. Nothing is deleted.",
    help="delete the file; if its test was renamed, rename the file too",
)
replies_stale = raised_rule(
    "replies-stale",
    Level.ADVICE,
    "A change to a recording's requests was accepted, so its replies were recorded for an earlier request. "
    "Only `check` reports this.",
    help="record it again with `pytest --messages-record=drifted`, or with `messages-replay record`",
)
secret_in_recording = raised_rule(
    "secret-in-recording",
    Level.HARMFUL,
    "A recording holds a key, a token or a cookie. The finding says where, and never shows it.",
    help="revoke the secret, then remove it from the file and from its history",
)
