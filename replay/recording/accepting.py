"""Writes today's requests into a cassette, whose replies stay.

A run is first boiled down to a proposal, which is plain data: under xdist it has to reach another process, and all the
tests of a shared cassette have to agree before anything is written.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from ..cassette.files import bundled_cassettes, read_recording
from ..cassette.model import RECORDED, Cassette, Turn
from ..cassette.scrubbing import Scrubber
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..protocol.differ import affects_reply
from ..protocol.traffic import Interaction
from ..protocol.values import Json, as_dict, as_list, compact, without_nulls
from ..responders.cassette import CassetteResponder
from ..rules.replaying import request_drift
from ..words import counted
from .attempt import Settlement
from .revision import Revision, copied
from .saving import write_revision


def _whole_requests(cassette: Cassette) -> dict[Turn | None, Json]:
    """The turns' requests with their histories, and with nothing in place of what a script leaves open."""
    bodies = (as_dict(item.body if isinstance(item, Interaction) else None) for item in cassette.traffic())
    return {
        turn: (turn.fields or {}) | without_nulls({"messages": body.get("messages")})
        for turn, body in zip(cassette.turns, bodies, strict=True)
    }


def _turn_keys(cassette: Cassette) -> dict[Turn | None, str]:
    """A name for each turn that also holds where a test plays only a part of the file, as beside vcrpy."""
    keys, seen = {}, Counter[str]()
    for turn, request in _whole_requests(cassette).items():
        reply = turn and not turn.scripted and turn.answer and turn.answer.body
        seen[digest := sha256(compact([request, reply]).encode()).hexdigest()] += 1
        keys[turn] = f"{digest}-{seen[digest]}"
    return keys


def _scrubbed_edits(number: int, old: Json, new: Json, scrubber: Scrubber) -> Json:
    """The top-level values that differ, with `None` for one that has gone. What the file has is left alone."""
    fields = {key: new.get(key) for key in new | old if key != "messages" and new.get(key) != old.get(key)}
    messages, known = as_list(new.get("messages")), as_list(old.get("messages"))
    fresh = [message for message in messages if message not in known]
    [clean] = scrubber.scrub([Turn(fields=fields, messages=fresh, number=number)])
    cleaned = iter(clean.messages or ())
    messages = [message if message in known else next(cleaned) for message in messages]
    return (clean.fields or {}) | ({} if messages == known else {"messages": messages})


def proposal_of(fake: Fake) -> Json | None:
    """What a run that passed would change in each turn that it played. `None` if its drift is no news."""
    responder, rulebook, accept = fake.responder, fake.judge.rulebook, fake.settings.accept
    if not isinstance(responder, CassetteResponder):
        return None
    if rulebook.level_of(request_drift) is None or request_drift.name in rulebook.expected:
        return None
    drift, recorded = responder.drift, _whole_requests(responder.cassette)
    # A request's metadata and the like often change at every run, and are no drift unless they are named.
    takes_any = drift.match == "exact" or "all" not in accept
    scrubber = Scrubber(fake.settings.scrub)
    scrubber.scanner.learn(fake.judge.credentials)
    keys, edits = _turn_keys(responder.cassette), []
    for exchange, turn in responder.served.items():
        changes = [c for c in drift.changes(exchange) if drift.is_accepted(c.path) and (takes_any or affects_reply(c))]
        if changes and turn in recorded:
            # What marks a value as a secret may stand in a part that has not changed.
            scrubber.learn_from(Turn(fields=exchange.params.data, messages=exchange.prefix.messages()))
            new = drift.accepted(changes, recorded[turn], exchange)
            edits.append([keys[turn], _scrubbed_edits(turn.number, recorded[turn], new, scrubber)])
        elif turn in recorded:
            edits.append([keys[turn], {}])
    return {"edits": edits, "removed": scrubber.removed()}


def _agreed(cassette: Cassette, proposals: Sequence[Json]) -> tuple[dict[int, Json], dict[str, int]]:
    """The edits on which all who played a turn agree, and for each disputed key the first turn that it is in."""
    wanted: dict[int, list[Json]] = defaultdict(list)
    numbers = {key: turn.number for turn, key in _turn_keys(cassette).items() if turn}
    for name, edits in (edit for proposal in proposals for edit in proposal["edits"] if edit[0] in numbers):
        wanted[numbers[name]].append(edits)
    disputed: dict[str, int] = {}
    for number, (first, *others) in sorted(wanted.items()):
        for key in (key for other in others for key in first | other if first.get(key, ()) != other.get(key, ())):
            disputed.setdefault(key, number)
    return {n: {k: v for k, v in each[0].items() if k not in disputed} for n, each in wanted.items()}, disputed


def _set_messages(turn: Turn, messages: list[Json], history: list[Json]) -> None:
    """Stores `messages` as what follows the `history` that the turn continues."""
    pairs = enumerate(zip(history, messages, strict=False))
    shared = next((index for index, (old, new) in pairs if old != new), min(len(history), len(messages)))
    turn.keep, turn.messages = None if shared == len(history) else shared, messages[shared:]


def _keep_implied(turn: Turn, parent: Turn) -> None:
    """Keeps a scripted turn's request unwritten, for as long as its parent's `results` say all of it."""
    results = [{key: block[key] for key in block if key not in ("type", "tool_use_id")} for block in turn.sent_blocks]
    before = parent.results
    if parent.reply_messages() != turn.messages:
        parent.results = [each["content"] if each.keys() == {"content"} else each for each in results]
    fields = (parent.fields or {}) | ({"container": parent.container} if parent.container else {})
    turn.implied = turn.keep is None and turn.fields == fields and parent.reply_messages() == turn.messages
    parent.results = parent.results if turn.implied else before


def _with_edits(old: Cassette, edits: dict[int, Json]) -> Revision:
    """The cassette with the `edits` made. A turn that no test played inherits the changes of its parent."""
    cassette, before = copied(old, old.turns), _whole_requests(old)
    after: dict[Turn | None, Json] = {}
    for was, turn in zip(old.turns, cassette.turns, strict=True):
        if turn.fields is None:
            continue
        had, has = before.get(was.parent, {}), after.get(turn.parent, {})
        inherited = {key: has.get(key) for key in had | has if before[was].get(key) == had.get(key) != has.get(key)}
        changes = edits.get(turn.number, inherited)
        fields = (turn.fields | changes).items()
        turn.fields = {k: v for k, v in fields if k != "messages" and (v is not None or k not in changes)}
        history = [*has.get("messages", ()), turn.parent.echo] if turn.parent else []
        messages = history[: turn.keep] + (turn.messages or [])
        wanted = changes.get("messages", before[was].get("messages")) if turn.number in edits else None
        if wanted is not None and wanted != messages and "messages" in before[was]:
            _set_messages(turn, messages := wanted, history)
        after[turn] = turn.fields | ({"messages": messages} if "messages" in before[was] else {})
        if turn.implied and turn.parent:
            _keep_implied(turn, turn.parent)
        turn.is_stale |= old.origin == RECORDED and after[turn] != before[was]
    return Revision(cassette, {turn: turn.number for turn in cassette.turns})


def accept(file: Path, name: str, proposals: Sequence[Json]) -> Settlement:
    """Writes what the `proposals` agree on into `file`. The outcome has no lines if nothing was to be accepted."""
    if not any(edits for proposal in proposals for _, edits in proposal["edits"]):
        return Settlement(True, [])
    try:
        if file.resolve() in map(Path.resolve, bundled_cassettes().values()):
            raise FileError(file, "it is a bundled cassette; `convert` makes a copy of your own")
        old = read_recording(file)
        edits, disputed = _agreed(cassette := old.as_cassette(), proposals)
        if keys := ", ".join(dict.fromkeys(key for each in edits.values() for key in each)):
            write_revision(old, _with_edits(cassette, edits))
    except ReplayError as error:
        return Settlement(False, [f"{name} is unchanged: {getattr(error, 'problem', error)}"])
    problems = [
        f"`{key}` was not accepted: turn {number} is played with different values; give each its own cassette"
        for key, number in disputed.items()
    ]
    if not keys:
        return Settlement(not problems, [f"{name} is unchanged", *problems])
    removed = dict.fromkeys(line for proposal in proposals for line in proposal["removed"])
    turns = counted(sum(map(bool, edits.values())), "turn")
    return Settlement(not problems, [f"accepted {keys} in {name}: {turns}", *problems, *removed])
