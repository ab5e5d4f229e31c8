"""The page in headless Chromium, opened as a file. What a reader does to get around it is tried in Firefox too."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache

import pytest
from firefox import FIREFOX, firefox_page
from nested import run_here
from recordings import entry, vcrpy, write
from report_pages import HOSTILE, SMALL_LOOP, hostile_run, long_run, played, section_of, write_page
from support import RECORDINGS, ROOT, body, cli, echo, needs_recordings, post, results_for, tool, tool_result, user

import replay

sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH, and CHROMIUM names no other")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

# The lowest WCAG contrast ratio of any text on the page, and whose it is.
WORST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
  return [...document.querySelectorAll("body *:not(script, svg *)")]
    .filter((e) => [...e.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim()))
    .map((e) => [luminance([getComputedStyle(e).color]) / luminance(behind(e)), e.outerHTML.slice(0, 80)])
    .map(([ratio, html]) => [Math.max(ratio, 1 / ratio), html])
    .sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """Four failures, of which the last is closed, and a pass."""
    bugs = ["first-call-only", "wrong-id", "reorders-cached-tools", "is-error-string"]
    sections = [section_of(played("parallel-site-check", bug), bug) for bug in bugs]
    sections.append(section_of(played("programmatic-with-pause"), "programmatic"))
    file = tmp_path_factory.mktemp("suite") / "page.html"
    write_page(file, "A suite", sections)
    return file


@pytest.fixture
def visit(browser):
    """A page may log nothing, not even a breach of its policy, and may load nothing but itself."""
    pages, complaints = [], []

    def open_page(file, fragment="", **options):
        page = browser.new_page(offline=True, **options)
        pages.append(page)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or complaints.append(request.url))
        page.goto(file.as_uri() + fragment)
        return page

    open_page.complaints = complaints
    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


def test_hostile_text_is_shown_and_never_run(visit, tmp_path):
    write_page(tmp_path / "page.html", HOSTILE, [section_of(hostile_run(), HOSTILE, HOSTILE)])
    page = visit(tmp_path / "page.html")
    page.click("#expand")
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 1, 0]
    assert page.inner_text("h1") == page.inner_text(".entry .passage") == HOSTILE


def test_the_policy_would_stop_markup_that_got_through(visit, suite, tmp_path):
    (tmp_path / "other.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="5" height="5"/>')
    markup = '<main><script>window.ran = 1</script><img src="other.svg">'
    (tmp_path / "page.html").write_bytes(suite.read_bytes().replace(b"<main>", markup.encode()))
    page = visit(tmp_path / "page.html")
    assert page.evaluate("[window.ran, document.images[0].naturalWidth]") == [None, 0]
    assert any("Content Security Policy" in complaint for complaint in visit.complaints)
    visit.complaints.clear()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_and_follow_the_system_until_switched(visit, suite, scheme):
    page = visit(suite, color_scheme=scheme)
    is_dark = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)) < 128"
    assert page.evaluate(is_dark) == (scheme == "dark")
    page.click("#expand")
    ratio, element = page.evaluate(WORST_CONTRAST)
    assert ratio >= 4.5, element
    page.click("#theme")
    assert page.evaluate(is_dark) != (scheme == "dark")


def test_a_narrow_screen_never_scrolls_sideways(visit, suite, tmp_path):
    write_page(tmp_path / "page.html", "w" * 300, [section_of(hostile_run("w" * 300))])
    for file in (suite, tmp_path / "page.html"):
        page = visit(file, viewport={"width": 320, "height": 640})
        page.click("#expand")
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_keyboard_reaches_a_finding_in_a_closed_run(visit, suite):
    page = visit(suite)
    finding = page.locator(".finding", has_text="is-error-not-boolean").first
    assert not finding.is_visible()
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "is-error-not-boolean":
            break
    page.keyboard.press("Enter")
    sync_api.expect(finding).to_be_focused()
    sync_api.expect(finding).to_be_in_viewport(ratio=1)


def test_keys_step_through_requests_and_findings(visit, suite):
    page = visit(suite)
    stops = []
    for key in "jjjknp":
        page.keyboard.press(key)
        stops.append(page.evaluate("document.activeElement.id"))
    assert stops[:4] == ["s1-r1", "s1-r2", "s2-r1", "s1-r2"]
    findings = page.locator(".finding").evaluate_all("all => all.map(each => each.id)")
    assert findings.index(stops[4]) == findings.index(stops[5]) + 1


def test_runs_can_be_filtered_and_a_link_still_finds_a_hidden_one(visit, suite):
    page = visit(suite)
    shown = page.locator(".run:visible .title")
    page.type("#filter", "progr")
    assert shown.all_inner_texts() == ["programmatic"]
    page.check("#only-failed")
    assert page.is_visible("#no-match")
    page.click(".index >> text=tool-result-orphan")
    assert shown.all_inner_texts() == ["wrong-id"]


def test_the_page_works_without_its_script(visit, suite):
    page = visit(suite, java_script_enabled=False)
    assert not page.is_visible("#theme")
    page.click("#s5 > summary")
    assert page.is_visible("#s5-r4")


@pytest.mark.slow
def test_420_requests_give_a_page_little_larger_than_their_history(visit, tmp_path):
    api = long_run(420)
    history = sum(len(prefix.message.encoded) for prefix in api._fake.exchanges[-1].prefix.tail())
    write_page(tmp_path / "page.html", "long", [section_of(api)])
    assert 2_000_000 < history < (tmp_path / "page.html").stat().st_size < 1.5 * history
    page = visit(tmp_path / "page.html", "#s1-r420")
    sync_api.expect(page.locator("#s1-r420")).to_be_in_viewport()
    page.click(".usage a[href='#s1-r300']")
    sync_api.expect(page.locator("#s1-r300")).to_be_in_viewport()
    assert page.locator(".step").count() == 420


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def tab(request, tmp_path_factory):
    if request.param == "chromium":
        with request.getfixturevalue("browser").new_page(offline=True) as page:
            yield page
    elif not FIREFOX:
        pytest.skip("Firefox is not on PATH")
    else:
        with firefox_page(tmp_path_factory.mktemp("profile")) as page:
            yield page


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """42 requests. Response 30 calls a tool of its own, and request 35 has a finding."""
    api = replay.MessagesAPI(ignore="cache-not-used")
    for number in range(1, 43):
        api.reply(
            "A line.\n" * (number % 7 + 1), replay.call("rare" if number == 30 else "lookup", site=f"No. {number}.")
        )
    messages = [user("Survey every site.")]
    for number in range(1, 43):
        response = post(api.url, body(*messages, tools=[tool(), tool("rare")])).json()
        rows = "A row.\n" * 60 + f"Folded {number}."
        messages += [echo(response), results_for(response, "Error: no such site" if number == 34 else rows)]
    file = tmp_path_factory.mktemp("survey") / "page.html"
    write_page(file, "Survey", [section_of(api)])
    return file


def opened(tab, file, fragment=""):
    tab.goto("about:blank")
    tab.goto(file.as_uri() + fragment)


def after_keys(tab, keys):
    tab.keyboard.type(keys)
    return tab.evaluate("document.activeElement.id")


def top_of(tab, id):
    return tab.evaluate(f"document.getElementById('{id}').getBoundingClientRect().top")


def shown_requests(tab):
    return tab.evaluate("[...document.querySelectorAll('.step')].filter((s) => s.checkVisibility()).map((s) => s.id)")


@pytest.mark.parametrize("past", [-60, 0, 90])
def test_keys_go_on_from_where_the_reader_has_scrolled(tab, survey, past):
    opened(tab, survey)
    assert after_keys(tab, "jj") == "s1-r2"
    for key, expected in (("j", "s1-r31"), ("k", "s1-r29"), ("n", "s1-f0")):
        tab.evaluate(f"scrollBy(0, {top_of(tab, 's1-r30') + past})")
        assert after_keys(tab, key) == expected
    tab.evaluate("scrollTo(0, 0)")
    assert after_keys(tab, "j") == "s1-r1"


def test_every_jump_lands_on_its_request(tab, survey):
    opened(tab, survey, "#s1-r33")
    assert 0 <= top_of(tab, "s1-r33") < 20
    tab.click(".usage a[href='#s1-r25'] .c2")
    assert 0 <= top_of(tab, "s1-r25") < 20
    for number in range(26, 39):
        assert after_keys(tab, "j") == f"s1-r{number}"
        assert 0 <= top_of(tab, f"s1-r{number}") < 20
    assert after_keys(tab, "jjjjjk") == "s1-r41"


def test_requests_are_filtered_by_finding_tool_and_text(tab, survey):
    opened(tab, survey)
    tab.select_option("#by-tool", "rare")
    assert shown_requests(tab) == ["s1-r30", "s1-r31"]
    tab.click("#by-text")
    assert after_keys(tab, "FOLDED 30.\nj") == "s1-r31"
    assert tab.evaluate("document.getElementById('shown').textContent") == "1 of 42 shown"
    tab.click("#clear")
    assert len(shown_requests(tab)) == 42
    for rule in ("*", "error-not-flagged"):
        tab.select_option("#by-finding", rule)
        assert shown_requests(tab) == ["s1-r35"]
    tab.click(".usage a[href='#s1-r3'] .c2")
    assert shown_requests(tab) == ["s1-r3", "s1-r35"]


def test_filtering_requests_hides_the_runs_that_have_none(tab, suite):
    opened(tab, suite)
    tab.select_option("#by-finding", "is-error-not-boolean")
    assert shown_requests(tab) == ["s4-r2"]
    assert tab.evaluate("document.querySelectorAll('.run:not([hidden])').length") == 1


def test_the_theme_outlasts_a_reload(tab, survey):
    opened(tab, survey)
    colour = "getComputedStyle(document.body).backgroundColor"
    before = tab.evaluate(colour)
    tab.click("#theme")
    tab.reload()
    assert tab.evaluate(colour) != before


def read(tab, selector):
    """The text of each element that the reader can see."""
    visible = f"[...document.querySelectorAll({json.dumps(selector)})].filter((each) => each.checkVisibility())"
    return [" ".join(text.split()) for text in tab.evaluate(f"{visible}.map((each) => each.textContent)")]


def heading_of(tab, file):
    """The verdict's word, its colour and the facts beside it."""
    opened(tab, file)
    classes = tab.evaluate("document.querySelector('.status .verdict').className").split()
    colour = "red" if "bad" in classes else "green" if "good" in classes else "grey"
    return read(tab, ".status .verdict")[0], colour, read(tab, ".facts")[0]


@pytest.fixture(scope="module")
def drills(tmp_path_factory):
    """Drills the loop of `SMALL_LOOP` once for both browsers, and gives the page and the terminal's lines."""
    folder = tmp_path_factory.mktemp("drills")
    (folder / "loop.py").write_text(SMALL_LOOP)

    @cache
    def drill(bug, *flags):
        page = folder / f"{len(list(folder.glob('*.html')))}.html"
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            result = cli("drill", "--tool", "lookup", *flags, "--report", page, "--", sys.executable, "loop.py", bug)
        return page, result.stdout.splitlines()

    return drill


TWO_SCENARIOS = "--scenario", "one-call", "--scenario", "empty-answer"


@pytest.mark.slow
def test_a_clean_exploration_is_headed_with_its_sequences_and_seed(tab, drills):
    page, _ = drills("none", "--explore", "5", "--seed", "1", "--ignore", "loop-unbounded")
    assert heading_of(tab, page) == ("passed", "green", "5 sequences with seed 1: 0 failures")
    assert "Reached, with the number of sequences" in read(tab, "#reach")[0]


@pytest.mark.slow
def test_an_exploration_with_failures_has_the_seed_the_account_and_the_saved_file(tab, drills):
    flags = "--explore", "20", "--seed", "1", "--save", "found", "--ignore", "loop-unbounded"
    page, lines = drills("first-call-only", *flags)
    assert lines[-1].startswith("20 sequences with seed 1: ")
    assert heading_of(tab, page) == ("failed", "red", lines[-1])
    first_of_account, saved = lines[1], next(line for line in lines if line.startswith("  saved: found"))
    shown = " ".join(read(tab, "main .detail"))
    assert " ".join(first_of_account.split()) in shown
    assert saved.strip() in shown


def test_a_drill_that_passes_on_its_baseline_is_green(tab, drills):
    drills("first-block-only", *TWO_SCENARIOS, "--baseline", "known.json", "--update-baseline")
    page, lines = drills("first-block-only", *TWO_SCENARIOS, "--baseline", "known.json")
    assert heading_of(tab, page) == ("passed", "green", lines[-1])
    assert read(tab, ".index .level") == ["known"]
    assert read(tab, ".bad, .failed") == []


@pytest.mark.parametrize("choice", ["*", "loop-crashed"])
def test_filtering_by_finding_keeps_a_scenario_that_failed_as_a_whole(tab, drills, choice):
    opened(tab, drills("first-block-only", *TWO_SCENARIOS)[0])
    tab.select_option("#by-finding", choice)
    assert read(tab, ".run .title") == ["empty-answer"]
    assert read(tab, ".run .finding .rule") == ["loop-crashed"]


def test_a_pytest_run_with_a_collection_error_is_red_and_says_why(tab, pytester):
    pytester.makepyfile(test_good="def test_good(messages_api): pass", test_broken="import no_such_module")
    run_here(pytester, "--messages-report=page.html", "--continue-on-collection-errors")
    assert heading_of(tab, pytester.path / "page.html") == ("failed", "red", "1 passed, 1 error")
    assert "No module named 'no_such_module'" in read(tab, ".run.failed .detail")[0]


def test_an_exception_and_an_error_at_teardown_have_their_reason_and_place(tab, pytester):
    pytester.makepyfile(
        test_two="""
        import json, pytest

        @pytest.fixture
        def database():
            yield
            raise OSError("the database is locked")

        def test_teardown(messages_api, database): pass

        def test_parsing(messages_api):
            json.loads("{")
        """
    )
    run_here(pytester, "--messages-report=page.html")
    opened(tab, pytester.path / "page.html")
    parsing, teardown = read(tab, ".run .detail")
    assert parsing.endswith('(char 1) --> test_two.py:11 json.loads("{")')
    assert teardown.startswith("OSError: the database is locked --> test_two.py:6")


def test_a_recording_whose_only_answer_is_a_401_is_not_called_clean(tab, tmp_path):
    refusal = {"type": "error", "error": {"type": "authentication_error", "message": "invalid x-api-key"}}
    recording = write(tmp_path / "r.yaml", vcrpy(entry(response=refusal, status=401)))
    cli("report", recording, "-o", tmp_path / "page.html")
    checked = cli("check", recording).stdout.strip()
    assert checked.endswith("1 file in which every answer is an error")
    assert heading_of(tab, tmp_path / "page.html") == ("only errors", "grey", checked)


def test_a_program_that_crashed_under_run_has_its_traceback(tab, tmp_path):
    (tmp_path / "agent.py").write_text("settings = {}\nsettings['region']\n")
    command = "--", sys.executable, tmp_path / "agent.py"
    result = cli("run", "parallel-site-check", "--report", tmp_path / "page.html", *command)
    assert "KeyError: 'region'" in result.stderr
    opened(tab, tmp_path / "page.html")
    [reason] = read(tab, ".detail")
    assert 'agent.py", line 2' in reason
    assert reason.endswith("KeyError: 'region'")


def test_each_cause_of_a_rule_is_listed_with_its_own_tests(tab, tmp_path):
    sections = []
    for title, id in [("north", "toolu_north"), ("south", "toolu_south"), ("north again", "toolu_north")]:
        post((api := replay.MessagesAPI()).url, body(user(tool_result(id))))
        sections.append(section_of(api, title))
    write_page(tmp_path / "page.html", "Three tests", sections)
    opened(tab, tmp_path / "page.html")
    assert read(tab, ".index .head") == ["rejected tool-result-orphan 3 places"]
    north, south = read(tab, ".index .cause")
    assert ["toolu_north" in north, "north again:" in north, "south" in north] == [True, True, False]
    assert ["toolu_south" in south, "south:" in south, "north" in south] == [True, True, False]


def test_two_changes_to_one_field_are_two_causes(tab, tmp_path):
    turn = {"request": body(system="Be brief."), "response": ["Hello."]}
    (tmp_path / "own.json").write_text(json.dumps({"version": 1, "origin": "scripted", "turns": [turn]}))
    sections = []
    for word in ("kind", "thorough"):
        post((api := replay.MessagesAPI(tmp_path / "own.json")).url, body(system=f"Be {word}."))
        sections.append(section_of(api, word))
    write_page(tmp_path / "page.html", "Two tests", sections)
    opened(tab, tmp_path / "page.html")
    assert read(tab, ".gist") == [f'the system prompt changed ("brief" -> "{word}")' for word in ("kind", "thorough")]


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """One prompt is folded inside a word, and one at the end of a line. The third has a system prompt."""
    api = replay.MessagesAPI().reply_with(lambda _: "Noted.", repeat=True)
    post(api.url, body("x" * 590 + " tower scaffolding is up " + "y" * 200))
    post(api.url, body("A row.\n" * 7 + "the crane\narrives today\n" + "A row.\n" * 30 + "Signed off."))
    post(api.url, body("Short.", system="Mind the asbestos."))
    file = tmp_path_factory.mktemp("folded") / "page.html"
    write_page(file, "Folded", [section_of(api)])
    return file


@pytest.mark.parametrize(
    ("phrase", "requests", "open_folds"),
    [
        ("tower scaffolding is", ["s1-r1"], 1),
        ("crane arrives", ["s1-r2"], 1),
        ("signed off", ["s1-r2"], 1),
        ("asbestos", ["s1-r3"], 1),
        ("the crane", ["s1-r2"], 0),
        ("more characters", [], 0),
    ],
)
def test_the_text_filter_reads_through_folds_and_opens_those_that_hide_a_match(
    tab, folded, phrase, requests, open_folds
):
    opened(tab, folded)
    tab.keyboard.type(f"/{phrase}")
    assert shown_requests(tab) == requests
    assert len(read(tab, "details[open]")) == open_folds
    tab.click("#clear")
    assert read(tab, "details[open]") == []


def test_the_count_follows_a_link_to_a_hidden_request(tab, survey):
    opened(tab, survey)
    tab.select_option("#by-tool", "rare")
    assert read(tab, "#shown") == ["2 of 42 shown"]
    tab.click(".usage a[href='#s1-r3'] .c2")
    assert read(tab, "#shown") == ["3 of 42 shown"]


def test_show_all_turns_off_the_filters_of_runs_too(tab, suite):
    opened(tab, suite)
    tab.click("#only-failed")
    tab.click("#filter")
    tab.keyboard.type("wrong")
    assert read(tab, ".run .title") == ["wrong-id"]
    tab.click("#clear")
    assert len(read(tab, ".run .title")) == 5
    assert read(tab, "#clear") == []


def settled(tab, measure):
    """A browser moves through its history in its own time."""
    values = [None, measure()]
    while values[-1] != values[-2]:
        time.sleep(0.3)
        values.append(measure())
    return values[-1]


@pytest.mark.parametrize(
    ("fragment", "tool", "link"),
    [("", "", "#s1-r20 .call a"), ("#s1-r3", "", "#s1-r20 .call a"), ("", "rare", "#s1-r30 .result a")],
    ids=["plain", "after another link", "to a hidden request above"],
)
def test_back_returns_to_the_link_that_was_followed(tab, survey, fragment, tool, link):
    opened(tab, survey, fragment)
    tab.select_option("#by-tool", tool)
    top = f"document.querySelector('{link}').getBoundingClientRect().top"
    tab.evaluate(f"document.querySelector('{link}').scrollIntoView({{block: 'center'}})")
    before = settled(tab, lambda: tab.evaluate(top))
    tab.click(link)
    assert settled(tab, lambda: tab.evaluate(top)) != pytest.approx(before, abs=2)
    tab.go_back()
    assert settled(tab, lambda: tab.evaluate(top)) == pytest.approx(before, abs=2)


def test_keys_work_while_a_dropdown_has_the_focus(tab, survey):
    for key, focused in (("j", "s1-r30"), ("/", "by-text")):
        opened(tab, survey)
        tab.select_option("#by-tool", "rare")
        tab.evaluate("document.getElementById('by-tool').focus({preventScroll: true})")
        tab.evaluate("scrollTo(0, 0)")
        assert after_keys(tab, key) == focused
        assert shown_requests(tab) == ["s1-r30", "s1-r31"]


def test_on_a_phone_every_link_and_control_is_large_enough_to_tap(tab, suite):
    small = """[...document.querySelectorAll('a:not(svg a), button, select, summary, label, [type=search]')]
        .filter((each) => each.checkVisibility())
        .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44).map((each) => each.outerHTML)"""
    size = tab.evaluate("({width: outerWidth, height: outerHeight})")
    tab.set_viewport_size({"width": 390, "height": 800})
    try:
        opened(tab, suite)
        tab.click("#expand")
        assert tab.evaluate(small) == []
    finally:
        tab.set_viewport_size(size)


@needs_recordings
def test_a_page_from_a_real_recording(tab, tmp_path):
    recording = RECORDINGS / "pydantic__pydantic-ai" / "models__test_anthropic__test_anthropic_web_search_tool.yaml"
    cli("report", recording, "-o", tmp_path / "page.html")
    opened(tab, tmp_path / "page.html")
    assert after_keys(tab, "/san francisco\nj") == "s1-r1"
    tab.select_option("#by-tool", "web_search")
    assert "s1-r1" in shown_requests(tab)
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_the_screenshot_script_makes_a_small_picture(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "screenshot_report.py", tmp_path / "shot.png"], check=True)
    picture = (tmp_path / "shot.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert 20_000 < len(picture) < 200_000
