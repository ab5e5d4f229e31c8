"""Model-labelled requests, each to be rejected, warned about or accepted."""

import json
from contextlib import suppress

import pytest
from support import SHARED, post

import replay

# The API has raised this limit to 3,000 pixels since the case was labelled.
RELABELLED = {"many-images-one-over-2000-px": {"expect": "accept", "status": 200}}


def cases(name):
    file = SHARED / name
    if not file.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the cases are not beside the checkout"))]
    return [pytest.param(case, id=case["name"]) for case in map(json.loads, file.read_text("utf-8").splitlines())]


@pytest.mark.parametrize("case", cases("cases.jsonl"))
def test_a_bare_body(case):
    findings = replay.check(case["request"])
    verdict = "reject" if any(f.level == "rejected" for f in findings) else "warn" if findings else "accept"
    assert verdict == case["expect"]
    if findings:
        assert [finding.rule for finding in findings] == [case.get("rule") or findings[0].rule]
        assert (case.get("message_contains") or "") in findings[0].message


@pytest.mark.parametrize("case", cases("cases-http.jsonl"))
def test_a_request_with_its_headers(case):
    case |= RELABELLED.get(case["name"], {})
    headers = {"anthropic_version": case["api_version"], "anthropic_beta": ",".join(case["betas"]) or None}
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.reply("ok")
        response = post(api.url, case["request"], **headers)
    assert response.status_code == (case["status"] or 200), response.text
    if case["expect"] == "reject":
        assert (case["message_contains"] or "") in response.json()["error"]["message"]
    else:
        assert [finding.rule for finding in api.findings if finding.failing] == []
        assert api.findings or case["expect"] == "accept"
