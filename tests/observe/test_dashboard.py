"""The dashboard in a real browser, and its metrics."""

import json
import os
import re
import shutil
import socket
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import need, until, workyard


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        # Nothing but loopback can be reached, whatever the browser itself would like to fetch.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def page(browser):
    """Fails the test on any script error, blocked content, or request to another server."""
    page, troubles, places = browser.new_page(), [], set()
    page.set_default_timeout(60_000)
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message))
    page.on(
        "request", lambda request: request.url.startswith("http") and places.add(request.url.split("/")[2])
    )
    yield page
    page.close()
    assert not troubles
    assert len(places) <= 1


@pytest.fixture
def dashboard(processes):
    def start(*words):
        server = processes.workyard("dashboard", *words)
        return until(lambda: re.search(r"http://127\.0\.0\.1:\S+(?=\n)", server.output()))[0]

    return start


def get(address, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(address, headers=headers)) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code


def shows(page, part, text):
    page.locator(part, has_text=text).first.wait_for()


def check_finished_run(page):
    shows(page, "#overview", "5 of 5 tasks ended, 3 failed")
    shows(page, "#categories", "<b>fit</b>")
    shows(page, "#failures pre", "<img src=x onerror=document.title='ran'></script>[bold]\\x1b[31m")
    shows(page, "#plot-tasks .legend", "2 succeeded")
    assert page.locator("#timeline rect").count() == 1
    assert page.locator("#doctor").inner_text()
    page.locator("#failures a").click()
    shows(page, "#task", "Attempt 2 on")
    assert page.title() == "scan · Workyard" and not page.locator("img").count()


def test_a_finished_run_is_shown_as_text_and_saved_as_one_file(finished, dashboard, page, cli):
    page.goto(dashboard())
    page.get_by_role("link", name="scan").click()
    check_finished_run(page)
    page.get_by_label("Task id").fill("77")
    page.get_by_role("button", name="Show").click()
    shows(page, "#task", "scan has no task 77")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as one file").click()
    download.value.save_as("all.html")
    cli("dashboard", "scan", "--save", "one.html")
    shutil.rmtree(".workyard")
    for address in ("one.html", "all.html#run=scan"):
        page.goto(f"{Path.cwd().as_uri()}/{address}")
        check_finished_run(page)


def test_a_live_run_is_followed_to_its_end(live, dashboard, page):
    page.goto(dashboard("live"))
    shows(page, "#tasks", "echo begun a")
    shows(page, "#workers", "active")
    Path("go").touch()
    shows(page, "#state", "finished")
    shows(page, "#overview", "100%")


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
    for route in ("", "metrics", "picture", "listing", "saved", "task?id=1", "?token=wrong", "?token=%C3%A9"):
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
