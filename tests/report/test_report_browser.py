"""The page in headless Chromium, opened as a file."""

import os
import shutil
import subprocess
import sys

import pytest
from report_pages import HOSTILE, hostile_run, long_run, played, section_of
from support import ROOT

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


def test_420_requests_give_a_page_little_larger_than_their_history(visit, tmp_path):
    api = long_run(420)
    history = sum(len(prefix.message.encoded) for prefix in api._run.exchanges[-1].prefix.tail())
    write_report(tmp_path / "page.html", "long", [section_of(api)])
    assert 2_000_000 < history < (tmp_path / "page.html").stat().st_size < 1.5 * history
    page = visit(tmp_path / "page.html", "#s1-r420")
    sync_api.expect(page.locator("#s1-r420")).to_be_in_viewport()
    page.click(".usage a[href='#s1-r300']")
    sync_api.expect(page.locator("#s1-r300")).to_be_in_viewport()
    assert page.locator(".step").count() == 420


def test_the_screenshot_script_makes_a_small_picture(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "screenshot_report.py", tmp_path / "shot.png"], check=True)
    picture = (tmp_path / "shot.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert 20_000 < len(picture) < 200_000
