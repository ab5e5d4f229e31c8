"""One self-contained HTML page for one or more runs."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..cassette.files import Recording, write_atomically
from ..cassette.model import RECORDED
from ..checking.files import CheckResult, judge_recording
from ..cost.prices import Prices
from ..cost.requests import Totals
from ..fake.core import Fake
from ..protocol.exchange import Exchange
from ..rules.finding import Finding, Level, masked, remarks_of
from ..rules.judge import TrafficMask
from ..secrets.scanner import Scanner
from ..settings import Settings
from ..words import counted
from .changes import pieces_of, sightings
from .coverage import Coverage
from .formats import outcome_of
from .page_blocks import Redactor
from .page_timeline import Timeline
from .page_tokens import charts, dollars, tokens_by_request
from .text import Outcome, place_of

_NO_PRICES: Prices = {}
# A failing finding that fails nothing, because a baseline lists it or a test expects it.
_KNOWN, _EXPECTED = "known", "expected"


@dataclass(frozen=True)
class Section:
    """One run, test, scenario or file."""

    title: str
    outcome: Outcome
    exchanges: Sequence[Exchange] = ()
    findings: Sequence[Finding] = ()
    # Where the responses come from, such as "scripted cassette".
    origin: str = ""
    # Whether the usage in the answers is the API's own count of these requests.
    measured: bool = False
    expected_rules: Sequence[str] = ()
    # What to say of a fault, by the number of the request that met it.
    faults: Mapping[int, str] = field(default_factory=dict)
    # It knows the secrets that the exchanges do not give away, such as the key in a header.
    scanner: Scanner = field(default_factory=Scanner)

    @classmethod
    def of_run(cls, title: str, fake: Fake, outcome: Outcome) -> Section:
        origin, exchanges = "recorded in this run", list(fake.exchanges)
        if (cassette := fake.responder.cassette) is not None:
            is_mixed = cassette.origin == RECORDED and any(turn.scripted for turn in cassette.turns)
            origin = "partly scripted cassette" if is_mixed else f"{cassette.origin} cassette"
        faults = {
            exchange.number: "injected fault" if answer.fault else "injected delay"
            for exchange in exchanges
            if (answer := exchange.answer) and (answer.fault or answer.delay)
        }
        findings, expected, scanner = fake.verdict.findings, fake.judge.rulebook.expected, fake.judge.scanner
        return cls(title, outcome, exchanges, findings, origin, cassette is None, expected, faults, scanner)

    @classmethod
    def of_recording(cls, title: str, recording: Recording, checked: CheckResult, settings: Settings) -> Section:
        """The outcome and the findings are those of `check`. Only the conversations are filled in for showing."""
        judge, outcome = judge_recording(recording, title, settings), outcome_of(checked)._replace(facts="")
        section = cls(title, outcome, judge.transcript.exchanges, checked.findings, scanner=judge.scanner)
        if (cassette := recording.cassette) is None:
            origin = "another tool's recording" if recording.records else recording.kind.removeprefix("a ")
            return replace(section, origin=origin, measured=True)
        faults = {
            turn.number: "on replay, first: " + ", ".join(fault.type for fault in turn.faults)
            for turn in cassette.turns
            if turn.faults
        }
        origin, measured = f"{cassette.origin} cassette", cassette.origin == RECORDED
        outcome = outcome._replace(reason=cassette.description)
        return replace(section, outcome=outcome, origin=origin, measured=measured, faults=faults)

    def level_of(self, finding: Finding) -> str:
        if finding.rule in self.expected_rules or (finding.failing and not self.outcome.status):
            return _KNOWN if self.outcome.word == _KNOWN else _EXPECTED
        return finding.level.value


class FindingLink(NamedTuple):
    rule: str
    # A level, "known" or "expected".
    level: str
    message: str
    place: str
    anchor: str
    remarks: Sequence[str]
    help: str


class Fragment(NamedTuple):
    """A rendered section. It is plain data, so that it can travel from an xdist worker."""

    anchor: str
    title: str
    outcome: Outcome
    origin: str
    totals: Totals
    findings: list[FindingLink]
    html: str

    def as_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> Fragment:
        plain = cls(*json.loads(text))
        links = [FindingLink(*link) for link in plain.findings]
        return plain._replace(outcome=Outcome(*plain.outcome), totals=Totals(*plain.totals), findings=links)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(counted=counted, dollars=dollars, thousands="{:,}".format, percent="{:.5g}%".format)
    environment.filters.update(pieces=pieces_of)
    return environment


def _redacted(outcome: Outcome, redactor: Redactor) -> Outcome:
    facts, reason, reach = map(redactor.text, (outcome.facts, outcome.reason, outcome.reach))
    return outcome._replace(facts=facts, reason=reason, reach=reach)


def render_section(section: Section, anchor: str, prices: Prices, scrub: Sequence[str]) -> Fragment:
    """`anchor` starts every id in the section, and so has to be unique on the page."""
    scanner = section.scanner.with_patterns(scrub)
    TrafficMask(scanner, section.exchanges).catch_up()
    redactor = Redactor(scanner)
    findings = [masked(finding, redactor.text) for finding in section.findings]
    links = [
        FindingLink(
            finding.rule,
            section.level_of(finding),
            # A change is listed in the terminal's words for it, which tell one change from another.
            next((change.row for change in sightings([finding], in_full=False)), finding.message),
            redactor.label(place_of(replace(finding, file=None, line=None))),
            f"{anchor}-f{position}",
            list(remarks_of(finding)),
            redactor.text(finding.help),
        )
        for position, finding in enumerate(findings)
    ]
    tokens = tokens_by_request(section.exchanges, prices, measured=section.measured)
    numbers = [exchange.number for exchange in section.exchanges]
    totals = Totals.sum(tokens.values())._replace(requests=len(numbers))
    timeline = Timeline(section.exchanges, findings, section.faults, anchor, redactor)
    html = (
        _templates()
        .get_template("section.html")
        .render(
            anchor=anchor,
            timeline=timeline,
            is_explained=bool(section.outcome.reason),
            links=links,
            tokens=tokens,
            totals=totals,
            charts=charts(numbers, tokens) if tokens and len(numbers) > 1 else None,
            troubled={e.number for e in section.exchanges if e.answer is not None and e.answer.status != 200}
            | {finding.request for finding in findings if finding.failing},
        )
    )
    outcome = _redacted(section.outcome, redactor)
    return Fragment(anchor, redactor.text(section.title), outcome, section.origin, totals, links, html)


_Places = list[tuple[Fragment, FindingLink]]


def _by_rule_and_cause(fragments: Iterable[Fragment]) -> list[list[_Places]]:
    """The findings of each rule, the gravest rule first. Those that say the same are one cause."""
    rules: dict[tuple[int, str], dict[tuple[str, ...], _Places]] = defaultdict(lambda: defaultdict(list))
    for fragment in fragments:
        for link in fragment.findings:
            causes = rules[[*Level, _KNOWN, _EXPECTED].index(link.level), link.rule]
            causes[(link.message, link.help, *link.remarks)].append((fragment, link))
    return [list(rules[key].values()) for key in sorted(rules, key=lambda key: key[0])]


def write_fragments(
    file: Path,
    title: str,
    outcome: Outcome,
    fragments: Sequence[Fragment],
    scrub: Sequence[str],
    coverage: Coverage | None = None,
) -> None:
    redactor = Redactor(Scanner(scrub))
    style, script = (
        (files(__package__) / "templates" / name).read_text(encoding="utf-8") for name in ("page.css", "page.js")
    )
    style_hash, script_hash = (b64encode(sha256(text.encode()).digest()).decode() for text in (style, script))
    page = _templates().get_template("page.html")
    write_atomically(
        file,
        page.render(
            title=redactor.text(title),
            outcome=_redacted(outcome, redactor),
            coverage=coverage,
            fragments=fragments,
            totals=Totals.sum(fragment.totals for fragment in fragments),
            rules=_by_rule_and_cause(fragments),
            style=style,
            script=script,
            style_hash=style_hash,
            script_hash=script_hash,
        ),
    )


def write_report(
    file: Path,
    title: str,
    outcome: Outcome,
    sections: Sequence[Section],
    *,
    prices: Prices = _NO_PRICES,
    scrub: Sequence[str] = (),
) -> None:
    """`scrub` has the patterns to mask, beside the known shapes of secrets."""
    fragments = [render_section(section, f"s{n}", prices, scrub) for n, section in enumerate(sections, 1)]
    write_fragments(file, title, outcome, fragments, scrub)
