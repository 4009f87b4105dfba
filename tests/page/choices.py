"""The page shows what is chosen, and nothing that only looks like it.

Usage: choices.py PAGE.html
The page is of testdata/page/lookalikes.cu, from whose source the expected values follow.
"""

import re
import sys
from urllib.parse import urlsplit

from browsing import assert_nothing_is_clipped, chromium_page, line_of, menu, visit
from playwright.sync_api import Locator, Page, expect


def line(label: str) -> int:
    return line_of("testdata/page/lookalikes.cu", f"// {label}")


def figures(page: Page) -> Locator:
    return page.locator("#source tbody tr")


def expect_view(page: Page, kernel: str, launch: str, rows: int) -> None:
    expect(menu(page, "Kernel").locator(":checked")).to_have_text(kernel)
    expect(menu(page, "Launch").locator(":checked")).to_have_text(launch)
    expect(figures(page)).to_have_count(rows)


def check_the_address_holds_the_view(page: Page, path: str) -> None:
    # `wide` has a global and a shared access on each of four lines. The other kernels have eight rows together.
    def expect_all_that_was_chosen() -> None:
        expect_view(page, "wide", "launch 6: wide", 8)
        expect(page.locator("#source [aria-sort=ascending]")).to_have_text("line")
        expect(figures(page).first).to_contain_text(f"lookalikes.cu:{line('in order')}")
        expect(page.locator(".listing [aria-current=true]")).to_contain_text("// paired")

    page.locator("#source th").get_by_role("button", name="line").click()
    menu(page, "Kernel").select_option("wide")
    menu(page, "Launch").select_option(label="launch 6: wide")
    page.locator(".listing button", has_text="// paired").click()
    page.get_by_role("link", name="Data flow").click()
    expect_all_that_was_chosen()
    shared = "#" + urlsplit(page.url).fragment
    page.reload()
    expect_all_that_was_chosen()
    page.goto("about:blank")
    page.go_back()
    expect_all_that_was_chosen()
    for _ in ("section", "line", "launch"):
        page.go_back()
    expect_view(page, "wide", "all", 8)
    page.go_back()
    expect_view(page, "all", "all", 16)
    page.go_forward()
    expect_view(page, "wide", "all", 8)
    visit(page, path, shared)
    expect_all_that_was_chosen()
    expect(page.get_by_role("heading", name="Data flow")).to_be_in_viewport()


def check_a_foreign_address_is_told(page: Page, path: str) -> None:
    visit(page, path, "#kernel=<img src=x>&launch=999&sort=nothing&line=x&memory=length")
    expect(page.locator("#source")).to_contain_text("This page has no kernel <img src=x> and no launch 999.")
    expect_view(page, "all", "all", 16)


def check_each_launch_has_its_own_warp(page: Page) -> None:
    detail = page.locator(".detail")
    menu(page, "Kernel").select_option("strided")
    # 32 floats fill 4 sectors. With a stride of 2 they span 8, and with one of 32 each has its own.
    for launch, sectors, lane_distance in ((0, 4, None), (1, 32, 128), (2, 8, 8)):
        menu(page, "Launch").select_option(label=f"launch {launch}: strided")
        expect(detail).to_contain_text(f"In launch {launch}: 1 request, {sectors} sectors against an ideal of 4")
        expect(detail).to_contain_text(f"This warp moves {sectors} sectors")
        expect(detail.get_by_role("img", name="This warp").locator(".wasted")).to_have_count(sectors)
        if lane_distance:
            expect(detail).to_contain_text(f"are {lane_distance} bytes apart")
        else:
            expect(detail).not_to_contain_text("Cure")


def check_links_open_their_own_row(page: Page) -> None:
    headings = page.locator(".detail h3")
    at_walk = f"testdata/page/lookalikes.cu:{line('walk')}"
    for kernel in ("walk<10>", "walk<1>"):
        figures(page).filter(has_text=kernel).get_by_role("button").click()
        expect(headings).to_have_text([f"{at_walk}: global store in {kernel}"])
    page.get_by_role("button", name="Show 2 more rows of other kernels").click()
    expect(headings).to_have_count(3)
    # The menus must not keep a link of the summary from the figures that stand beside it.
    menu(page, "Kernel").select_option("walk<1>")
    page.locator("#summary li", has_text="walk<10>").get_by_role("button").click()
    expect(headings).to_have_text([f"{at_walk}: global store in walk<10>"])
    menu(page, "Launch").select_option(label="launch 0: strided")
    page.locator("#summary li", has_text="in strided").get_by_role("button").click()
    expect(page.locator(".detail")).to_contain_text("In all launches: 3 requests, 44 sectors")
    # The shared load of this line wastes more, and would come first.
    shuffled = figures(page).filter(has_text=f":{line('shuffled')}")
    shuffled.filter(has_text="global").get_by_role("button").click()
    expect(headings.first).to_contain_text("global store in wide")


def check_banks_are_drawn_by_group(page: Page) -> None:
    menu(page, "Kernel").select_option("wide")
    # Lanes with a float4 are served by eights. Shuffled, each eight meet in two places of the banks, four deep, so
    # 6 lanes of 8 wait, with 4 words each. Paired lanes want 16 doubles, and those are served at once.
    for label, wavefronts, ideal, waiting_words in (
        ("in order", 4, 4, 0),
        ("shuffled", 16, 4, 96),
        ("paired", 1, 1, 0),
    ):
        page.locator(".listing button", has_text=f"// {label}").click()
        banks = page.get_by_role("img", name=re.compile(f"takes {wavefronts} wavefronts?, and the ideal is {ideal}"))
        expect(banks.locator(".wavefront")).to_have_count(wavefronts)
        expect(banks.locator(".conflict")).to_have_count(waiting_words)


def check_names_stay_apart(page: Page) -> None:
    for library in ("first", "second"):
        place = figures(page).filter(has=page.get_by_role("cell", name=library, exact=True)).get_by_role("button")
        expect(place).to_have_text(f"…/{library}/a_library_with_a_long_name/detail/kernels.cuh:3")
    for operation, sectors in (("Twice", 8), ("Thrice", 12)):
        menu(page, "Kernel").select_option(f"for_each<…{operation}…>")
        expect(figures(page)).to_have_count(1)
        expect(page.locator(".detail")).to_contain_text(f"1 request, {sectors} sectors")
        expect(page.locator(".detail details")).to_contain_text(re.compile(f"a_library.*, {operation}>"))
    menu(page, "Kernel").select_option(label="all")
    expect(page.locator("#summary li", has_text="for_each")).to_contain_text("in for_each<…Thrice…> take 12 sectors")
    expect(page.locator(".heat-legend")).to_contain_text(re.compile("bytes used.*bytes wasted"))
    assert_nothing_is_clipped(page)


def check_short_lists_say_so(page: Page) -> None:
    # `second` has 110 of the 120 launches. Six rows waste: strided, two walks, the shuffled load and both for_each.
    expect(page.locator("#summary")).to_contain_text("this page has 110 of 120 launches")
    expect(page.locator("#source")).to_contain_text("The menu has 110 of 120 launches")
    expect(page.locator("#summary")).to_contain_text("1 more row wastes traffic")


def main(path: str) -> None:
    with chromium_page() as page:
        visit(page, path)
        check_short_lists_say_so(page)
        check_names_stay_apart(page)
        check_links_open_their_own_row(page)
        check_each_launch_has_its_own_warp(page)
        check_banks_are_drawn_by_group(page)
        check_a_foreign_address_is_told(page, path)
        visit(page, path)
        check_the_address_holds_the_view(page, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
