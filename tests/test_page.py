"""The page in real Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, write_csv
from playwright.sync_api import expect, sync_playwright

from mentee import Example

HOSTILE = '<img src=x onerror="window.ran=1"><b>'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
]
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=20_000)


@pytest.fixture
def page():
    if not (
        browser_path := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        browser = driver.chromium.launch(
            executable_path=browser_path, args=[*QUIET, ONLY_LOOPBACK], chromium_sandbox=not is_root
        )
        page = browser.new_page()
        page.set_default_timeout(20_000)
        problems = []
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda it: "//127.0.0.1" in it.url or it.url.startswith("data:") or problems.append(it.url),
        )
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()
    assert problems == []


def go(page, view):
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(
        view.rstrip("s") if view != "Overview" else ""
    )


def start_task(page, name, examples, instruction):
    page.get_by_label("Labelled examples").set_input_files(write_csv("train.csv", examples))
    page.get_by_label("Name of the task").fill(name)
    page.get_by_label("What is the task?").fill(instruction)
    page.get_by_role("button", name="Learn").click()
    expect(page.get_by_text("Learning: done")).to_be_visible()


def answer_to(page, text):
    go(page, "Try")
    page.get_by_label("Input").fill(text)
    page.get_by_role("button", name="Answer").click()
    return page.locator("#answer")


def test_upload_learn_label_review_undo_and_a_changed_answer(serve, page):
    api = serve()
    page.goto(api.url)
    start_task(page, "tickets", TICKETS, "Route it.")
    Path("new.csv").write_text("text\nMy quokka parcel is late\n")
    page.get_by_label("File to label").set_input_files("new.csv")
    page.get_by_role("button", name="Label it").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "new-labelled.csv"
    assert "late,shipping," in download.value.path().read_text()

    go(page, "Review")
    for key, outcome in (("a", "Nothing is waiting"), ("u", "quokka")):
        page.keyboard.press(key)
        expect(page.get_by_text(outcome)).to_be_visible()
    assert api("GET", "/v1/tasks/tickets")["lessons"] == 6
    page.keyboard.type("rTracking is broken\n3")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(answer_to(page, "My quokka parcel is late")).to_have_text("bug 100% sure")
    expect(page.get_by_text("Tracking is broken")).to_be_visible()
    go(page, "Overview")
    expect(page.get_by_text("0 of 1")).to_be_visible()

    go(page, "Lessons")
    page.locator("article", has_text="quokka").get_by_role("button", name="Forget").click()
    expect(page.get_by_text("Forgotten.")).to_be_visible()
    assert [path for path in files_holding("quokka") if path.name != "new.csv"] == []


def test_hostile_text_stays_text_in_every_view_behind_a_sign_in_on_a_phone(serve, page):
    api = serve(env={"MENTEE_TOKEN": "t" * 20})
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(api.url)
    page.get_by_label("Token").fill("t" * 20)
    page.keyboard.press("Enter")
    examples = [
        Example(f"{HOSTILE} {one.input}", f"{HOSTILE}{one.label}", metadata={HOSTILE: HOSTILE})
        for one in (*TICKETS, Example("I was charged twice today", "bug"))
    ]
    start_task(page, HOSTILE, examples, HOSTILE)
    expect(answer_to(page, HOSTILE)).to_contain_text(HOSTILE)
    go(page, "Guidance")
    page.get_by_label("New rule").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.get_by_text("written by a person")).to_be_visible()
    for view in ("Try", "Guidance", "Review", "Suspects", "Lessons", "Overview"):
        go(page, view)
        assert view == "Try" or HOSTILE in page.locator("main").text_content()
        assert page.evaluate(
            "[window.ran, document.querySelector('img'), document.documentElement.scrollWidth]"
        ) == [None, None, 375]
    page.goto(f"{api.url}/docs")
    expect(page.get_by_text("/v1/tasks/{task}/predict", exact=True)).to_be_visible()
