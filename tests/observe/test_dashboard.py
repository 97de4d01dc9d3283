"""The dashboard in a real browser, and its metrics."""

import itertools
import json
import os
import shutil
import socket
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.harness import until, workyard
from tests.observe.conftest import shows


def get(address, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(address, headers=headers)) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code


def check_finished_run(page):
    shows(page, "#overview", "5 of 5 tasks ended, 3 failed")
    shows(page, "#state .bad", "finished with failures")
    shows(page, "#failures summary", f"on {socket.gethostname()}")
    shows(page, "#categories", "<b>fit</b>")
    shows(page, "#failures pre", "<img src=x onerror=document.title='ran'></script>[bold]\\x1b[31m")
    shows(page, "#plot-tasks .legend", "2 succeeded")
    assert page.locator("#timeline rect").count() == 1
    assert page.locator("#doctor").inner_text()
    page.get_by_role("link", name="task 3").click()
    shows(page, "#task", "Attempt 2 on")
    shows(page, "#task .stdout", "out 3")
    assert page.title() == "scan · Workyard" and not page.locator("img").count()


def test_a_finished_run_is_shown_as_text_and_saved_as_one_file(finished, dashboard, page, cli):
    workyard("run", "--name", "other", "--local-cores", 1, "echo private {} >&2; exit 1", ":::", "word")
    page.goto(dashboard())
    page.get_by_role("link", name="scan").click()
    check_finished_run(page)
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as one file").click()
    assert download.value.suggested_filename == "scan.html"
    download.value.save_as("scan.html")
    page.evaluate("location.hash = 'run=scan&task=77'")
    shows(page, "#task", "scan has no task 77")
    page.evaluate("location.hash = 'run=absent'")
    shows(page, "#trouble", "there is no run called 'absent'")
    assert not page.locator("main:visible").count() and not page.locator("#name").inner_text()
    cli("dashboard", "scan", "--save", "one.html")
    cli("dashboard", "--save", "latest.html")
    assert (
        "private word" in Path("latest.html").read_text()
        and "markup >&2" not in Path("latest.html").read_text()
    )
    shutil.rmtree(".workyard")
    for name in ("one.html", "scan.html"):
        assert "private word" not in Path(name).read_text()
        page.goto(Path(name).absolute().as_uri())
        shows(page, "#copy", "A copy, saved at 20")
        check_finished_run(page)


def test_a_live_run_is_followed_to_its_end_and_holds_still(live, dashboard, page):
    page.goto(dashboard("live"))
    shows(page, "#tasks", "echo begun a")
    shows(page, "#workers", "active")
    link = page.locator("#tasks a").element_handle()
    link.focus()
    page.locator("#categories td").first.evaluate("cell => getSelection().selectAllChildren(cell)")
    Path("go").touch()
    shows(page, "#state", "finished")
    shows(page, "#overview", "100%")
    assert link.evaluate("link => link === document.activeElement && !!link.closest('.outdated')")
    assert page.evaluate("getSelection().toString()") == "wait" and page.locator(".paused").count() == 1
    page.locator("#name").click()
    page.locator("#tasks a, .paused").first.wait_for(state="detached")


def test_rows_keep_focus_and_scroll_position_in_any_new_order(finished, dashboard, page):
    page.goto(dashboard("scan"))
    orders = ["".join(order) for size in (3, 4) for order in itertools.permutations("abcd", size)]
    seen = page.evaluate(
        """(orders) => {
          const row = (key) => html("pre", { "data-key": key, tabindex: 0 }, key + "\\n".repeat(99));
          const list = document.body.appendChild(html("div", { id: "rows" }));
          const draw = (order) => update("rows", order, () => [...order].map(row));
          draw("abcd");
          const focused = list.children[1];
          focused.focus();
          focused.scrollTop = 50;
          return orders.map((order) => {
            draw(order);
            const keys = [...list.querySelectorAll(":not(.outdated)")].map((each) => each.dataset.key);
            return [keys.join(""), focused === document.activeElement, focused.scrollTop];
          });
        }""",
        orders,
    )
    assert seen == [[order, True, 50] for order in orders]


def test_a_catalog_is_shown_with_the_doctor_s_findings(processes, dashboard, page):
    processes.workyard("catalog", "--port", 0, "--port-file", "port", "--bind", "127.0.0.1")
    address = f"127.0.0.1:{until(lambda: Path('port').exists() and Path('port').read_text().strip())}"
    record = {"type": "wq_master", "project": "<i>old</i>", "port": 9, "tasks_submitted": 500}
    record |= {"tasks_complete": 500, "tasks_done": 500, "tasks_failed": 500}
    with socket.socket(type=socket.SOCK_DGRAM) as update:
        update.sendto(json.dumps(record).encode(), ("127.0.0.1", int(address.split(":")[1])))
    until(lambda: '"failed": 500' in workyard("status", "--catalog", address, "--json").stdout)
    page.goto(dashboard("--catalog", address))
    page.get_by_role("link", name="<i>old</i>").click()
    shows(page, "#doctor", "critical")
    shows(page, "#state", "listed")


def test_metrics_and_every_other_route_need_the_token(finished, dashboard):
    root, token = dashboard("scan", "--token-file", "token").split("?token=")
    assert Path("token").read_text().strip() == token and os.stat("token").st_mode & 0o077 == 0
    for route in (
        "",
        "metrics",
        "picture",
        "listing",
        "saved",
        "task?id=1",
        "tasks.csv",
        "output.txt",
        "?token=wrong",
        "?token=%C3%A9",
    ):
        assert get(root + route) == 403
    families = text_string_to_metric_families(get(f"{root}metrics", Authorization=f"Bearer {token}"))
    values = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["workyard_up", "scan"] == 0
    assert values["workyard_tasks_ended_total", "failed", "scan"] == 3
    assert values["workyard_category_tasks_ended_total", "<b>fit</b>", "scan", "succeeded"] == 2
    assert values["workyard_attempts_total", "scan"] == 8
