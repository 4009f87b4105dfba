"""Works the HTML report of examples/pipeline.cu in headless Chromium, as a user would.

Usage: page.py PAGE.html TEXT [FOLDER]
TEXT must be shown as it is. With FOLDER, screenshots go there.
"""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright


def check_contents(page: Page, text: str) -> None:
    worst = page.locator("#summary li")
    expect(worst.nth(0)).to_contain_text("pipeline.cu:23")
    expect(worst.nth(1)).to_contain_text("pipeline.cu:13")
    expect(page.locator("#source")).to_contain_text("The busiest is asked for 32; spread evenly, it would be 1.")
    expect(page.locator(".listing")).to_contain_text(text)
    expect(page.locator("#flow tr", has_text="allocation 2")).to_contain_text("transpose (launch 1)fold (launch 2)")
    page.get_by_role("button", name="allocation 3").click()
    expect(page.locator("#memory")).to_contain_text("Kernels never touch 16,384 of its 32,768 bytes.")
    page.get_by_label("Launch", exact=False).first.select_option(label="launch 2: fold")
    expect(page.locator("#source tbody tr")).to_have_count(2)


def tab_to(page: Page, text: str) -> None:
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").endswith(text):
            return
    sys.exit(f"the Tab key never reaches {text}")


def check_keyboard(page: Page) -> None:
    tab_to(page, "pipeline.cu:13")
    page.keyboard.press("Enter")
    expect(page.locator("#source")).to_contain_text("This warp moves 16 sectors, 512 bytes, and uses 128 of them.")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".listing :focus")).to_contain_text("grid[i] = 2 * mass;")
    tab_to(page, "kernel")
    page.keyboard.press("Enter")
    expect(page.locator("#source tbody tr").first).to_contain_text("fold")


def main(path: str, text: str, folder: str = "") -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1240, "height": 900}, offline=True)
        address = Path(path).resolve().as_uri()
        troubles: list[str] = []
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: None if request.url == address else troubles.append(request.url))
        papers = []
        for is_dark in (False, True):
            page.emulate_media(color_scheme="dark" if is_dark else "light")
            page.goto(address)
            papers.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            if folder:
                page.screenshot(path=f"{folder}/{'dark' if is_dark else 'light'}.png", full_page=True)
            check_keyboard(page) if is_dark else check_contents(page, text)
        assert papers[0] != papers[1], "the dark page looks like the light one"
        assert page.locator("img").count() == 0, "source text became markup"
        assert not troubles, troubles


if __name__ == "__main__":
    main(*sys.argv[1:])
