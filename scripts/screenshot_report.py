"""Makes the README's picture: the report on examples/broken_agent.py.

Usage: python scripts/screenshot_report.py [FILE.png]. It needs Playwright, and Chromium on PATH or in CHROMIUM.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def write_page(file: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")}
    run = [sys.executable, "-m", "replay", "run", "parallel-site-check", "--report", str(file)]
    agent = [sys.executable, "examples/broken_agent.py"]
    result = subprocess.run([*run, "--", *agent], cwd=ROOT, env=environment, capture_output=True, text=True)
    if "tool-result-missing" not in result.stderr or not file.exists():
        sys.exit(f"the broken agent did not fail as it should:\n{result.stderr}")


def main(picture: Path) -> None:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("Chromium is not on PATH, and CHROMIUM names no other")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "report.html")
        write_page(file)
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 960, "height": 600}, color_scheme="light", offline=True)
        page.goto(file.as_uri())
        # The timeline says the most, and the whole page would fill two screens of the README.
        top, bottom = page.evaluate(
            """[document.querySelector(".conversation").getBoundingClientRect().top,
                document.querySelector(".timeline").getBoundingClientRect().bottom]"""
        )
        clip = {"x": 0, "y": top - 16, "width": 960, "height": bottom - top + 36}
        page.screenshot(path=picture, full_page=True, clip=clip)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "report.png")
