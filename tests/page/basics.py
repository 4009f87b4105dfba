"""Works the HTML report of examples/pipeline.cu in headless Chromium, as a user would.

Usage: basics.py PAGE.html TEXT
TEXT must be shown as it is.
"""

import re
import sys

from browsing import assert_nothing_is_clipped, chromium_page, menu, visit
from playwright.sync_api import Page, expect


def paper_colour(page: Page) -> str:
    return str(page.evaluate("getComputedStyle(document.body).backgroundColor"))


def check_contents(page: Page, text: str) -> None:
    worst = page.locator("#summary li")
    expect(worst.nth(0)).to_contain_text("pipeline.cu:23")
    expect(worst.nth(1)).to_contain_text("pipeline.cu:13")
    expect(page.locator("#source")).to_contain_text("This warp takes 32 wavefronts, and the ideal is 1.")
    expect(page.locator(".listing")).to_contain_text(text)
    expect(page.locator("#flow tr", has_text="allocation 2")).to_contain_text("transpose (launch 1)fold (launch 2)")
    page.get_by_role("button", name="allocation 3").click()
    page.reload()
    expect(page.locator("#memory")).to_contain_text("Kernels never touch 16,384 of its 32,768 bytes.")
    menu(page, "Launch").select_option(label="launch 2: fold")
    expect(page.locator("#source tbody tr")).to_have_count(2)


def check_kernels_and_remarks(page: Page) -> None:
    table = page.get_by_role("table", name="Kernels")
    # Nothing was timed, so there is no column for it.
    headings = "kernel launches registers spills shared occupancy lanes traffic/launch footprint"
    expect(table.locator("th")).to_have_text(headings.split())
    expect(table.locator("td:first-child")).to_have_text(["weigh", "transpose", "fold"])
    registers = re.compile(r"^[1-9]\d*$")
    transpose: list[str | re.Pattern[str]] = ["transpose", "1", registers, "0 B", "4.00 KiB", "100%", "32.0"]
    expect(table.locator("tr", has_text="transpose").locator("td")).to_have_text(transpose + ["32.00 KiB"] * 2)
    expect(table.locator("tr", has_text="fold").locator("td").last).to_have_text("16.00 KiB (1.5x)")

    remarks = page.locator("#summary li")
    expect(remarks).to_have_count(3)
    tried, untried, reuse = remarks.all()
    prediction = "Predicted: all accesses to `tile` then take 256 wavefronts in place of 4,224"
    expect(tried).to_contain_text(prediction)
    expect(untried).not_to_contain_text("Predicted")
    expect(reuse).to_contain_text("Reuse: in fold, its blocks load bytes that those of transpose have just moved")
    expect(reuse).to_contain_text("Cure: a fused kernel")
    reuse.get_by_role("button").click()
    expect(page.locator(".listing :focus")).to_contain_text("grid[i] += turned[i];")
    tried.get_by_role("button").click()
    expect(page.locator(".detail")).to_contain_text(prediction)
    assert_nothing_is_clipped(page)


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
    assert "line=14" in page.url, page.url
    tab_to(page, "kernel")
    page.keyboard.press("Enter")
    expect(page.locator("#source tbody tr").first).to_contain_text("fold")


def main(path: str, text: str) -> None:
    with chromium_page() as page:
        visit(page, path)
        light_paper = paper_colour(page)
        check_contents(page, text)
        visit(page, path)
        check_kernels_and_remarks(page)
        page.emulate_media(color_scheme="dark")
        visit(page, path)
        assert paper_colour(page) != light_paper, "the dark page looks like the light one"
        check_keyboard(page)
        assert page.locator("img").count() == 0, "source text became markup"


if __name__ == "__main__":
    main(*sys.argv[1:])
