"""A shrunk failure as a scripted cassette, which goes on to the answer so that a mended loop can pass it."""

from __future__ import annotations

import re
from pathlib import Path

from ..cassette.files import write_atomically
from ..cassette.format import cassette_text
from ..cassette.model import Cassette, Fault, Turn
from ..cassette.scripted import scripted_id
from ..cassette.scrubbing import scrubbed
from ..errors import FileError
from ..protocol.traffic import Answer
from ..rules.drilling import answer_missing, stream_error_ignored
from ..rules.replaying import tool_results_swapped
from .causes import Cause
from .composing import ANSWER, SPLIT_FAULT, Reply
from .responder import Drill
from .steps import PLAIN_ANSWER

_SIGNATURE = "Found by `drill --explore`"


def _replies(drill: Drill) -> list[tuple[bool, Reply]]:
    """The drill's replies, each after whether it went to the loop's own request and not to a side request."""
    own = set(drill.conversation)
    return [(exchange in own, reply) for exchange, reply in drill.replies.items()]


def _is_answer(reply: Reply) -> bool:
    return reply.step.is_answer and not reply.step.is_empty_answer


def _to_the_end(drill: Drill, look: Drill) -> list[tuple[bool, Reply]]:
    """The drill's replies, and then those of the first look that the failure kept the loop from asking for."""
    replies = _replies(drill)
    # An empty answer leads a program with more questions on to the next of them.
    is_chat = len(look.conversation) > 1
    answers = sum(own and (reply.step.is_answer if is_chat else _is_answer(reply)) for own, reply in replies)
    asked = {True: answers, False: sum(not own for own, _ in replies)}
    for own, reply in _replies(look):
        asked[own] -= 1
        replies += [(own, reply)] if asked[own] < 0 else []
    last = next((reply for own, reply in reversed(replies) if own), None)
    plain = Reply(PLAIN_ANSWER, {"content": [drill.allowed.answer or ANSWER]})
    return replies if last and _is_answer(last) else [*replies, (True, plain)]


def cassette_for(cause: Cause, look: Drill) -> Cassette:
    rule = cause.symptom.rule
    name = f"{rule}-{re.sub('[^a-z0-9]', '', scripted_id('', cause.name, 20).lower())[:6]}"
    cassette = Cassette(name, description=" ".join([f"{_SIGNATURE}: `{rule}`.", *cause.story]))
    if rule in (stream_error_ignored.name, tool_results_swapped.name):
        cassette.drill = {"rule": rule}
    elif rule == answer_missing.name and (last := cause.run.drill.last_reply):
        cassette.drill = {"rule": rule, "answer": last.answer}
    parent: Turn | None = None
    faults: list[Fault] = []
    for own, (step, response, _) in _to_the_end(cause.run.drill, look):
        if isinstance(response, Fault):
            faults.append(response)
        elif not own:
            cassette.add(Turn(Answer(response)))
        elif step.is_empty_answer:
            # As after any fault, a loop may then stop or ask again.
            faults.append(Fault("response", response=response))
        else:
            turn = Turn(Answer(response), parent, faults=faults + [SPLIT_FAULT] * step.split)
            parent, faults = cassette.add(turn), []
    return cassette


def save(causes: list[Cause], look: Drill, folder: Path) -> None:
    """Writes a cassette for each cause, and notes its file in the cause."""
    for cause in causes:
        judge = cause.run.drill.judge
        cassette = scrubbed(cassette_for(cause, look), judge.rulebook.settings.scrub, judge.credentials)
        file = folder / f"{cassette.name}.yaml"
        if file.is_file() and _SIGNATURE.encode() not in file.read_bytes():
            raise FileError(file, "it was not written by `drill --explore`, and so is not replaced")
        write_atomically(file, cassette_text(cassette))
        cause.saved = file
