"""Render notebooks to static HTML and to page-sized pictures, for `run_lessons.py --png`.

Needs the `render` extra and Chromium on the PATH. With Debian's libjs-mathjax, maths renders without a network.
"""

import shutil
import sys
from pathlib import Path

from nbconvert import HTMLExporter
from playwright.sync_api import Page, sync_playwright

PAGE_WIDTH, PAGE_HEIGHT, OVERLAP = 1100, 1500, 40
LOCAL_MATHJAX = Path("/usr/share/javascript/mathjax/MathJax.js")
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
WAIT_FOR_MATHS = """() => new Promise(done => window.MathJax ? MathJax.Hub.Queue(() => done(true)) : done(false))"""


def write_html(lesson: Path, target: Path, theme: str) -> None:
    exporter = HTMLExporter(theme=theme, require_js_url="")
    if LOCAL_MATHJAX.exists():
        exporter.mathjax_url = f"{LOCAL_MATHJAX.as_uri()}?config=TeX-AMS_SVG"
    html, _ = exporter.from_filename(str(lesson))
    target.write_text(html, encoding="utf-8")


def photograph(page: Page, html: Path, unfold: bool) -> int:
    """Save the page in slices beside its HTML file, and return how many there are."""
    page.goto(html.resolve().as_uri(), timeout=0)
    if unfold:
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    if not page.evaluate(WAIT_FOR_MATHS):
        print("MathJax did not load, so maths shows as TeX. On Debian: apt-get install libjs-mathjax")
    for old in html.parent.glob(f"{html.stem}-[0-9][0-9].png"):
        old.unlink()
    tops = range(0, page.evaluate("document.documentElement.scrollHeight") - OVERLAP, PAGE_HEIGHT - OVERLAP)
    for number, top in enumerate(tops, start=1):
        area = {"x": 0, "y": top, "width": PAGE_WIDTH, "height": PAGE_HEIGHT}
        page.screenshot(path=html.with_name(f"{html.stem}-{number:02}.png"), clip=area, full_page=True, timeout=0)
    return len(tops)


def find_chromium() -> str:
    chromium = next(filter(None, map(shutil.which, BROWSERS)), None)
    if chromium is None:
        sys.exit("This needs Chromium on the PATH. On Debian: apt-get install chromium libjs-mathjax")
    return chromium


def render_lessons(lessons: list[Path], folder: Path, *, dark: bool, unfold: bool) -> None:
    chromium = find_chromium()
    theme = "dark" if dark else "light"
    folder.mkdir(parents=True, exist_ok=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": PAGE_WIDTH, "height": PAGE_HEIGHT}, color_scheme=theme)
        for lesson in lessons:
            html = folder / f"{lesson.stem}-{theme}.html"
            write_html(lesson, html, theme)
            count = photograph(page, html, unfold)
            print(f"{folder / html.stem}-01.png to -{count:02}.png", flush=True)
        browser.close()
