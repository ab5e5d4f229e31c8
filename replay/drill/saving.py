"""A shrunk failure as a scripted cassette that a mended loop passes, and the verdict on its replay."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from ..cassette.faults import split_stream
from ..cassette.files import write_atomically
from ..cassette.format import cassette_text
from ..cassette.model import Cassette, Fault, Turn
from ..cassette.scripted import scripted_id
from ..cassette.scrubbing import scrubbed
from ..errors import FileError
from ..fake.core import Fake
from ..protocol.blocks import text_of
from ..protocol.traffic import Answer
from ..rules.replaying import (
    answer_missing,
    fault_ignored,
    stream_error_ignored,
    summary_lost,
    tool_output_lost,
    tool_results_swapped,
)
from .causes import RootCause
from .composing import ANSWER, SUMMARY, Reply
from .conduct import lost_content
from .ending import Ending, is_shown, wrong_output
from .responder import Drill
from .steps import PLAIN_ANSWER

# Only a drill raises these rules, so a cassette that was saved for one has to name it.
_OWN_RULES = (answer_missing, fault_ignored, stream_error_ignored, summary_lost, tool_output_lost, tool_results_swapped)
_SIGNATURE = "Found by `drill --explore`"


class _Played(NamedTuple):
    reply: Reply
    # It went to the loop's own request, and not to a side request.
    is_own: bool
    # Its request sent no earlier response back.
    opens: bool = False


def _replies(drill: Drill) -> list[_Played]:
    own = set(drill.conversation)
    played: list[_Played] = []
    # Only a summary lets the loop open a new conversation. After one that failed, a mended loop may keep its old one.
    is_summarised = False
    for exchange, reply in drill.replies.items():
        played.append(
            _Played(reply, exchange in own, exchange.echoed is None and (is_summarised or exchange not in own))
        )
        is_summarised = exchange in drill.summaries and _is_answer(reply)
    return played


def _is_answer(reply: Reply) -> bool:
    return reply.step.is_answer and not reply.step.is_empty_answer


def _to_the_end(drill: Drill, look: Drill) -> list[_Played]:
    """The drill's replies, and then those of the first look that the failure kept the loop from asking for."""
    played = _replies(drill)
    # An empty answer leads a program with more questions on to the next of them.
    is_chat = len(look.conversation) > 1
    own = [each.reply for each in played if each.is_own]
    answers = sum(reply.step.is_answer if is_chat else _is_answer(reply) for reply in own)
    asked = {True: answers, False: len(played) - len(own)}
    for each in _replies(look):
        asked[each.is_own] -= 1
        played += [each] if asked[each.is_own] < 0 else []
    last = next((each.reply for each in reversed(played) if each.is_own), None)
    plain = Reply(PLAIN_ANSWER, {"content": [drill.allowed.answer or ANSWER]})
    return played if last and _is_answer(last) else [*played, _Played(plain, is_own=True)]


def cassette_for(cause: RootCause, look: Drill) -> Cassette:
    rule, drill = cause.symptom.rule, cause.run.drill
    name = f"{rule}-{re.sub('[^a-z0-9]', '', scripted_id('', cause.name, 20).lower())[:6]}"
    cassette = Cassette(name, description=" ".join([f"{_SIGNATURE}: `{rule}`.", *cause.story]))
    if any(rule == each.name for each in _OWN_RULES):
        cassette.drill = {"rule": rule}
    if rule == answer_missing.name and drill.last_reply:
        cassette.drill["answer"] = drill.last_reply.answer
    parent: Turn | None = None
    faults: list[Fault] = []
    # A side request that met a fault, and has not had its answer yet.
    struck: Turn | None = None
    is_waiting = False
    for (step, response, _), is_own, opens in _to_the_end(drill, look):
        # As after any fault, a loop may stop or ask again after an empty answer.
        played = (
            Fault("response", response=response) if isinstance(response, dict) and step.is_empty_answer else response
        )
        if is_own and isinstance(played, Fault):
            faults.append(played)
        elif is_own and struck and (struck.parent or is_waiting):
            # In the middle of a turn, a script gives the reply that was due to whichever request follows the fault.
            struck.answer, parent, struck = Answer(played), struck, None
        elif is_own:
            turn = Turn(Answer(played), None if opens else parent, faults=faults + [split_stream()] * step.split)
            parent, faults, struck = cassette.add(turn), [], None
        else:
            plain = Answer({"content": [drill.allowed.answer or SUMMARY]})
            turn = struck or cassette.add(Turn(plain, None if opens else parent))
            if isinstance(played, Fault):
                turn.faults, struck = [*turn.faults, played], turn
            else:
                turn.answer, struck = Answer(played), None
        is_waiting = step.waits if is_own else is_waiting
    return cassette


def save(causes: list[RootCause], look: Drill, folder: Path, *, force: bool = False) -> None:
    """Writes a cassette for each cause, and notes its file in the cause. No cassette can press Ctrl-C."""
    for cause in (each for each in causes if each.run.drill.interrupted_after is None):
        judge = cause.run.drill.judge
        cassette = scrubbed(cassette_for(cause, look), judge.rulebook.settings.scrub, judge.credentials)
        file = folder / f"{cassette.name}.yaml"
        if not force and file.is_file() and _SIGNATURE.encode() not in file.read_bytes():
            raise FileError(file, "it was not written by `drill --explore`, and so is not replaced")
        write_atomically(file, cassette_text(cassette))
        cause.saved = file


def judge_replay(fake: Fake, ending: Ending, help: str | None = None) -> None:
    """Reports the rule for which the fake's cassette was saved, if its replay broke it. `help` is for a lost answer."""
    saved, exchanges = fake.responder.cassette.drill if fake.responder.cassette else {}, fake.exchanges
    for rule, violation, exchange in lost_content(exchanges):
        if rule.name == saved["rule"]:
            fake.judge.report(rule, violation, exchange)
    if ending.status != 0 or fake.judge.failures:
        return
    answer = saved.get("answer", "")
    # A side request, as for a title, may come after the answer.
    finals = [
        each
        for each in exchanges
        if (each is exchanges[-1] if each.answer and each.answer.fault else is_shown(answer, text_of(each.content)))
    ]
    if finals and (wrong := wrong_output(finals[-1], answer, ending)) and wrong[0].name == saved["rule"]:
        rule, violation = wrong
        fake.judge.report(rule, violation._replace(help=help if rule is answer_missing else None))
