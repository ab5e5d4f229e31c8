"""The page in headless Chromium, opened as a file. What a reader does to get around it is tried in Firefox too."""

import os
import shutil
import subprocess
import sys

import pytest
from firefox import FIREFOX, firefox_page
from report_pages import HOSTILE, hostile_run, long_run, played, section_of
from support import RECORDINGS, ROOT, body, cli, echo, needs_recordings, post, results_for, tool, user

import replay
from replay.report.page import write_report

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
    sections = [section_of(played("parallel-site-check", bug), bug, "failed") for bug in bugs]
    sections.append(section_of(played("programmatic-with-pause"), "programmatic", "passed"))
    file = tmp_path_factory.mktemp("suite") / "page.html"
    write_report(file, "A suite", sections)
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
    write_report(tmp_path / "page.html", HOSTILE, [section_of(hostile_run(), HOSTILE, HOSTILE)])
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
    write_report(tmp_path / "page.html", "w" * 300, [section_of(hostile_run("w" * 300))])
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
    write_report(tmp_path / "page.html", "long", [section_of(api)])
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
    write_report(file, "Survey", [section_of(api)])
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
