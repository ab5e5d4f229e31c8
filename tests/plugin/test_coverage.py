import re

import pytest
from nested import run_here
from report_pages import read_page, select, texts, words

AGENT = """
import contextlib, anthropic

SITE = {"type": "object", "properties": {"site": {"type": "string"}}, "required": ["site"]}
TOOLS = [{"name": name, "description": "About a site.", "input_schema": SITE} for name in ("weather", "permit")]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}

def run(api, tools=TOOLS, stream=False, **fields):
    messages, client = [{"role": "user", "content": "Check the site."}], api.client.with_options(max_retries=0)
    for _ in range(9):
        request = {"model": "claude-sonnet-5", "max_tokens": 99, "tools": tools, "messages": messages, **fields}
        try:
            if stream:
                with client.messages.stream(**request) as events:
                    response = events.get_final_message()
            else:
                response = client.messages.create(**request)
        except anthropic.APIError:
            continue
        if response.stop_reason in (None, "refusal"):
            continue
        if response.stop_reason not in ("tool_use", "pause_turn"):
            return
        messages.append({"role": "assistant", "content": response.content})
        if results := [result_of(api, block) for block in response.content if block.type == "tool_use"]:
            messages.append({"role": "user", "content": results})

def result_of(api, call):
    result = {"type": "tool_result", "tool_use_id": call.id}
    try:
        return result | {"content": api.tools.wrap({call.name: lambda site: "Fine."})[call.name](**call.input)}
    except Exception as error:
        return result | {"content": str(error), "is_error": True}
"""
SUITE = """
import replay
from agent import run

def test_weather(messages_api):
    run(messages_api.reply(replay.call("weather", site="north")).reply("Dry."))

def test_weather_is_down(messages_api):
    messages_api.tools.fail("weather")
    run(messages_api.fault(replay.overloaded()).reply(replay.call("weather", site="north")).reply("Unknown."))
"""
TABLE = [
    "tool     called   failed  called in parallel",
    "permit   never    never   never",
    "weather  2 tests  1 test  never",
    "",
    "stop reasons met: end_turn, tool_use",
    "API errors met: 529",
]


def gaps_in(result):
    """The script for each thing that no test met."""
    return dict(
        re.findall(r"^  (\S.*?)(?: \(or the drill.*)?\n {6}(messages_api.*)", result.stdout.str(), re.MULTILINE)
    )


@pytest.mark.parametrize(
    "flags", [(), pytest.param(("-p", "xdist", "-n", "2"), marks=pytest.mark.slow)], ids=["alone", "xdist"]
)
def test_the_terminal_and_the_page_say_what_no_test_met(pytester, flags):
    pytester.makepyfile(agent=AGENT, test_suite=SUITE)
    result = run_here(pytester, "--messages-coverage", "--messages-report=page.html", *flags)
    result.assert_outcomes(passed=2)
    assert "\n".join(TABLE) in result.stdout.str()
    result.stdout.fnmatch_lines(["  stop reason `max_tokens` (or the drill scenario `truncated-call`)"])
    gaps = gaps_in(result)
    assert {"a call to `permit`", "`weather` in parallel", "API error `429`"} <= gaps.keys()
    # These were met, or cannot happen to a loop that has no server tool and does not stream.
    assert not re.search("a failure of `weather`|529|end_turn|pause_turn|stop_sequence|stream", " ".join(gaps))
    [panel] = select(read_page(pytester.path / "page.html"), "panel")
    assert [words(cell) for cell in list(panel.iter("tr"))[2]] == ["weather", "2 tests", "1 test", "never"]
    assert texts(panel, "note") == TABLE[-2:]
    assert [words(each.find("code")) for each in panel.iter("dd")] == list(gaps.values())


def test_the_lines_of_script_that_it_offers_leave_nothing_uncovered(pytester):
    def suite(*scripts):
        tests = (
            f"def test_{n}(messages_api):\n    {script}\n    messages_api.reply('Done.').ignore('turns-unplayed')\n"
            "    run(messages_api, [*TOOLS, SEARCH], stream=True, stop_sequences=['END'])\n"
            for n, script in enumerate(scripts)
        )
        pytester.makepyfile(agent=AGENT, test_suite="import replay\nfrom agent import *\n" + "".join(tests))
        result = run_here(pytester, "--messages-coverage")
        result.assert_outcomes(passed=len(scripts))
        return gaps_in(result)

    gaps = suite("pass")
    assert len(gaps) == 20
    # A tool can only fail once it is called.
    scripts = [
        f"{gaps[what.replace('failure of', 'call to')]}; {s}" if "failure" in what else s for what, s in gaps.items()
    ]
    assert suite(*scripts) == {}


def test_drills_and_explored_sequences_count(pytester):
    pytester.makepyfile(
        agent=AGENT,
        test_suite="""
        import pytest
        from agent import run

        @pytest.mark.parametrize("messages_drill", ["parallel-calls"], indirect=True)
        def test_drill(messages_drill):
            with messages_drill("weather") as api:
                run(api)

        @pytest.mark.parametrize("messages_drill", ["explore"], indirect=True)
        def test_explore(messages_drill):
            messages_drill.explore(run, "permit", sequences=3)
        """,
    )
    result = run_here(pytester, "--messages-coverage", "--messages-report=page.html")
    result.stdout.re_match_lines([r"permit +1 test ", r"weather +1 test +never +1 test"])
    assert "3 sequences with seed 0" in " ".join(texts(read_page(pytester.path / "page.html"), "detail"))


def test_a_tools_name_and_input_are_masked_and_stay_text(pytester):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\n[tool.messages-replay]\nscrub = ['P-\\d+']\n")
    pytester.makepyfile(
        agent=AGENT,
        test_suite=r"""
        from agent import run

        def test_one(messages_api):
            schema = {"type": "object", "properties": {"id": {"const": "P-104 \x1b[2J<i>"}}, "required": ["id"]}
            run(messages_api.reply("Hi."), [{"name": "P-105", "input_schema": schema}])
        """,
    )
    output = run_here(pytester, "--messages-coverage", "--messages-report=page.html").stdout.str()
    assert r"replay.call('<scrubbed>', {'id': '<scrubbed> \x1b[2J<i>'})" in output
    assert not re.search("P-10|<i>", (pytester.path / "page.html").read_text(encoding="utf-8"))


def test_a_run_with_no_fake_says_so_and_without_the_option_nothing_is_printed(pytester):
    pytester.makepyfile("def test_one(): pass")
    run_here(pytester, "--messages-coverage").stdout.fnmatch_lines(["No test got an answer from the fake."])
    run_here(pytester).stdout.no_fnmatch_line("*messages-replay coverage*")
