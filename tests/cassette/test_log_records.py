"""A request body is read from inside the log record that holds it."""

import json
from pathlib import Path

import pytest
from support import assistant, body, cli, tool_use, user

from replay.cassette.files import load_cassette

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BROKEN = body(user("Look it up"), assistant(tool_use("toolu_a")), user("Well?"))


@pytest.mark.parametrize("record", [{"level": "error", "request": BROKEN}, {"http": {"request": {"body": BROKEN}}}])
def test_a_logged_request_is_checked_and_converted(record):
    Path("log.json").write_text(json.dumps(record))
    assert "rejected[tool-result-missing]" in cli("check", "log.json").stdout
    assert cli("convert", "log.json", "incident.yaml").exit_code == 0
    assert load_cassette("incident.yaml").turns[0].content[0]["id"] == "toolu_a"


def test_a_request_to_another_vendor_is_not_taken():
    Path("log.json").write_text(json.dumps({"request": BROKEN | {"model": "gpt-4o"}}))
    assert cli("check", "log.json").exit_code == 2


@pytest.mark.parametrize("is_broken", [True, False])
def test_convert_names_the_rule_that_the_logged_request_breaks(is_broken):
    sound = body(user("Look it up"), assistant("It is paid."), user("Thanks"))
    Path("log.json").write_text(json.dumps(BROKEN if is_broken else sound))
    said = cli("convert", "log.json", "incident.yaml").stderr
    assert ("Request 1 of the trace breaks `tool-result-missing`" in said) is is_broken
    assert ("breaks" in said) is is_broken
