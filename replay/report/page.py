"""One self-contained HTML page for one or more runs."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..cassette.files import Recording, write_atomically
from ..cassette.model import RECORDED
from ..checking.files import judge_recording
from ..cost.prices import Prices
from ..fake.core import Fake
from ..protocol.exchange import Exchange
from ..rules.finding import Finding, Level, masked, remarks_of
from ..rules.masking import TrafficMask
from ..secrets.scanner import Scanner
from ..settings import Settings
from ..words import counted
from .changes import pieces_of
from .page_blocks import Redactor
from .page_timeline import Timeline
from .page_tokens import Totals, charts, dollars, tokens_by_request
from .text import place_of

_NO_PRICES: Prices = {}


@dataclass(frozen=True)
class Section:
    """One run, test, scenario or file."""

    title: str
    exchanges: list[Exchange]
    findings: list[Finding]
    # Such as "passed", "failed" or "skipped", and after a colon a few words more.
    outcome: str = ""
    # Why it ended so, where the findings do not say.
    detail: str = ""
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
    def of_run(cls, title: str, fake: Fake, outcome: str = "", detail: str = "") -> Section:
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
        return cls(title, exchanges, findings, outcome, detail, origin, fake.forwards, expected, faults, scanner)

    @classmethod
    def of_recording(cls, title: str, recording: Recording, settings: Settings) -> Section:
        judge = judge_recording(recording, title, settings)
        section = cls(title, judge.transcript.exchanges, judge.findings, scanner=judge.scanner)
        if (cassette := recording.cassette) is None:
            origin = "another tool's recording" if recording.records else recording.kind.removeprefix("a ")
            return replace(section, origin=origin, measured=True)
        faults = {
            turn.number: "on replay, first: " + ", ".join(fault.type for fault in turn.faults)
            for turn in cassette.turns
            if turn.faults
        }
        origin, measured = f"{cassette.origin} cassette", cassette.origin == RECORDED
        return replace(section, detail=cassette.description, origin=origin, measured=measured, faults=faults)


class FindingLink(NamedTuple):
    rule: str
    # A level, or "expected".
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
    outcome: str
    detail: str
    origin: str
    totals: Totals
    findings: list[FindingLink]
    html: str

    @property
    def failed(self) -> bool:
        outcome = self.outcome.lower()
        has_failures = any(link.level in (Level.REJECTED, Level.HARMFUL) for link in self.findings)
        return outcome.startswith(("fail", "error")) or (has_failures and outcome not in ("xfailed", "skipped"))

    def as_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> Fragment:
        plain = cls(*json.loads(text))
        return plain._replace(totals=Totals(*plain.totals), findings=[FindingLink(*link) for link in plain.findings])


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
    environment.filters.update(remarks=remarks_of, pieces=pieces_of)
    return environment


def render_section(section: Section, anchor: str, prices: Prices, scrub: Sequence[str]) -> Fragment:
    """`anchor` starts every id in the section, and so has to be unique on the page."""
    scanner = section.scanner.with_patterns(scrub)
    TrafficMask(scanner, section.exchanges).catch_up()
    redactor = Redactor(scanner)
    findings = [masked(finding, redactor.text) for finding in section.findings]
    links = [
        FindingLink(
            finding.rule,
            "expected" if finding.rule in section.expected_rules else finding.level.value,
            finding.message,
            redactor.label(place_of(replace(finding, file=None, line=None))),
            f"{anchor}-f{position}",
            list(remarks_of(finding)),
            redactor.text(finding.help),
        )
        for position, finding in enumerate(findings)
    ]
    tokens = tokens_by_request(section.exchanges, prices, measured=section.measured)
    numbers = [exchange.number for exchange in section.exchanges]
    totals = Totals.of(len(numbers), tokens.values())
    timeline = Timeline(section.exchanges, findings, section.faults, anchor, redactor)
    html = (
        _templates()
        .get_template("section.html")
        .render(
            anchor=anchor,
            timeline=timeline,
            links=links,
            tokens=tokens,
            totals=totals,
            charts=charts(numbers, tokens) if tokens and len(numbers) > 1 else None,
            troubled={e.number for e in section.exchanges if e.answer is not None and e.answer.status != 200}
            | {finding.request for finding in findings if finding.failing},
        )
    )
    title, outcome = redactor.text(section.title), redactor.label(section.outcome)
    detail = redactor.text(section.detail)
    return Fragment(anchor, title, outcome, detail, section.origin, totals, links, html)


def _by_rule(fragments: Sequence[Fragment]) -> list[list[tuple[Fragment, FindingLink]]]:
    """The gravest first."""
    groups: dict[tuple[int, str], list[tuple[Fragment, FindingLink]]] = defaultdict(list)
    for fragment in fragments:
        for link in fragment.findings:
            groups[[*Level, "expected"].index(link.level), link.rule].append((fragment, link))
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def write_fragments(file: Path, title: str, fragments: Sequence[Fragment]) -> None:
    style, script = (
        (files(__package__) / "templates" / name).read_text(encoding="utf-8") for name in ("page.css", "page.js")
    )
    style_hash, script_hash = (b64encode(sha256(text.encode()).digest()).decode() for text in (style, script))
    page = _templates().get_template("page.html")
    write_atomically(
        file,
        page.render(
            title=title,
            fragments=fragments,
            totals=Totals.sum(fragment.totals for fragment in fragments),
            groups=_by_rule(fragments),
            style=style,
            script=script,
            style_hash=style_hash,
            script_hash=script_hash,
        ),
    )


def write_report(
    file: Path, title: str, sections: Sequence[Section], *, prices: Prices = _NO_PRICES, scrub: Sequence[str] = ()
) -> None:
    """`scrub` has the patterns to mask, beside the known shapes of secrets."""
    fragments = [render_section(section, f"s{n}", prices, scrub) for n, section in enumerate(sections, 1)]
    write_fragments(file, Redactor(Scanner(scrub)).text(title), fragments)
