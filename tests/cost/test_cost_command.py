"""`messages-replay cost`, and the published figures."""

import cProfile
import json
import pstats
import runpy

import pytest
import yaml
from recordings import entry, message, vcrpy
from support import ROOT, body, cli, text, tool, user

MARK = {"cache_control": {"type": "ephemeral"}}
LONG = "site " * 2000
EIGHT = "cached-tools-eight-questions"
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "make_cassettes.py"))


def cost(*arguments):
    result = cli("cost", *arguments, "--format", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def write(tmp_path):
    def write(turns, name="made-up"):
        file = tmp_path / f"{name}.json"
        file.write_text(json.dumps({"version": 1, "origin": "scripted", "turns": turns}))
        return file

    return write


def asking(*requests, **turn):
    return [{"request": request, "response": f"Answer {n}.", **turn} for n, request in enumerate(requests)]


def eight_questions(*, marked):
    turns = json.loads(json.dumps(yaml.safe_load((ROOT / "cassettes" / f"{EIGHT}.yaml").read_text())["turns"]))
    for turn in [] if marked else turns:
        del turn["request"]["tools"][-1]["cache_control"]
    return turns


def test_the_generated_cassettes_are_up_to_date():
    for name, expected in SCRIPT["texts"]().items():
        assert (ROOT / "cassettes" / f"{name}.yaml").read_text() == expected, "run scripts/make_cassettes.py"


def test_eight_questions_cost_what_was_published(write):
    marked, unmarked = cost(EIGHT), cost(write(eight_questions(marked=False)))
    usages = [request["simulated"] for request in marked["requests"]]
    assert [usage["cache_creation_input_tokens"] for usage in usages] == pytest.approx([3305] + [0] * 7, abs=3)
    assert [usage["cache_read_input_tokens"] for usage in usages] == pytest.approx([0] + [3305] * 7, abs=3)
    assert sum(usage["input_tokens"] for usage in usages) == pytest.approx(1260, abs=10)
    assert (round(unmarked["input_usd"], 4), round(marked["input_usd"], 4)) == (0.0554, 0.0154)
    assert "costs ~$0.0154; with no cache marker it would cost ~$0.0554" in cli("cost", EIGHT).stdout
    (saving,) = unmarked["savings"]
    assert "on the last tool (`tools.13`)" in saving["message"]
    assert saving["usd"] == pytest.approx(unmarked["usd"] - marked["usd"])
    assert marked["savings"] == []


@pytest.mark.parametrize(("marked", "published"), [(False, 0.0554), (True, 0.0154)])
def test_the_same_from_given_totals(write, marked, published):
    turns = eight_questions(marked=marked)
    for number, turn in enumerate(turns):
        usage = {"input_tokens": 3305 + 157 + number % 2, "output_tokens": 1}
        turn["response"] = {"content": turn["response"], "usage": usage}
    report = cost(write(turns))
    assert report["simulated_usd"] - 8 * 10 / 1e6 == pytest.approx(published, abs=0.00005)
    assert not any(request["estimated"] for request in report["requests"])


def test_programmatic_calling_uses_thirty_times_fewer_tokens_and_is_recommended():
    report = cost("utilisation-classic", "utilisation-programmatic")
    assert report["input_tokens"] == pytest.approx(1_124_799, rel=0.05)
    assert report["input_tokens"] > 30 * report["other"]["input_tokens"]
    caching, programmatic = report["savings"]
    assert (caching["kind"], programmatic["kind"]) == ("caching", "programmatic-calling")
    assert "40 independent calls to `get_employee_hours`" in programmatic["message"]
    assert programmatic["usd"] == pytest.approx(-report["change"]["usd"], rel=0.02)
    assert "programmatic-calling" not in [saving["kind"] for saving in report["other"]["savings"]]


def test_following_the_advice_saves_what_it_said(write):
    turns = SCRIPT["classic"]()["turns"]
    turns[0]["request"] |= MARK
    report = cost("utilisation-classic", write(turns))
    assert "at the top level" in report["savings"][0]["message"]
    assert report["savings"][0]["usd"] == pytest.approx(-report["change"]["usd"])
    assert [saving["kind"] for saving in report["other"]["savings"]] == ["programmatic-calling"]


def test_the_json_of_each_request():
    report = cost("utilisation-programmatic")
    assert [request["number"] for request in report["requests"]] == [1, 2, 3]
    assert report["usd"] == pytest.approx(sum(request["usd"] for request in report["requests"]))
    for request in report["requests"]:
        assert request["recorded"] == request["simulated"]
        assert sum(request["parts"].values()) == request["simulated"]["input_tokens"]


def test_the_parts_of_the_input(write):
    request = body("word " * 3000, system="rule " * 2000, tools=[tool(description="tool " * 4000)])
    turns = [{"request": request, "response": [{"name": "lookup"}], "results": ["data " * 1000]}, {"response": "Done."}]
    parts = cost(write(turns))["requests"][1]["parts"]
    shares = {name: round(10 * count / sum(parts.values())) for name, count in parts.items()}
    assert shares == {"tools": 4, "system": 2, "history": 3, "tool_results": 1}


def lookups(count=10, result=LONG, chained=False, declared=None, **fields):
    turns = [
        {"response": [{"name": "lookup", "input": {"ids": [f"id-{n}"], "all": True}}], "results": [result]}
        for n in range(count)
    ]
    for n, turn in enumerate(turns if chained else []):
        turn["results"] = [f"{LONG} next: id-{n + 1}"]
    turns[0]["request"] = body(tools=[declared or tool()]) | fields
    return [*turns, {"response": "Done."}]


PICTURE = {"content": [text(LONG), {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}]}
RECURSIVE = {"type": "object", "properties": {"next": {"$ref": "#"}}}


@pytest.mark.parametrize(
    ("turns", "recommended"),
    [
        (lookups(), True),
        (lookups(count=4), False),
        (lookups(result="fine"), False),
        (lookups(result=PICTURE), False),
        (lookups(chained=True), False),
        (lookups(system=LONG * 20), False),
        (lookups(model="claude-haiku-4-5"), False),
        (lookups(model="claude-3-haiku-20240307"), False),
        (lookups(declared=tool(strict=True)), False),
        (lookups(declared=tool(input_schema=RECURSIVE)), False),
        (lookups(tool_choice={"type": "auto", "disable_parallel_tool_use": True}), False),
    ],
)
def test_programmatic_calling_is_recommended_only_where_it_fits(write, turns, recommended):
    assert ("programmatic-calling" in [saving["kind"] for saving in cost(write(turns))["savings"]]) == recommended


@pytest.mark.parametrize(
    ("turns", "words"),
    [
        (asking(*(body(q, system=LONG) for q in "ABC")), "on the last block of `system` (`system.0`)."),
        (asking(*(body(user(LONG, q)) for q in "ABC")), "conversations share (`messages.0.content.0`)."),
        (asking(*(body(q, system=LONG, **MARK) for q in "ABC")), "(`system.0`), in place of the present markers"),
        ([turn | {"at": 600 * n} for n, turn in enumerate(asking(*(body(q, system=LONG) for q in "ABCD")))], '"1h"'),
        (
            [*lookups(3, system=LONG * 3), *lookups(3, system=LONG * 3, messages=[user("Other")])],
            "(`system.0`) and at the top level",
        ),
        (
            asking(*(body(q, system=[text(f"{LONG} 09:0{n // 2}", **MARK)]) for n, q in enumerate("ABCD"))),
            "Keep `system.0.text` the same",
        ),
    ],
)
def test_the_advice_says_where(write, turns, words):
    (saving,) = cost(write(turns))["savings"]
    assert words in saving["message"]
    assert 0.05 < saving["share"] < 1


def test_no_advice_where_nothing_repeats_or_the_recording_shows_a_warm_cache(write):
    assert "No change was found" in cli("cost", write(asking(body(LONG)))).stdout
    warm = {"content": "Fine.", "usage": {"input_tokens": 3, "cache_read_input_tokens": 2600, "output_tokens": 2}}
    file = write(asking(*(body(q, system=LONG, **MARK) for q in "ABC"), response=warm))
    assert cost(file)["savings"] == []
    output = cli("cost", file).stdout
    assert "From an empty cache" in output
    assert output.splitlines()[3].split()[:7] == ["1", "2,603", "3", "0", "2,600", "2", "$0.0005"]


def test_no_advice_to_drop_a_marker_or_to_shorten_its_life(write):
    hour = [text(LONG, cache_control={"type": "ephemeral", "ttl": "1h"})]
    assert cost(write(asking(body(system=hour))))["savings"] == []
    assert cost(write(asking(body("A", system=hour), body("B", system=hour))))["savings"] == []


def test_a_request_that_got_an_error_has_no_row(write):
    failed = {"request": body("A"), "error": {"status": 529, "body": {"type": "error"}}}
    assert [request["number"] for request in cost(write([failed, *asking(body("B"))]))["requests"]] == [2]


def test_an_unknown_model_has_tokens_and_no_dollars(write):
    file = write(asking(body(), *(body(q, system=LONG, model="my\x1b[2Jmodel") for q in "ABC")))
    report, output = cost(file, EIGHT), cli("cost", file).stdout
    assert [request["usd"] is None for request in report["requests"]] == [False, True, True, True]
    assert report["usd"] is report["simulated_usd"] is report["savings"][0]["usd"] is report["change"]["usd"] is None
    assert report["input_tokens"] > 6000
    assert "unknown" in next(line for line in output.splitlines() if line.startswith("total"))
    assert "No price is known for `my\\x1b[2Jmodel`" in output
    assert "\x1b" not in output
    assert "unknown" in cli("cost", file, EIGHT).stdout


def test_a_negative_count_is_left_out_of_the_table_as_it_is_of_the_price(tmp_path):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": -400, "output_tokens": -5}
    (file := tmp_path / "recording.yaml").write_text(vcrpy(entry(body(), message() | {"usage": usage})))
    total = next(line for line in cli("cost", file).stdout.splitlines() if line.startswith("total"))
    assert total.split()[1:7] == ["1,000", "1,000", "0", "0", "0", "$0.0020"]
    assert cost(file)["input_tokens"] == 1000


def test_a_tiny_cost_does_not_read_as_free(write):
    assert "<$0.0001" in cli("cost", write(asking(body(model="claude-haiku-5-5")))).stdout


def test_the_model_that_answered_sets_the_price(write):
    answer = {"content": "Fine.", "model": "claude-opus-5", "usage": {"input_tokens": 1000, "output_tokens": 0}}
    assert cost(write([{"response": answer}]))["usd"] == pytest.approx(0.005)


def test_prices_from_the_project_and_from_a_flag(in_tmp_path):
    listed = cost(EIGHT)["usd"]
    (in_tmp_path / "pyproject.toml").write_text("[tool.messages-replay.prices]\nclaude-sonnet-5 = {input=4, output=20}")
    assert cost(EIGHT)["usd"] == pytest.approx(2 * listed)
    assert cost(EIGHT, "--price", "claude-sonnet-5=6,30,0.6,7.5")["usd"] == pytest.approx(3 * listed)
    assert cost(EIGHT, "--price", "claude-sonnet-5=0,0")["usd"] == 0


@pytest.mark.parametrize("flag", ["3,15", "m=3", "m=a,b", "m=-1,2", "m=nan,2", "m=inf,2", "m=1,2,3,4,5,6"])
def test_a_bad_price(flag):
    result = cli("cost", EIGHT, "--price", flag)
    assert result.exit_code == 2
    assert "MODEL=INPUT,OUTPUT" in result.stderr


def test_a_file_with_nothing_to_price(tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(body()))
    for name, words in (("request.json", "nothing to price"), ("absent.yaml", "no such file")):
        result = cli("cost", tmp_path / name)
        assert (result.exit_code, name in result.stderr, words in result.stderr) == (2, True, True)


def test_two_recordings_side_by_side():
    def row(title, *names):
        return next(line for line in cli("cost", *names).stdout.splitlines() if line.startswith(title)).split()

    both = ("utilisation-classic", "utilisation-programmatic")
    assert row("requests", *both) == ["requests", "42", "3", "14.0", "times", "less"]
    assert row("requests", *both[::-1])[-1] == "more"
    assert row("cost", EIGHT, EIGHT)[-1] == "+0%"


def test_search_fees_have_a_line_of_their_own(write):
    search = [{"type": "server_tool_use", "name": "web_search"}, {"type": "web_search_tool_result"}]
    request = body(tools=[{"type": "web_search_20250305", "name": "web_search"}])
    searching = write([{"request": request, "response": {"content": [*search * 3, "Dry."]}}], "searching")
    plain = write(asking(request), "plain")
    data = cost(searching, "--price", "claude-sonnet-5=0,0")
    assert (data["web_searches"], data["web_search_usd"], data["usd"]) == pytest.approx((3, 0.03, 0.03))
    assert "Web search fees are $0.0300 of the cost: 3 at $0.01 each." in cli("cost", searching).stdout
    assert "web search fees" in cli("cost", plain, searching).stdout
    assert "search" not in cli("cost", plain).stdout.partition("\n")[2]


@pytest.mark.parametrize(
    ("model", "fields", "factor"),
    [
        ("claude-opus-5", {"speed": "fast"}, 2),
        ("claude-opus-4-6", {"speed": "fast"}, 1),
        ("claude-opus-5", {"inference_geo": "us"}, 1.1),
        ("claude-opus-5", {"inference_geo": "global", "speed": "standard"}, 1),
    ],
)
def test_what_a_request_asks_for_bears_on_its_price(write, model, fields, factor):
    usual = cost(write(asking(body(model=model))))["usd"]
    assert cost(write(asking(body(model=model, **fields))))["usd"] == pytest.approx(usual * factor)


def test_a_compaction_is_paid_for_once_and_then_shortens_the_prompt(write):
    summary = {"type": "compaction", "content": "Sites."}
    compacting = {"request": body(LONG), "response": {"content": [summary, "Noted."]}}
    going_on = {"continues": 1, "request": {"messages": [user("More.")]}, "response": "Done."}
    file = write([compacting, going_on])
    first, second = cost(file)["requests"]
    assert "further input tokens, read for compaction" in cli("cost", file).stdout
    assert first["usd"] > cost(write(asking(body(LONG))))["usd"] > 10 * second["usd"]


def test_the_work_of_costing_parallel_calls_grows_linearly(write):
    def function_calls(rounds):
        turns = [
            {
                "response": {"content": [{"name": "lookup", "input": {"site": f"S{n:03}{i:03}"}} for i in range(8)]},
                "results": ["fine"] * 8,
            }
            for n in range(rounds)
        ]
        # The temperature is refused, which must not make each request be judged from its start.
        turns[0]["request"] = body(tools=[tool()], temperature=0.5)
        file = write([*turns, {"response": "Done."}])
        cost(file)
        with cProfile.Profile() as profile:
            cost(file)
        return pstats.Stats(profile).total_calls

    assert function_calls(30) < 12 * function_calls(3)
