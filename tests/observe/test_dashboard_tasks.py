"""The dashboard's list of tasks, their output and their timeline, in a real browser."""

import csv
from pathlib import Path

from tests.harness import until
from tests.observe.conftest import MARKUP, WAIT, shows


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.suggested_filename, Path(download.value.path()).read_text("utf-8-sig")


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_failures_lead_to_their_tasks_and_output_by_keyboard_on_a_phone(finished, dashboard, page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(dashboard("scan"))
    page.get_by_role("link", name="list them all").press("Enter")
    shows(page, "#pager", "3 of 5 tasks")
    name, text = downloaded(page, page.get_by_role("link", name="Save as CSV"))
    assert name == "scan-tasks.csv" and [row["id"] for row in csv.DictReader(text.splitlines())] == [*"345"]
    page.get_by_label("Kind of failure").select_option("")
    page.get_by_label("Search").press_sequentially("out 4 -le", delay=40)
    shows(page, "#pager", "1 of 5 tasks")
    assert page.get_by_label("Search").input_value() == "out 4 -le" and fits_the_screen(page)
    page.get_by_role("link", name="4", exact=True).press("Enter")
    shows(page, "article:nth-of-type(2) .stdout", "out 4")
    assert downloaded(page, page.locator(".stderr a").first) == ("scan-4-1-stderr.txt", MARKUP + "\n")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda address: "task=4" not in address)
    assert page.evaluate("document.activeElement.textContent") == "4"

    page.get_by_role("link", name="Time", exact=True).press("Enter")
    shows(page, "#spreads h3", "<b>fit</b>8 attempts")
    bars = page.locator("#task-timeline")
    assert (bars.locator("rect.good").count(), bars.locator("rect.bad").count()) == (2, 6)
    assert fits_the_screen(page)
    bars.locator("rect.good").first.dispatch_event("click")
    shows(page, ".stdout", "108,894 bytes")
    assert page.locator(".stdout pre").text_content().split() == [str(n) for n in range(1, 20001)]
    assert not page.locator("img").count()


def test_output_is_followed_while_it_runs_unless_the_reader_scrolls_back(processes, dashboard, page):
    wait_for = WAIT.replace("go", "$gate")
    step = f"{wait_for}; echo $gate; [ $gate != most ] || seq 99999"
    command = f"seq {{}}; for gate in more most go; do {step}; done"
    run = processes.workyard("run", "--name", "live", command, ":::", 200, 300)
    until(lambda: Path(".workyard/live/journal").exists())
    processes.workyard("worker", "live", "--cores", 1)
    page.goto(dashboard("live") + "#view=tasks&state=waiting")
    shows(page, "#pager", "1 of 2 tasks")
    page.get_by_label("State").select_option("running")
    page.get_by_role("link", name="1", exact=True).click()
    shows(page, ".stdout pre", "200")
    pane = page.locator(".stdout pre").first
    assert pane.evaluate("pane => pane.scrollTop") > 1000
    pane.focus()
    pane.evaluate("pane => pane.scrollTop = 50")
    Path("more").touch()
    shows(page, ".stdout pre", "more")
    Path("most").touch()
    shows(page, "[aria-label='The end of stdout']", "99999")
    Path("go").touch()
    shows(page, "#task h2", "succeeded")
    shows(page, "[aria-label='The end of stdout']", "go")
    assert pane.evaluate("pane => [pane.scrollTop, pane === document.activeElement]") == [50, True]
    assert run.wait() == 0
