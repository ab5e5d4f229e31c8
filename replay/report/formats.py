"""An audit as text, JSON, GitHub annotations or JUnit XML."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from ..rules.finding import Finding, Level
from .audit import Audit
from .text import by_rule, counted, describe, describe_all, place_of, printable


def _by_file(findings: Iterable[Finding]) -> dict[str | None, list[Finding]]:
    files: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        files[finding.file].append(finding)
    return files


def summary(audit: Audit) -> str:
    levels = Counter(finding.level for finding in audit.findings)
    found = [f"{levels[level]:,} {level}" for level in Level if levels[level]] or ["no findings"]
    found += [f"{audit.known:,} in the baseline"] if audit.known else []
    found += [f"{counted(len(audit.errors), 'file')} unreadable"] if audit.errors else []
    skipped = [counted(audit.skipped_files, "unrelated file")] if audit.skipped_files else []
    skipped += [counted(audit.skipped_requests, "request") + " to other APIs"] if audit.skipped_requests else []
    line = f"checked {counted(audit.requests, 'request')} in {counted(len(audit.files), 'file')}: {', '.join(found)}"
    return f"{line}; skipped {' and '.join(skipped)}" if skipped else line


def as_text(audit: Audit, *, all_advice: bool = False) -> str:
    shown = audit.findings if all_advice or len(audit.files) == 1 else audit.failures
    sections = [describe_all(findings) for findings in _by_file(shown).values()]
    if shown is not audit.findings and (advice := by_rule(f for f in audit.findings if not f.failing)):
        lines = [
            f"advice[{g[0].rule}]: {counted(len(g), 'place')}, first at {printable(place_of(g[0]))}" for g in advice
        ]
        sections.append("\n".join([*lines, "(`--advice` shows each of these)"]))
    return "\n\n".join([*sections, summary(audit)])


def as_json(audit: Audit) -> str:
    return json.dumps(
        {
            "checked": {"files": len(audit.files), "requests": audit.requests},
            "skipped": {"files": audit.skipped_files, "requests": audit.skipped_requests},
            "findings": [finding.as_json() for finding in audit.findings],
            "errors": [{"file": error.file, "line": error.line, "message": error.problem} for error in audit.errors],
        },
        indent=2,
    )


def _annotation(kind: str, file: str, line: int | None, title: str, lines: list[str]) -> str:
    def escaped(text: str) -> str:
        # The runner also obeys an older `##[command]` form, anywhere in a line.
        return printable(text).replace("%", "%25").replace("##[", "## [")

    def value(text: str) -> str:
        return escaped(text).replace(":", "%3A").replace(",", "%2C")

    return f"::{kind} file={value(file)},line={line or 1},title={value(title)}::{'%0A'.join(map(escaped, lines))}"


def as_github(audit: Audit) -> str:
    lines = [_annotation("error", e.file, e.line, "unreadable", [e.problem]) for e in audit.errors]
    for f in audit.findings:
        text = [f.message, place_of(f), *f.notes, f"help: {f.help}"]
        lines.append(
            _annotation("error" if f.failing else "notice", f.file or "", f.line, f"{f.level}[{f.rule}]", text)
        )
    return "\n".join([*lines, summary(audit)])


def as_junit(audit: Audit) -> str:
    """One test case for each file."""
    from xml.etree import ElementTree

    def text(value: str) -> str:
        return value.replace("\ufffe", "").replace("\uffff", "")

    findings = _by_file(audit.findings)
    files = list(dict.fromkeys([*audit.files, *filter(None, findings)]))
    counts = {
        "tests": len(files) + len(audit.errors),
        "failures": len(_by_file(audit.failures)),
        "errors": len(audit.errors),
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
    for error in audit.errors:
        ElementTree.SubElement(case(error.file), "error", message=text(printable(str(error))))
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return xml.decode()


FORMATS: dict[str, Callable[[Audit], str]] = {"text": as_text, "json": as_json, "github": as_github, "junit": as_junit}
