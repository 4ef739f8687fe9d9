"""The page in real Chromium, and the steps that a person takes on it."""

import csv
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
QUICK_EMBEDDER = ("--embedder", "openai:words")
FLAG_OR_COMMAND = re.compile(r"(?<![\w-])--[a-z]|mentee [a-z]+ [a-zA-Z]|command line|zero_shot|EP_CRIT")
TASK = "/v1/tasks/tickets"
TROUBLES = {
    "billing": ("I was charged twice for", "Please refund"),
    "shipping": ("My parcel never arrived with", "The courier lost"),
    "bug": ("The app crashes when I open", "A blank screen hides"),
}
THINGS = ("the lamp", "my boots", "a kettle", "the desk")
ROWS = [
    (f"{opening} {thing}", team)
    for thing in THINGS
    for team, openings in TROUBLES.items()
    for opening in openings
]

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_TIMEOUT = 30_000

expect.set_options(timeout=_TIMEOUT)


@contextmanager
def chromium():
    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, paths), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=_QUIET, chromium_sandbox=not is_root)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser):
    """Fails if a script throws, or if anything is fetched from beyond loopback."""
    problems = []

    def check(request):
        if "//127.0.0.1" not in request.url and not request.url.startswith("data:"):
            problems.append(request.url)

    with browser.new_context(viewport=DESKTOP, locale="en-GB") as context:
        page = context.new_page()
        page.set_default_timeout(_TIMEOUT)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", check)
        yield page
    assert problems == []


def go(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view, exact=True).click()
    expect(page.get_by_role("link", name=view, exact=True).first).to_have_attribute("aria-current", "page")
    expect(page.get_by_role("heading", level=1)).to_be_visible()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def see(page, text):
    """Waits for a text, and checks that the screen then fits its width and speaks in its own words."""
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert not FLAG_OR_COMMAND.search(page.locator("main").inner_text())


def tab_to(page, target):
    expect(target).to_be_enabled()
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the Tab key never reaches {target}")


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return path


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").first.click()
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


def teach(api, rows, task="tickets", **options):
    examples = [{"input": text, "label": label} for text, label in rows]
    body = {"examples": examples, "max_critiques": 0} | options
    api.finished(api("POST", f"/v1/tasks/{task}/learn", body, 202))


def labels_in(api, task="tickets"):
    found = api("GET", f"/v1/tasks/{task}/lessons?limit=500")["lessons"]
    return {str(lesson["input"]): lesson["label"] for lesson in found}


def start_task(page, name, file):
    page.get_by_label("Examples").set_input_files(file)
    page.get_by_label("Name of the task").fill(name)
    page.get_by_label("What is the task?").fill(name)
    press(page, "Learn")


def answer_to(page, text):
    go(page, "Try")
    page.get_by_label("Input").fill(text)
    press(page, "Answer")
    return page.locator("#answer")


def card_text(page):
    return page.locator("#input").inner_text()
