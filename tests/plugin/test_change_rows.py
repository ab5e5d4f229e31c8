"""Every change can be read: at the end of a run, in full with `-v`, and on the report page."""

import json

import pytest
from support import assistant, body, tool, tool_result, tool_use, user
from upstreams import message

SYSTEM = "Be polite. Never guess a price. Use euros."
TESTS = """
import pytest
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.messages_cassette("orders")
def test_order(messages_api, order):
    messages_api.client.messages.create(**{lossy}[order - 1])

@pytest.mark.messages_cassette("orders")
def test_a_rewording(messages_api):
    messages_api.client.messages.create(**{reworded})
"""


def request(result, system=SYSTEM, question="Where is my order?"):
    history = assistant(tool_use("a", name="get_order")), user(tool_result("a", json.dumps(result)))
    return body(question, *history, system=system, tools=[tool("get_order")])


@pytest.fixture
def suite(pytester):
    turns = [{"request": request({"id": 0, "total": 5}), "response": message("Here")}]
    pytester.mkdir("cassettes").joinpath("orders.yaml").write_text(
        json.dumps({"version": 1, "origin": "recorded", "turns": turns})
    )
    lossy = [request({"id": 1}), request({"id": 2}), request({"id": 3}, "Be kind. Use euros.")]
    reworded = request({"id": 0, "total": 5}, question="Where is my <b>parcel\x1b?\n::error::x")
    pytester.makepyfile(test_it=TESTS.format(lossy=lossy, reworded=reworded))
    return pytester


@pytest.mark.parametrize("flags", [(), pytest.param(("-n", "2"), marks=pytest.mark.slow)])
def test_one_row_for_each_distinct_change_with_losses_first(suite, flags):
    result = suite.runpytest(*flags)
    result.assert_outcomes(failed=3, passed=1)
    result.stdout.fnmatch_lines(
        [
            "*requests that differ from their cassettes*",
            "loss:   `get_order`'s result lost `total`: 3 tests, such as test_it.py::test_order[[]1]",
            'loss:   the system prompt lost a sentence ("polite. Never guess a price" -> "kind"): 1 test, *',
            "change: the user's text changed (*parcel*): 1 test, test_it.py::test_a_rewording",
            "help: *`pytest --messages-accept=messages,system`*",
        ],
        consecutive=True,
    )
    assert "record the cassette again" not in result.stdout.str()


def test_verbose_and_the_page_show_each_change_whole(suite):
    result = suite.runpytest("-v", "--messages-report=page.html")
    result.stdout.fnmatch_lines(
        [
            "  request 1, system",
            "    recorded: Be [[]-polite. Never guess a price-]. Use euros.",
            "    sent:     Be {+kind+}. Use euros.",
        ],
        consecutive=True,
    )
    assert "\x1b" not in result.stdout.str() and not [
        line for line in result.outlines if line.lstrip().startswith("::")
    ]
    page = (suite.path / "page.html").read_text(encoding="utf-8")
    assert "<b>recorded:</b> Be <mark>polite. Never guess a price</mark>. Use euros." in page
    assert "<b>sent:</b> Be <mark>kind</mark>. Use euros." in page
    assert "<b>parcel" not in page
