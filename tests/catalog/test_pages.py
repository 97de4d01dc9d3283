"""The catalog's pages in a browser."""

# ruff: noqa: F401, F811 (the fixtures are the dashboard tests' own)

from tests.catalog.conftest import NAME
from tests.observe.conftest import browser, page, shows


def test_the_pages_show_a_managers_history_by_keyboard_on_a_phone_in_the_dark(reported, page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.emulate_media(color_scheme="dark")
    fits = "document.documentElement.scrollWidth <= innerWidth"
    page.goto(f"http://{reported.address}/")
    assert page.evaluate(fits) and page.inner_text("td[data-name=failed]") == "7"
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 28)"
    for _ in range(page.locator("a").count()):
        page.keyboard.press("Tab")
    assert page.inner_text(":focus") == NAME
    page.keyboard.press("Enter")
    shows(page, ".fields", "2023-11-14 22:13:20 UTC")
    assert page.evaluate(fits) and page.locator("svg").count() == 2
    assert page.locator("td[data-name=succeeded]").all_inner_texts() == ["63", "3"]
    page.locator("td[data-name=time] a").last.click()
    shows(page, ".fields tr:has-text('tasks_waiting')", "90")
    page.click("nav >> text=now")
    shows(page, ".fields tr:has-text('tasks_waiting')", "30")
