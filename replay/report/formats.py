"""The result of a check as text, JSON, GitHub annotations or JUnit XML."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from ..checking.files import CheckResult
from ..rules.finding import Finding, Level
from ..words import counted, printable, printable_json
from .text import Outcome, by_rule, describe, describe_all, place_of


def _by_file(findings: Iterable[Finding]) -> dict[str | None, list[Finding]]:
    files: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        files[finding.file].append(finding)
    return files


def summary(result: CheckResult) -> str:
    levels = Counter(finding.level for finding in result.findings)
    found = [f"{levels[level]:,} {level}" for level in Level if levels[level]] or ["no findings"]
    found += [f"{result.known:,} in the baseline"] if result.known else []
    found += [f"{counted(len(result.errors), 'file')} unreadable"] if result.errors else []
    found += [f"{counted(result.errors_only, 'file')} in which every answer is an error"] if result.errors_only else []
    skipped = [counted(result.skipped_files, "unrelated file")] if result.skipped_files else []
    skipped += [counted(result.skipped_requests, "request") + " to other APIs"] if result.skipped_requests else []
    line = f"checked {counted(result.requests, 'request')} in {counted(len(result.files), 'file')}: {', '.join(found)}"
    return f"{line}; skipped {' and '.join(skipped)}" if skipped else line


def outcome_of(result: CheckResult) -> Outcome:
    if result.errors:
        return Outcome("error", 2, summary(result))
    if result.failures:
        return Outcome("failing findings", 1, summary(result))
    # A test of a 401 is fair, so it fails nothing. But no rule had a reply to judge, so it is not clean either.
    return Outcome("only errors" if 0 < result.errors_only == len(result.files) else "clean", 0, summary(result))


def as_text(result: CheckResult, *, all_advice: bool = False) -> str:
    shown = result.findings if all_advice or len(result.files) == 1 else result.failures
    sections = [describe_all(findings) for findings in _by_file(shown).values()]
    if shown is not result.findings and (advice := by_rule(f for f in result.findings if not f.failing)):
        lines = [
            f"advice[{g[0].rule}]: {counted(len(g), 'place')}, first at {printable(place_of(g[0]))}" for g in advice
        ]
        sections.append("\n".join([*lines, "(`--advice` shows each of these)"]))
    return "\n\n".join([*sections, summary(result)])


def as_json(result: CheckResult) -> str:
    return printable_json(
        {
            "checked": {"files": len(result.files), "requests": result.requests},
            "skipped": {"files": result.skipped_files, "requests": result.skipped_requests},
            "findings": [finding.as_json() for finding in result.findings],
            "errors": [{"file": error.file, "line": error.line, "message": error.problem} for error in result.errors],
        }
    )


def _annotation(kind: str, file: str, line: int | None, title: str, lines: list[str]) -> str:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25")

    def value(text: str) -> str:
        return escaped(text).replace(":", "%3A").replace(",", "%2C")

    return f"::{kind} file={value(file)},line={line or 1},title={value(title)}::{'%0A'.join(map(escaped, lines))}"


def as_github(result: CheckResult) -> str:
    lines = [_annotation("error", e.file, e.line, "unreadable", [e.problem]) for e in result.errors]
    for f in result.findings:
        text = [f.message, place_of(f), *f.notes, f"help: {f.help}"]
        lines.append(
            _annotation("error" if f.failing else "notice", f.file or "", f.line, f"{f.level}[{f.rule}]", text)
        )
    return "\n".join([*lines, summary(result)])


def as_junit(result: CheckResult) -> str:
    """One test case for each file."""
    from xml.etree import ElementTree

    def text(value: str) -> str:
        return value.replace("\ufffe", "").replace("\uffff", "")

    findings = _by_file(result.findings)
    files = list(dict.fromkeys([*result.files, *filter(None, findings)]))
    counts = {
        "tests": len(files) + len(result.errors),
        "failures": len(_by_file(result.failures)),
        "errors": len(result.errors),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(n) for key, n in counts.items()}, name="messages-replay"
    )

    def case(file: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname="messages-replay", name=text(printable(file)))

    for file in files:
        element = case(file)
        if failures := [finding for finding in findings[file] if finding.failing]:
            rules = ", ".join(dict.fromkeys(finding.rule for finding in failures))
            ElementTree.SubElement(element, "failure", message=rules).text = text(describe_all(failures))
        if advice := [describe(finding) for finding in findings[file] if not finding.failing]:
            ElementTree.SubElement(element, "system-out").text = text("\n".join(advice))
    for error in result.errors:
        ElementTree.SubElement(case(error.file), "error", message=text(printable(str(error))))
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return xml.decode()


FORMATS: dict[str, Callable[[CheckResult], str]] = {
    "text": as_text,
    "json": as_json,
    "github": as_github,
    "junit": as_junit,
}
