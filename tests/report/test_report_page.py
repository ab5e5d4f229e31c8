import json
import re

import anthropic
import loops
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import entry, message, vcrpy, write
from report_pages import (
    HOSTILE,
    hostile_run,
    long_run,
    page_of,
    played,
    read_page,
    section_of,
    select,
    texts,
    words,
    write_page,
)
from support import (
    RECORDINGS,
    assistant,
    body,
    cli,
    echo,
    needs_recordings,
    post,
    results_for,
    text,
    tool,
    tool_result,
    tool_use,
    user,
)

import replay
from replay.cassette import faults
from replay.cassette.files import read_if_recording
from replay.checking.files import check_recording
from replay.report.page import Section
from replay.report.page_tokens import dollars
from replay.report.text import Outcome
from replay.settings import Settings

KEY = "sk-ant-api03-" + "k3Y9" * 12
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def holder_of(page, rule):
    """The element in which the rule's first finding stands."""
    finding = next(each for each in select(page, "finding") if texts(each, "rule") == [rule])
    return next(element for element in page.iter() if finding in list(element))


def sent(tmp_path, *requests, api=None, **options):
    api = api or replay.MessagesAPI().reply_with(lambda _: "Noted.", repeat=True)
    for request in requests:
        post(api.url, request)
    return page_of(api, tmp_path, **options)


@pytest.mark.parametrize("bug", loops.BUGS)
def test_each_bug_is_listed_at_the_top_with_a_link_to_its_finding(bug, tmp_path):
    cassette, rule = loops.BUGS[bug]
    page = page_of(played(cassette, bug), tmp_path)
    link = select(select(page, "index")[0], "rule")[0]
    assert words(link) == rule
    assert texts(page.find(f".//*[@id='{link.get('href')[1:]}']"), "rule") == [rule]
    assert texts(page, "verdict")[0] == "failed"


@pytest.mark.parametrize(
    ("bug", "kind", "shown"),
    [
        ("wrong-id", "result", "no such call"),
        ("is-error-string", "result", 'is_error: "true"'),
        ("is-error-empty", "result", "no content"),
        ("dict-content", "result", '{"state": "fine"}'),
        ("reorders-cached-tools", "card", '"type": "code_execution_20260120"'),
        ("stops-at-pause", "what", "stop: pause_turn"),
        ("first-call-only", "what", "get_project_status is fine"),
    ],
)
def test_a_finding_stands_at_the_offending_block(bug, kind, shown, tmp_path):
    cassette, rule = loops.BUGS[bug]
    holder = holder_of(page_of(played(cassette, bug), tmp_path), rule)
    assert kind in holder.get("class").split()
    assert any(shown in words(child) for child in holder if "finding" not in child.get("class"))


def test_a_finding_in_a_thread_request_stands_at_its_block(tmp_path):
    api = replay.MessagesAPI().reply(replay.call("lookup", {})).reply("Done.")
    beta = {"anthropic_beta": "message-threads-2026-08-12"}
    first = post(api.url, body("Look.", tools=[tool()], thread={"type": "create"}), **beta).json()
    results = user(tool_result(first["content"][0]["id"], "the late one", is_error="true"))
    post(api.url, body(results, thread={"type": "continue", "previous_message_id": first["id"]}), **beta)
    page = page_of(api, tmp_path)
    assert texts(holder_of(page, "is-error-not-boolean"), "passage") == ["the late one"]
    assert texts(page, "who") == ["user messages.0", "assistant response"] * 2
    assert {"opens a thread", "continues a thread"} <= set(texts(page, "tag"))


def test_a_finding_about_an_earlier_message_shows_that_block_again(tmp_path):
    marked = [text(f"Part {n}.", cache_control={"type": "ephemeral", "ttl": ttl}) for n, ttl in enumerate(["5m", "1h"])]
    page = sent(tmp_path, body(user("Part 0.", "Part 1.")), body(user(*marked)))
    (finding,) = select(page, "finding", "rejected")
    holder = holder_of(page, texts(finding, "rule")[0])
    assert texts(holder, "passage") == ["Part 1."]
    assert texts(holder, "tag") == ["cache marker, 1 h", "as above"]


def test_findings_about_the_whole_run_and_expected_ones(tmp_path):
    page = page_of(replay.MessagesAPI("parallel-site-check"), tmp_path)
    assert texts(page, "places") == ["the run as a whole"]
    assert "No request reached the fake." in words(page)
    page = page_of(played("parallel-site-check", "wrong-id", expect="tool-result-orphan"), tmp_path)
    assert texts(page, "verdict")[0] == "passed"
    assert texts(select(page, "finding", "expected")[0], "rule") == ["tool-result-orphan"]


@pytest.mark.parametrize("change", [None, "reversed-results", "streaming"])
def test_calls_and_results_share_a_number_and_link_to_each_other(change, tmp_path):
    page = page_of(played("parallel-site-check", change), tmp_path)
    calls = {f"#{call.get('id')}": call for call in select(page, "call")}
    assert len(calls) == len(select(page, "result")) == 3
    for result in select(page, "result"):
        call = calls.pop(result.find(".//a").get("href"))
        assert call.find(".//a").get("href") == f"#{result.get('id')}"
        assert texts(call, "pair") == texts(result, "pair")
        assert texts(result, "passage") == [f"{texts(call, 'name')[0]} is fine"]
    assert not select(page, "remark")


def test_a_rejected_request_and_its_unanswered_calls_are_marked(tmp_path):
    page = page_of(played("parallel-site-check", "first-call-only"), tmp_path)
    assert texts(page, "tag", "bad") == ["no result", "no result", "400 invalid_request_error"]
    assert [texts(step, "verdict") for step in select(page, "step")] == [[], ["rejected"]]


def test_scripts_containers_and_pauses_are_marked(tmp_path):
    page = page_of(played("programmatic-with-pause"), tmp_path)
    assert [texts(call, "script")[0] for call in select(page, "call", "scripted")] == [
        "from script 1",
        "from script 3",
        "from script 3",
    ]
    assert len(select(page, "result", "scripted")) == 3
    assert texts(page, "tag", "warn") == ["stop: pause_turn"]
    assert texts(page, "remark") == ["Sends back response 2, and adds nothing."]
    assert texts(select(page, "step")[1], "script")[0].startswith("container_")
    assert "no model tokens" in texts(page, "figures")


def test_thinking_is_shown_and_its_loss_is_remarked(tmp_path):
    page = page_of(played("thinking-with-tools", "drops-thinking"), tmp_path)
    assert texts(select(page, "thinking")[0], "passage")[0]
    assert texts(page, "remark")[0] == "Sends back response 1, with its thinking left out or changed."


def test_a_call_that_comes_back_changed_is_still_one_call(tmp_path):
    api = replay.MessagesAPI().reply(replay.call("lookup", {"site": 1})).reply("Done.")
    first = post(api.url, body("Look.")).json()
    changed = assistant(first["content"][0] | {"input": {"site": 2}})
    page = sent(tmp_path, body("Look.", changed, results_for(first)), api=api)
    assert texts(page, "pair") == ["1", "1", "1"]
    assert "no result" not in texts(page, "tag")


@pytest.mark.parametrize(
    ("fault", "tag"),
    [
        (faults.overloaded(), "529 overloaded_error"),
        (faults.dropped_connection(), "connection closed with no response"),
        (faults.stream_error(), "stream broke off: overloaded_error"),
        (faults.cut_stream(), "stream cut short"),
        (faults.max_tokens_mid_call(), "stop: max_tokens"),
    ],
)
def test_a_fault_and_its_retry_are_one_conversation(fault, tag, tmp_path):
    api = replay.MessagesAPI().fault(fault).reply(replay.call("lookup", {"site": "north"}))
    for _ in range(2):
        try:
            list(api.client.with_options(max_retries=0).messages.create(**body("Look.", tools=[tool()]), stream=True))
        except anthropic.APIError:
            continue
    page = page_of(api, tmp_path)
    assert texts(page, "tag", "bad") == [tag]
    assert ["injected fault" in texts(step, "tag") for step in select(page, "step")] == [True, False]
    assert texts(page, "conversation") == ["Conversation"]
    assert texts(page, "remark") == ["The same messages as request 1."]


def test_interleaved_conversations_are_told_apart_and_share_their_tools(tmp_path):
    api = replay.MessagesAPI().reply(replay.call("lookup", {})).reply("N.").reply(replay.call("lookup", {})).reply("S.")
    tools = [tool(description="Finds a site.")]
    firsts = {prompt: post(api.url, body(prompt, tools=tools)).json() for prompt in ("North?", "South?")}
    page = sent(tmp_path, *(body(p, echo(r), results_for(r), tools=tools) for p, r in firsts.items()), api=api)
    assert texts(page, "conversation") == ["Conversation 1 North?", "Conversation 2 South?"]
    assert [words(heading) for heading in page.iter("h3")] == [f"Request {n}" for n in (1, 3, 2, 4)]
    assert words(page).count("Finds a site.") == 1


def test_a_message_that_the_user_repeats_is_shown_each_time(tmp_path):
    history = ["Go on.", assistant("Noted.")]
    page = sent(tmp_path, body("Go on."), body(*history, "Go on."), body(*history, *history, "Go on."))
    assert [texts(entry, "passage") for entry in select(page, "entry")] == [["Go on."], ["Noted."]] * 3


def forgetful(messages):
    """Clears all but the latest results, so that each request rewrites the middle of the history."""
    cleared = [
        user(tool_result(m["content"][0]["tool_use_id"], "cleared")) if m["role"] == "user" else m
        for m in messages[1:-3]
    ]
    return [messages[0], *cleared, *messages[1 + len(cleared) :]]


def with_a_clock(messages):
    return [user(f"It is minute {len(messages)}."), *messages[1:]]


@pytest.mark.parametrize("rewrite", [list, forgetful, with_a_clock])
def test_each_message_is_on_the_page_once(rewrite, tmp_path):
    sizes = []
    for requests in (20, 40):
        page = page_of(long_run(requests, rewrite), tmp_path)
        assert re.findall(r"site (\d+) row 109", words(page)) == [str(n) for n in range(requests - 1)]
        assert not select(page, "tag", "bad")
        sizes.append((tmp_path / "page.html").stat().st_size)
    assert sizes[1] < 2.1 * sizes[0]


def test_the_chart_is_to_scale_and_agrees_with_the_usage_served(tmp_path):
    api = replay.MessagesAPI().reply("One.").reply("Two.")
    system = [text("Mind the site rules. " * 500, cache_control={"type": "ephemeral"})]
    usages = [post(api.url, body(prompt, system=system)).json()["usage"] for prompt in ("First?", "Second?")]
    keys = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens", "output_tokens")
    page = page_of(api, tmp_path)
    chart = select(page, "chart", "usage")[0]
    top = float(texts(chart, "y")[-1].replace("k", "e3"))
    assert usages[1]["cache_read_input_tokens"] > 500
    for usage, bar, row in zip(usages, chart.iter("a"), list(page.iter("tr"))[1:], strict=True):
        drawn = {rect.get("class"): float(rect.get("height")[:-1]) * top / 100 for rect in bar.findall("rect")[1:]}
        assert drawn == pytest.approx({f"c{n}": usage[key] for n, key in enumerate(keys) if usage[key]}, rel=1e-3)
        assert [words(cell) for cell in row.findall("td")[:4]] == [f"≈ {usage[key]:,}" for key in keys]
    assert texts(chart, "hint") == ["estimated"]
    assert "scripted cassette" in texts(page, "tag")


def test_an_unknown_price_is_never_zero(tmp_path):
    unknown = body(model="claude-in-house")
    page = sent(tmp_path, unknown)
    assert "Costprice unknown" in texts(page, "totals")[0]
    assert "$" not in words(page)
    page = sent(tmp_path, unknown, body("Another."))
    assert "at least ≈ $" in texts(page, "totals")[0]
    page = sent(tmp_path, unknown, prices={"claude-in-house": {"input": 1e6, "output": 0}})
    tokens = re.search(r"Input tokens≈ (\d+)", words(page))[1]
    assert f"Cost≈ ${tokens}.00" in texts(page, "totals")[0]
    assert dollars(0.00001) == "$0.000010"


def test_text_stays_text(tmp_path):
    sections = [section_of(hostile_run(), HOSTILE, HOSTILE), Section("other", Outcome("failed", 1, HOSTILE, HOSTILE))]
    write_page(tmp_path / "page.html", HOSTILE, sections)
    page = read_page(tmp_path / "page.html")
    assert [element.tag for element in page.iter() if element.tag in ("script", "img")] == ["script"]
    assert texts(page, "passage").count(HOSTILE) >= 5


def test_control_characters_are_spelled_out(tmp_path):
    page = sent(tmp_path, body("a\x00b\x1b[2J\u202ec\r\n\td"))
    assert select(select(page, "entry")[0], "passage")[0].text == "a\\x00b\\x1b[2J\\u202ec\n\td"


@pytest.mark.parametrize("secret", [KEY, "ACCOUNT-778899"])
@pytest.mark.parametrize("padding", [0, 110, 592])
def test_secrets_are_masked_everywhere_even_where_text_is_cut(secret, padding, tmp_path):
    payload = f"{'a' * padding} {secret} {'b' * 200}"
    sections = [
        section_of(hostile_run(payload), payload, payload),
        Section("other", Outcome("failed", 1, payload, payload)),
    ]
    write_page(tmp_path / "page.html", payload, sections, scrub=[r"ACCOUNT-\d{6}"])
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "&lt;scrubbed&gt;" in html
    assert secret[:6] not in html
    assert secret[-6:] not in html


def test_an_excerpt_never_cuts_a_scrubbed_secret(in_tmp_path, tmp_path):
    def page_with(pattern):
        (tmp_path / "pyproject.toml").write_text(f"[tool.messages-replay]\nscrub = ['{pattern}']")
        api = replay.MessagesAPI("parallel-site-check", levels={"request-drift": "harmful"})
        post(api.url, body(f"{'a' * 66} ACCOUNT-778899-END and more", tools=[tool()]))
        return page_of(api, tmp_path, scrub=[pattern])

    assert "ACCOUNT-7" in " ".join(texts(page_with("never matches"), "diff"))
    assert "ACCOUNT" not in words(page_with(r"ACCOUNT-\d{6}-END"))


def test_the_top_of_the_page_names_the_unanswered_tools_and_the_fix(tmp_path):
    api = played("parallel-site-check", "first-call-only")
    [index] = texts(page_of(api, tmp_path), "index")
    assert all(name in index for name in loops.SITE_TOOLS[1:3])
    assert f"Fix: {api.findings[-1].help.replace('`', '')}" in index


def test_search_fees_have_a_line_of_their_own(in_tmp_path, tmp_path):
    response = message()
    response["usage"]["server_tool_use"] = {"web_search_requests": 3}
    cli("report", write(tmp_path / "r.yaml", vcrpy(entry(response=response), entry(body("Again")))), "-o", "page.html")
    page = read_page(tmp_path / "page.html")
    assert "Of which search fees$0.0300 for 3 web searches" in texts(page, "totals")[0]
    assert ["with $0.0300 in search fees" in figures for figures in texts(page, "figures")] == [True, False]
    assert "search fees" not in words(page_of(played("parallel-site-check"), tmp_path))


def test_credentials_that_only_their_name_betrays_are_masked(tmp_path):
    servers = [{"type": "url", "name": "site", "url": "https://mcp.invalid", "authorization_token": "mellon"}]
    assert "mellon" not in words(sent(tmp_path, body(mcp_servers=servers)))


def test_every_kind_of_block_is_shown(tmp_path):
    def server(name, id, content, **input):
        call = {"type": "server_tool_use", "id": id, "name": name, "input": input}
        return call, {"type": f"{name}_tool_result", "tool_use_id": id, "content": content}

    found = [{"type": "web_search_result", "title": "Forecast", "url": "https://weather.invalid"}]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "A" * 5000}}
    history = assistant(
        {"type": "redacted_thinking", "data": "opaque"},
        *server("web_search", "srvtoolu_1", found, query="rain"),
        *server("web_search", "srvtoolu_2", {"type": "web_search_tool_result_error", "error_code": "unavailable"}),
        *server("code_execution", "srvtoolu_3", {"stdout": "", "stderr": "NameError", "return_code": 1}, code="oops"),
        text("Dry.", citations=[{"type": "char_location"}]),
        {"type": "hologram", "depth": 3},
        tool_use(caller={"type": "code_execution_20260120", "tool_id": "srvtoolu_elsewhere"}),
    )
    page = sent(tmp_path, body(user(pdf, " "), history, user(tool_result(content=[text("Look:"), image]))))
    assert {"Forecast · https://weather.invalid", "NameError", "oops", "Look:"} <= set(texts(page, "passage"))
    assert {"error", "exit code 1", "1 citation", "empty text", "from a script"} <= set(texts(page, "tag"))
    assert {"redacted thinking", "hologram", "document"} <= set(texts(page, "label"))
    assert page.find(".//img").get("src") == f"data:image/png;base64,{PIXEL}"
    assert "(5,000 characters)" in words(page)


@pytest.mark.parametrize(
    ("request_body", "shown"),
    [
        (b"{", "The body is unreadable"),
        (b"[]", "the body must be an object"),
        (b'{"messages": ' + b"[" * 200 + b"]" * 200 + b"}", "nests too deeply"),
        (body(messages="hello"), '"messages": "hello"'),
        (body(messages=[7]), "not a message"),
        (body({"role": "user", "content": [7, {}]}), "not a block"),
        (body({"role": "user", "content": {"type": "text", "text": "a lone block"}}), "a lone block"),
        (body({"content": []}), "no role"),
        (body(tools={"name": "lone"}, system=7), "lone"),
        (body(thread={"type": "continue", "previous_message_id": "msg_gone"}), "The thread began elsewhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_shown_as_it_came(request_body, shown, tmp_path):
    assert shown in words(select(sent(tmp_path, request_body), "step")[0])


def test_a_token_count_is_shown(tmp_path):
    api = replay.MessagesAPI()
    counted = api.client.messages.count_tokens(model="claude-sonnet-5", messages=[user("Hello")])
    page = page_of(api, tmp_path)
    assert "counts tokens" in texts(page, "tag")
    assert json.dumps({"input_tokens": counted.input_tokens}) in texts(page, "passage")


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from(["", "a", "base64", "<b>"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "data", "code"]), inner),
    max_leaves=4,
)
_TYPES = ["text", "thinking", "tool_use", "server_tool_use", "tool_result", "web_search_tool_result", "image"]
_FIELDS = ["text", "thinking", "id", "name", "input", "content", "tool_use_id", "is_error", "source", "caller"]
_BLOCKS = st.fixed_dictionaries({"type": st.sampled_from(_TYPES) | _VALUES}, optional=dict.fromkeys(_FIELDS, _VALUES))
_CONTENT = st.lists(_BLOCKS | _VALUES, max_size=3) | _VALUES
_MESSAGES = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]) | _VALUES, "content": _CONTENT})


@settings(max_examples=40)
@given(st.lists(_MESSAGES | _VALUES, max_size=4), _CONTENT, _CONTENT)
def test_no_request_breaks_the_page_or_loses_a_finding(tmp_path_factory, messages, system, tools):
    api = replay.MessagesAPI().reply_with(lambda _: "Noted.", repeat=True)
    requests = body(messages=messages[:2]), body(messages=messages), body(system=system, tools=tools)
    page = sent(tmp_path_factory.mktemp("page"), *requests, api=api)
    assert len(select(page, "step")) == 3
    assert len(select(page, "finding")) == len(api.findings)


@needs_recordings
def test_real_recordings_show_every_request_and_finding(tmp_path):
    recordings = filter(None, map(read_if_recording, sorted(RECORDINGS.rglob("*.yaml*"))[::8]))
    sections = [
        Section.of_recording("real", each, check_recording(each, "real", Settings()), Settings()) for each in recordings
    ]
    write_page(tmp_path / "page.html", "real", sections)
    page = read_page(tmp_path / "page.html")
    assert len(select(page, "step")) == sum(len(section.exchanges) for section in sections) > 50
    assert len(select(page, "finding")) == sum(len(section.findings) for section in sections)
