"""A page that has only part of a run says so, and claims nothing about the rest.

Usage: omissions.py, in the folder where tests/suite/page.rs has put the pages.
"""

from browsing import assert_nothing_is_clipped, chromium_page, line_of, visit
from playwright.sync_api import Page, expect

ALL_IS_WELL = "No line wastes traffic"


def check_a_crash(page: Page) -> None:
    visit(page, "crashed.html")
    line = line_of("testdata/programs/trouble.cu", "*null = 1;")
    fault = page.locator("#summary .finding")
    expect(fault).to_contain_text(f"trouble.cu:{line}: global store of 4 bytes at 0x0, by trouble in launch 0")
    expect(fault).to_contain_text("to stop there: cudainstr debug")
    expect(page.locator("#summary")).not_to_contain_text(ALL_IS_WELL)
    fault.get_by_role("button").click()
    expect(page.locator(".listing :focus")).to_contain_text("*null = 1;")
    expect(page.locator(".listing :focus .mark")).to_have_text("!")
    expect(page.locator(".detail")).to_contain_text("at 0x0")
    assert_nothing_is_clipped(page)


def check_runs_that_measured_nothing(page: Page) -> None:
    for path, words in (("idle.html", "No kernel was recorded"), ("atomic.html", "No access passes the filters")):
        visit(page, path)
        expect(page.locator("#summary")).to_contain_text(words)
        expect(page.locator("#summary")).not_to_contain_text(ALL_IS_WELL)


def check_filters(page: Page) -> None:
    # In examples/pipeline.cu, `fold` wastes nothing and leaves the particles alone. `weigh` does neither.
    visit(page, "fold.html")
    expect(page.locator("#summary")).to_contain_text("counts only what --kernel=fold takes")
    expect(page.locator("#summary")).not_to_contain_text(ALL_IS_WELL)
    page.get_by_role("button", name="allocation 0").click()
    memory = page.locator("#memory")
    expect(memory).to_contain_text("counted here leave 65,536 of its 65,536 bytes alone. Others may touch them.")
    # `transpose` reads the grid that `weigh` stores.
    visit(page, "weigh.html")
    expect(memory).to_contain_text("Stores that no counted access reads")
    for claim in ("never", "untouched", "nothing reads"):
        expect(memory).not_to_contain_text(claim)
    expect(page.locator("#flow")).to_contain_text("--kernel=weigh")


def check_suppressions(page: Page) -> None:
    # examples/mistakes.cu has an overrun and a race.
    visit(page, "suppressed.html")
    expect(page.locator("#summary .finding")).to_have_count(1)
    expect(page.locator(".card", has_text="suppressed").locator("b")).to_have_text("1")
    expect(page.locator("#summary")).to_contain_text("`leak nowhere.cu` matches no finding")
    assert_nothing_is_clipped(page)


def main() -> None:
    with chromium_page() as page:
        check_a_crash(page)
        check_runs_that_measured_nothing(page)
        check_filters(page)
        check_suppressions(page)


if __name__ == "__main__":
    main()
