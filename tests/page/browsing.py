"""What the page's tests share: headless Chromium, and ways to find the parts of a page.

With SCREENSHOTS set to a folder, each page that is visited is also pictured there.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

DESKTOP = 1240
PHONE = 390


@contextmanager
def chromium_page() -> Iterator[Page]:
    """Fails at the end if a script failed, or a page asked for anything but itself."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        page = browser.new_page(viewport={"width": DESKTOP, "height": 900}, offline=True)
        troubles: list[str] = []
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: None if request.is_navigation_request() else troubles.append(request.url))
        try:
            yield page
        finally:
            assert not troubles, troubles


def visit(page: Page, path: str, fragment: str = "") -> None:
    """Loads the page afresh, as someone would who was sent its address."""
    page.goto("about:blank")
    page.goto(Path(path).resolve().as_uri() + fragment)
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{Path(path).stem}.png", full_page=True)


def menu(page: Page, name: str) -> Locator:
    return page.get_by_role("combobox", name=name)


def line_of(program: str, ending: str) -> int:
    """The number of the line of a program in the repository that ends so."""
    lines = (Path(__file__).parents[2] / program).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(ending))


def assert_nothing_is_clipped(page: Page) -> None:
    """Text must wrap or scroll, and a table must show its line numbers without scrolling."""
    find_clipped = """() => [...document.querySelectorAll("html, td, th, pre, li, h3, .card")]
        .filter((element) => element.scrollWidth > element.clientWidth + 1)
        .map((element) => `${element.tagName}: ${element.textContent.slice(0, 80)}`)"""
    find_cut_links = """() => [...document.querySelectorAll("td:first-child .link")]
        .filter((link) => link.getBoundingClientRect().right > link.closest(".scroll").getBoundingClientRect().right)
        .map((link) => link.textContent)"""
    for width in (PHONE, DESKTOP):
        page.set_viewport_size({"width": width, "height": 900})
        clipped = page.evaluate(find_clipped) + page.evaluate(find_cut_links)
        assert not clipped, f"at {width} pixels: {clipped}"
