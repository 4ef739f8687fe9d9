"""Whole jobs on the page, in real Chromium."""

import os
import random
import re
from pathlib import Path

import pytest
from browsing import (
    PHONE,
    QUICK_EMBEDDER,
    ROWS,
    TASK,
    THINGS,
    TROUBLES,
    answer_to,
    card_text,
    downloaded,
    go,
    labels_in,
    press,
    see,
    start_task,
    tab_to,
    teach,
    watched_page,
    write_rows,
)
from helpers import TICKETS, files_holding, wait_until, write_csv
from playwright.sync_api import expect
from serving import Served
from stand_in import completion, error
from tickets import Counter, parities
from workbooks import SHOWN, as_shown, sheets, write_office_workbook
from writers import ORDERS, SHOUTS, answer_as_writer

from mentee import Example
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.specs import open_backend
from mentee.progress import Progress

HOSTILE = '<img src=x onerror="window.ran=1"><b>'


@pytest.fixture
def api(serve):
    return serve(*QUICK_EMBEDDER)


def test_a_workbook_is_previewed_learned_judged_labelled_and_given_back(api, page):
    titles = [["Tickets"], ["As the team sorted them"]]
    april = [*titles, ["Ticket", "Team", "Options"], *([*row, "gift wrap"] for row in ROWS)]
    Path("year.xlsx").write_bytes(sheets(March=[["Note", "By"], ["Closed in March", "finance"]], April=april))
    page.set_viewport_size(PHONE)
    page.goto(api.url)
    page.get_by_label("Examples").set_input_files("year.xlsx")
    see(page, "Closed in March")
    page.get_by_label("Name of the task").fill("tickets")
    page.get_by_label("Sheet").focus()
    page.keyboard.type("April\n")
    page.keyboard.press("Escape")
    see(page, "24 rows in all")
    assert api("GET", "/v1/tasks")["tasks"] == []
    expect(page.get_by_label("Header row")).to_have_value("3")
    page.get_by_label("Header row").select_option("none")
    see(page, "27 rows in all")
    page.get_by_label("Header row").select_option("3")
    page.get_by_role("group", name="Columns to read").get_by_label("Ticket").check()
    page.get_by_label("Column with the right label").select_option("Team")
    see(page, "Lessons: 24 new.")
    see(page, "Labels: billing, shipping, bug.")
    press(page, "Learn")
    see(page, "Learning year.xlsx: done")
    see(page, "Expect nearly all new rows to be right, probably between 76% and 100%.")
    see(page, "Price unknown")
    assert labels_in(api) == dict(ROWS)

    go(page, "Files")
    page.get_by_label("File to label").set_input_files(write_office_workbook("open.xlsx"))
    press(page, "Label it")
    see(page, "Labelled 2 rows.")
    assert (
        page.get_by_label("File to label").bounding_box()["y"]
        < page.locator(".job").first.bounding_box()["y"]
    )
    result = downloaded(page)
    shown = as_shown(result)
    assert result.name == "open-labelled.xlsx"
    assert {title: [row[:5] for row in rows] for title, rows in shown.items()} == SHOWN
    assert [row[5] for row in shown["March"][3:]] == ["prediction", "shipping", "billing"]

    Path("new.csv").write_text("Ticket;Amount\n=1+1 refund;-5\n")
    page.get_by_label("File to label").set_input_files("new.csv")
    press(page, "Label it")
    see(page, "Put an apostrophe before 1 cell that a spreadsheet could run as a formula.")
    assert downloaded(page).read_text("utf-8-sig").splitlines()[1].startswith("'=1+1 refund;-5;billing;")
    for answer, jobs_left in (("Cancel", 3), ("Remove it", 2)):
        press(page.locator(".job").first, "Remove")
        press(page, answer)
        expect(page.locator(".job")).to_have_count(jobs_left)


def test_the_wrong_label_column_is_warned_of_and_stopping_takes_it_back(api, server, page):
    write_rows("train.csv", [["text", "label", "priority"], *([*row, "high"] for row in ROWS)])
    api.finished(api("POST", f"{TASK}/files/learn", Path("train.csv").read_bytes(), 202))
    before = api("GET", f"{TASK}/lessons")["lessons"]
    server.decide = lambda request: "hang" if "chat" in request.path else None
    page.goto(f"{api.url}/#files/tickets")
    page.get_by_label("More labelled examples").set_input_files("train.csv")
    see(page, "Lessons: 24 already known.")
    page.get_by_label("Column with the right label").select_option("text")
    see(page, "One column cannot have two roles")
    page.get_by_label("Column with the right label").select_option("priority")
    see(page, "This changes 24 lessons that the task has already.")
    see(page, "New labels: high.")
    press(page, "Learn")
    press(page, "Relabel them")
    see(page, "Working out why each label is right: 0 of 24")
    press(page, "Stop")
    press(page, "Stop, and take them back")
    see(page, "Learning train.csv: taken back")
    wait_until(lambda: not server.in_flight)
    assert api("GET", f"{TASK}/lessons")["lessons"] == before
    assert api("GET", TASK)["label_column"] == "label"


def test_jobs_say_when_they_fail_or_lose_the_server_and_can_be_tried_again(serve, server, page):
    api = serve(*QUICK_EMBEDDER, "--strategy", "zero_shot")
    teach(api, ROWS)
    page.goto(f"{api.url}/#files/tickets")

    def answer_only(*wanted, otherwise):
        def decide(request):
            return None if "chat" not in request.path or request.question.startswith(wanted) else otherwise

        server.decide = decide

    outage = error(500, "down", {"Retry-After": "0"})
    answer_only(otherwise=outage)
    page.get_by_label("File to label").set_input_files(write_rows("new.csv", [["text"], ["a"], ["b"], ["c"]]))
    press(page, "Label it")
    see(page, "No row was labelled")
    expect(page.get_by_role("button", name="Download")).to_have_count(0)
    answer_only("a", otherwise=error(400, "refused"))
    press(page, "Retry")
    see(page, "Labelled 1 of 3 rows.")
    assert downloaded(page).read_text().count(",answered,") == 1

    answer_only("b", otherwise="hang")
    press(page, "Retry")
    see(page, "Labelling: 2 of 3")
    press(page, "Stop")
    see(page, "Labelling new.csv: stopped")
    assert downloaded(page).read_text().count(",answered,") == 1
    press(page, "Retry")
    see(page, "Labelling new.csv: under way")
    api.stop()
    see(page, "The server has stopped answering.")
    expect(page.get_by_text("under way")).to_have_count(0)
    answer_only("c", otherwise=error(400, "paid for already"))
    serve(*QUICK_EMBEDDER, "--strategy", "zero_shot", "--port", api.url.rpartition(":")[2])
    see(page, "Labelled 3 rows.")
    assert downloaded(page).read_text().count(",answered,") == 3


def test_the_overview_cautions_of_chance_and_names_the_weakest_label(api, page):
    rng = random.Random(0)
    teach(api, ROWS[:4], "few")
    teach(api, [(text, rng.choice("abc")) for text, _ in ROWS], "random")
    teach(api, [*ROWS, ("Please refund a thief", "fraud"), ("The courier lost a password", "fraud")])
    for task, text in (
        ("few", "It is too early to say. The task has 4 lessons"),
        ("random", "Do not rely on it yet"),
        ("tickets", "0 of 2 right"),
    ):
        page.goto(f"{api.url}/#overview/{task}")
        see(page, text)
        see(page, "What to do next")
        assert task != "few" or "%" not in page.locator("main").inner_text()
    see(page, "These labels have fewer than 5 lessons: fraud.")
    expect(page.get_by_role("img", name="90% right, between 64% and 99%")).to_be_visible()
    press(page, "Show the trend")
    see(page, "lessons it got")
    points = api("GET", f"{TASK}/curve")["points"]
    assert [point["lessons"] for point in points[:-1]] == [point["lessons"] // 2 for point in points[1:]]
    assert points[0]["accuracy"] < points[-1]["accuracy"]


def test_columns_with_other_names_are_mapped_by_the_person(api, page):
    first = [["Subject", "Body", "Team"], ["Late", "No parcel", "post"], ["Fee", "Charged twice", "bills"]]
    query = "input=Subject&input=Body&label=Team"
    api.finished(
        api("POST", f"{TASK}/files/learn?{query}", Path(write_rows("a.csv", first)).read_bytes(), 202)
    )
    page.goto(f"{api.url}/#files/tickets")
    write_rows("b.csv", [["Message", "Title", "Team"], ["The box is wet", "Damage", "post"]])
    page.get_by_label("More labelled examples").set_input_files("b.csv")
    see(page, "Say which column holds each.")
    expect(page.get_by_role("button", name="Learn")).to_be_disabled()
    page.get_by_label("Column for Subject").select_option("Title")
    page.get_by_label("Column for Body").select_option("Message")
    press(page, "Learn")
    see(page, "Learning b.csv: done")
    assert api("GET", f"{TASK}/lessons")["lessons"][0]["input"] == {
        "Subject": "Damage",
        "Body": "The box is wet",
    }


def test_a_task_is_started_and_reviewed_by_keyboard_alone(api, page):
    def use(target, keys):
        tab_to(page, target)
        page.keyboard.type(keys)

    def upload(title, path):
        with page.expect_file_chooser() as chooser:
            use(page.get_by_label(title), " ")
        chooser.value.set_files(path)

    page.goto(api.url)
    upload("Examples", write_csv("train.csv", TICKETS))
    see(page, "Lessons: 6 new.")
    use(page.get_by_label("Name of the task"), "tickets\n")
    see(page, "Learning train.csv: done")
    use(page.get_by_role("link", name="Files"), "\n")
    upload("File to label", write_rows("new.csv", [["text"], *([f"quokka {thing}"] for thing in THINGS)]))
    use(page.get_by_role("button", name="Label it"), "\n")
    with page.expect_download() as download:
        use(page.get_by_role("button", name="Download"), "\n")
    assert download.value.path().read_text().count(",answered,") == 4
    use(page.get_by_role("link", name="Review", exact=True), "\n")

    held = []
    page.route("**/feedback*", lambda route: held.append(route))  # The keys come before any reply does.
    accepted = card_text(page)
    page.keyboard.type("aoshipping")
    expect(page.get_by_label("The right label")).to_have_value("shipping")
    typed = card_text(page)
    page.keyboard.type("\n")
    skipped = card_text(page)
    page.keyboard.type("su")
    assert card_text(page) == skipped
    page.keyboard.type("ss")
    held[0].continue_()
    page.unroute("**/feedback*")
    see(page, "2 answers that you skipped are still waiting.")
    assert (labels_in(api).keys() - {one.input for one in TICKETS}) == {accepted, typed}
    assert labels_in(api)[typed] == "shipping"

    page.keyboard.type("gobiling\n")
    see(page, "Did you mean “billing”?")
    page.keyboard.press("Enter")
    see(page, "Saved as billing.")
    page.keyboard.type("urTracking is broken\n3")
    see(page, "Saved as bug.")
    page.keyboard.type("a")
    see(page, "Nothing is waiting")
    wait_until(lambda: len(labels_in(api)) == 10)
    lesson = api("GET", f"{TASK}/lessons")["lessons"][1]
    assert (lesson["input"], lesson["label"], lesson["note"]) == (skipped, "bug", "Tracking is broken")
    assert [label["name"] for label in api("GET", TASK)["labels"]] == list(TROUBLES)


def test_two_reviewers_get_different_cards_and_settle_a_dispute(api, browser, page):
    teach(api, ROWS)
    api("POST", f"{TASK}/predict-many", {"inputs": [f"quokka {thing}" for thing in THINGS]})
    with watched_page(browser) as other:
        for own, name in ((page, "Ann"), (other, "Bob")):
            own.goto(f"{api.url}/#review/tickets")
            own.get_by_label("Your name").fill(name)
            own.keyboard.press("Enter")
        text = card_text(page)
        assert text != card_text(other)
        page.keyboard.type("1")
        see(page, "Saved as billing.")
        assert card_text(page) != card_text(other)

        go(other, "Try")
        other.get_by_label("Input").fill(text)
        press(other, "Answer")
        other.get_by_label("The right label").fill("bug")
        press(other, "Correct it")
        see(other, "People disagree on this input (Ann: billing; Bob: bug)")
        go(other, "Disputes")
        see(other, "Ann: billing")
        other.keyboard.type("1")
        see(other, "Nobody disagrees")
        assert labels_in(api)[text] == "billing"
        other.keyboard.type("u")
        see(other, "Undone.")
    page.keyboard.type("u")
    see(page, "Undone.")
    assert (labels_in(api)[text], api("GET", f"{TASK}/disputes")["total"]) == ("bug", 0)


def test_a_task_starts_from_rows_without_labels(api, page):
    truths = {f"{text}, says [EMAIL]": team for text, team in ROWS}
    rows = [["Ticket", "From"], *([f"{text}, says ash@example.com", "web"] for text, _ in ROWS)]
    page.goto(api.url)
    page.get_by_label("Examples").set_input_files(write_rows("raw.csv", rows))
    page.get_by_label("These rows have no labels yet").check()
    page.get_by_role("group", name="Columns to read").get_by_label("Ticket").check()
    page.get_by_label("Hide e-mail").check()
    page.get_by_label("Labels, one on each line").fill("\n".join(TROUBLES))
    page.get_by_label("Name of the task").fill("tickets")
    press(page, "Choose rows to label")
    see(page, "20 answers to review")
    for _ in range(20):
        page.keyboard.type(str(list(TROUBLES).index(truths[card_text(page)]) + 1))
    see(page, "Nothing is waiting")
    press(page, "Choose more rows")
    see(page, "4 answers to review")
    for _ in range(4):
        page.keyboard.type("a")
    see(page, "Nothing is waiting")
    assert labels_in(api) == truths
    lesson = api("GET", f"{TASK}/lessons")["lessons"][0]
    assert lesson["metadata"] == {"From": "web", "mentee_sampling": "uncertainty"}
    api("POST", f"{TASK}/forget", {"ids": [lesson["id"]]})
    see(page, "The file was deleted")
    assert files_holding("ash@example.com") == [Path("raw.csv")]


def test_ticked_and_typed_tags_are_all_saved_and_a_score_off_the_scale_is_questioned(api, page):
    teach(api, [("red hat", ["red"]), ("big hat", ["big"]), ("old hat", ["old"]), ("hat", [])], "tags")
    teach(api, [(f"{score} stars", score) for score in range(1, 6)], "scores", kind="scale")
    for task in ("tags", "scores"):
        api("POST", f"/v1/tasks/{task}/predict", {"input": "a quokka", "strategy": "no_llm"})
    page.goto(f"{api.url}/#review/tags")
    for tag, is_wanted in (("red", True), ("big", True), ("old", False)):
        control = page.get_by_role("button", name=tag)
        if control.get_attribute("aria-pressed") != str(is_wanted).lower():
            control.click()
    page.keyboard.type("owet\n")
    press(page, "Add “wet” as a new tag")
    see(page, "Saved as big | red | wet.")

    page.goto(f"{api.url}/#review/scores")
    see(page, "a quokka")
    page.keyboard.type("o45\n")
    see(page, "Its scores run from 1 to 5.")
    page.keyboard.press("Escape")
    page.keyboard.press("Backspace")
    page.keyboard.press("Enter")
    see(page, "Saved as 4.")
    assert [label["value"] for label in api("GET", "/v1/tasks/scores")["labels"]] == [1, 2, 3, 4, 5]


def test_lessons_are_corrected_searched_edited_and_forgotten(api, page):
    teach(api, [*ROWS, *((f"Order {number} is overdue", "shipping") for number in range(60))])
    page.goto(api.url)
    expect(answer_to(page, "Please refund the sofa")).to_contain_text("billing")
    page.get_by_label("Input").fill("My quokka is late")
    expect(page.locator("#answer")).to_have_count(0)
    page.get_by_label("The right label").fill("bug")
    page.get_by_label("Reason").fill("Tracking is broken")
    press(page, "Correct it")
    expect(page.locator("#answer")).to_have_text("bug 100% sure")
    assert "Please refund the sofa" not in labels_in(api)

    go(page, "Lessons")
    for words, summary, count in (
        ("xqzt", "No lesson matches.", 0),
        ("overdue", "1 to 50 of 60 lessons.", 50),
    ):
        page.get_by_label("Search").fill(words)
        press(page, "Search")
        see(page, summary)
        expect(page.locator("article")).to_have_count(count)
    press(page, "Next page")
    expect(page.locator("article")).to_have_count(10)

    page.get_by_label("Search").fill("quokka")
    press(page, "Search")
    see(page, "1 lesson.")
    see(page, "Reason: Tracking is broken")
    press(page, "Edit")
    page.get_by_label("Reason").clear()
    press(page, "Save")
    expect(page.get_by_text("Tracking is broken")).to_have_count(0)
    assert api("GET", f"{TASK}/lessons")["lessons"][0]["note"] is None
    press(page, "Forget")
    press(page, "Forget it")
    see(page, "Forgotten.")
    assert files_holding("quokka") == []


def test_rules_keep_what_was_typed_and_history_takes_each_change_back(api, page):
    def rules():
        return [(rule["text"], rule["pinned"]) for rule in api("GET", f"{TASK}/guidance")["rules"]]

    teach(api, ROWS)
    teach(api, ROWS[:4], "other")
    for text in ("One.", "Two."):
        api("POST", f"{TASK}/guidance/rules", {"text": text})
    api("PATCH", f"{TASK}/guidance/rules/2", {"pinned": False})
    page.goto(f"{api.url}/#history/tickets")
    page.get_by_label("Name of the snapshot").fill("v1")
    press(page, "Make a snapshot")
    see(page, "24 lessons and 2 rules")

    go(page, "Guidance")
    page.get_by_label("Rule 1").fill("First.")
    page.get_by_label("Rule 2").fill("Second.")
    press(page.locator(".rule").first, "Save")
    see(page, "Version 4")
    expect(page.get_by_label("Rule 2")).to_have_value("Second.")
    press(page, "Pin")
    expect(page.get_by_role("button", name="Unpin")).to_have_count(2)
    assert rules() == [("First.", True), ("Second.", True)]

    api("POST", f"{TASK}/correct", {"input": ROWS[0][0], "label": "bug"})
    api("POST", f"{TASK}/correct", {"input": "A later one", "label": "bug"})
    go(page, "History")
    press(page, "What has changed since")
    see(page, "Lessons: 1 new, 1 relabelled, 0 removed.")
    press(page.locator(".change", has_text=ROWS[0][0]), "Undo")
    press(page, "Undo it")
    see(page, "Restored 1 lesson.")
    assert labels_in(api) == dict(ROWS) | {"A later one": "bug"}

    go(page, "Settings")
    for name, outcome in (("other", "There is a task 'other' already."), ("support desk", "Renamed.")):
        page.get_by_label("Name of the task").fill(name)
        press(page, "Rename")
        see(page, outcome)
    go(page, "History")
    see(page, "24 lessons and 2 rules")
    go(page, "Settings")
    press(page, "Delete this task")
    press(page, "Delete it for good")
    expect(page.get_by_role("heading", level=1)).to_have_text("other")
    page.goto(f"{api.url}/#lessons/tickets")
    see(page, "There is no task “tickets”.")
    assert (api("GET", "/v1/tasks")["tasks"], files_holding("A later one")) == (["other"], [])


NOTE_EACH_MESSAGE = """() => {
  const message = document.getElementById("message");
  const note = () => (window.screens = { [message.textContent]: document.body.innerText });
  new MutationObserver(note).observe(message, { childList: true });
}"""


def test_nothing_is_announced_before_the_screen_shows_it(api, page):
    def screen_at(message):
        return page.wait_for_function("message => window.screens?.[message]", arg=message).json_value()

    teach(api, ROWS)
    page.goto(f"{api.url}/#guidance/tickets")
    page.evaluate(NOTE_EACH_MESSAGE)
    page.get_by_label("New rule").fill("A jam is bug.")
    press(page, "Add")
    assert "Version 1" in screen_at("Saved.")
    go(page, "History")
    page.get_by_label("Name of the snapshot").fill("v1")
    press(page, "Make a snapshot")
    assert "24 lessons and 1 rule" in screen_at("The snapshot is made.")
    press(page.locator(".change").first, "Undo")
    press(page, "Undo it")
    assert "undone" in screen_at("Undone.")
    go(page, "Lessons")
    press(page.locator("article").first, "Forget")
    press(page, "Forget it")
    assert "23 lessons." in screen_at("Forgotten.")
    go(page, "Settings")
    page.get_by_label("Name of the task").fill("support desk")
    press(page, "Rename")
    assert "support desk" in screen_at("Renamed.")
    press(page, "Delete this task")
    press(page, "Delete it for good")
    assert "support desk" not in screen_at("Deleted.")


def test_records_are_learned_from_columns_tested_reviewed_and_given_back(api, server, page):
    answer_as_writer(server)
    rows = [["Ticket", "team", "town", "amount"], *([text, *record.values()] for text, record in ORDERS)]
    Path("orders.xlsx").write_bytes(sheets(Orders=rows))
    page.set_viewport_size(PHONE)
    page.goto(api.url)
    page.get_by_label("Examples").set_input_files("orders.xlsx")
    page.get_by_role("group", name="Columns to read").get_by_label("Ticket").check()
    page.get_by_label("Kind of answer").select_option("record")
    for name in rows[0][1:]:
        page.get_by_role("group", name="fields to fill in").get_by_label(name).check()
    see(page, "one of billing, bug, shipping")
    see(page, "words copied from the input")
    page.get_by_label("Name of the task").fill("tickets")
    press(page, "Learn")
    see(page, "Learning orders.xlsx: done")
    press(page, "Test it")
    see(page, "Expect about 75% of new rows to be right in every field, probably between 56% and 89%.")
    see(page, "30 of 40 right")
    see(page, "above all about “amount”")

    text = f"🙂 {HOSTILE} My parcel is late in Bergen"
    expect(answer_to(page, text)).to_contain_text("shipping")
    expect(page.locator("mark")).to_have_text("Bergen")
    page.get_by_label("team").fill("biling")
    page.get_by_label("amount").fill("1.234")
    press(page, "Correct it")
    press(page, "Use “billing”")
    expect(page.locator("#answer")).to_contain_text("billing")
    assert labels_in(api)[text] == {"team": "billing", "town": "Bergen", "amount": 1.234}
    go(page, "Lessons")
    press(page.locator("article").first, "Edit")
    page.get_by_label("town").clear()
    press(page, "Save")
    expect(page.locator("article").first.locator("dt")).to_have_text(["team", "amount"])
    assert labels_in(api)[text] == {"team": "billing", "amount": 1.234}
    assert page.evaluate("[window.ran, document.querySelector('img')]") == [None, None]

    go(page, "Files")
    new = [["Ticket"], ["My parcel is late in Riga"], ["My app crashes in Bern"]]
    Path("new.xlsx").write_bytes(sheets(New=new))
    page.get_by_label("File to label").set_input_files("new.xlsx")
    press(page, "Label it")
    see(page, "Labelled 2 rows.")
    header, first, _ = as_shown(downloaded(page))["New"]
    assert (header[1:3], first[1:3]) == (["prediction_team", "prediction_town"], ["shipping", "Riga"])
    go(page, "Review")
    see(page, "2 answers to review")
    page.keyboard.type("ao")
    page.keyboard.press("Tab")
    page.keyboard.type("Berne\n")
    see(page, "Nothing is waiting")
    newest = api("GET", f"{TASK}/lessons?limit=2")["lessons"]
    assert [(one["label"]["town"], one["source"]) for one in newest] == [
        ("Berne", "correction"),
        ("Riga", "accepted"),
    ]


def test_free_text_is_offered_learned_tested_and_rewritten(api, server, page):
    answer_as_writer(server)
    page.goto(api.url)
    page.get_by_label("Examples").set_input_files(write_rows("loud.csv", [["text", "label"], *SHOUTS]))
    see(page, "Nearly every row has an answer of its own.")
    expect(page.get_by_role("button", name="Learn", exact=True)).to_be_disabled()
    press(page, "Learn them as free text")
    see(page, "Lessons: 24 new.")
    page.keyboard.type("tickets\n")
    see(page, "Learning loud.csv: done")
    press(page, "Test it")
    see(page, "Expect about 78% of new rows to be word for word as you would write them")
    expect(page.get_by_role("link", name="Suspects")).to_have_count(0)

    expect(answer_to(page, "hello there")).to_have_text("HELLO THERE")
    page.get_by_label("Input").fill("good day")
    expect(page.get_by_label("The right text")).to_be_empty()
    press(page, "Answer")
    expect(page.get_by_label("The right text")).to_have_value("GOOD DAY")
    go(page, "Review")
    page.route("**/feedback*", lambda route: route.abort(), times=1)
    page.keyboard.type("o\nand welcome")
    page.keyboard.press("Control+Enter")
    see(page, "The server cannot be reached.")
    page.keyboard.type("a")
    expect(page.get_by_label("The right text")).to_have_value("HELLO THERE\nand welcome")
    page.keyboard.type("a")
    see(page, "Nothing is waiting")
    assert labels_in(api) == dict(SHOUTS) | {
        "hello there": "HELLO THERE\nand welcome",
        "good day": "GOOD DAY",
    }


def test_records_start_from_rows_without_labels(api, page):
    page.goto(api.url)
    page.get_by_label("Examples").set_input_files(write_rows("raw.csv", [["text"], ["Late in Oslo"]]))
    page.get_by_label("Kind of answer").select_option("record")
    page.get_by_label("Fields, one on each line").fill("team: billing, shipping\ntown")
    page.get_by_label("Name of the task").fill("tickets")
    press(page, "Choose rows to label")
    see(page, "1 answer to review")
    page.keyboard.type("opost")
    page.keyboard.press("Tab")
    page.keyboard.type("Oslo\n")
    see(page, "“team” can only be one of: billing, shipping.")
    page.get_by_label("team").fill("Shipping")
    page.keyboard.press("Enter")
    see(page, "Nothing is waiting")
    assert labels_in(api) == {"Late in Oslo": {"team": "shipping", "town": "Oslo"}}


def test_a_rule_shows_the_lessons_that_it_fixed_and_broke(serve, server, open_learner, page):
    counter = Counter()
    server.decide = lambda request: completion(counter(request.messages)) if "chat" in request.path else None
    teacher = open_learner(model="openai:m", embedder="openai:words")
    teacher.learn(parities(60), max_critiques=10, trials=40)
    evidence = {rule.text: rule.evidence for rule in teacher.task.guidance.get().rules}
    page.goto(f"{serve().url}/#guidance/default")
    helpful, harmful = evidence[Counter.HELPFUL], evidence[Counter.HARMFUL]
    for outcome, title, ids in (
        (f"it fixed {len(helpful.fixed)} and broke 0.", "Right only with this rule", helpful.fixed),
        (f"broke {len(harmful.broke)}. So it is left out", "Right only without it", harmful.broke),
    ):
        page.get_by_text(outcome).click()
        shown = page.locator(".outcome", has_text=title).locator(".text")
        expect(shown).to_have_text([teacher.task.lesson(id).input for id in ids])
    expect(answer_to(page, "code bcdfg")).to_contain_text("odd")
    expect(page.locator(".card", has_text="Rules from the lessons")).to_contain_text(Counter.HELPFUL)


def test_lessons_that_a_new_rule_or_label_may_contradict_are_reviewed_once(api, page):
    rule, thefts = "A thief means bug.", ["A thief charged my card", "Some thief took a refund"]
    teach(api, [*ROWS, *((f"Order {number} is overdue", "shipping") for number in range(20))])
    teach(api, [(thefts[0], "billing")])
    api("POST", f"{TASK}/correct", {"input": thefts[1], "label": "billing"})
    page.goto(f"{api.url}/#guidance/tickets")
    page.get_by_label("New rule").fill(rule)
    press(page, "Add")
    see(page, f"“{rule}” may contradict")
    page.get_by_role("link", name=re.compile(r"Review \d")).click()
    see(page, f"You wrote “{rule}”, so it may be bug.")
    waiting = len(api("GET", f"{TASK}/conflicts")["conflicts"])
    for _ in range(waiting):
        page.keyboard.type("3" if card_text(page) == thefts[0] else "a")
    see(page, "No lesson is left to check")
    assert [labels_in(api)[text] for text in thefts] == ["bug", "billing"]
    assert api("GET", f"{TASK}/conflicts")["conflicts"] == []
    answer_to(page, "The thief is back")
    expect(page.locator(".card", has_text="Your rules that the model was shown")).to_contain_text(rule)

    go(page, "Guidance")
    page.get_by_label("Label to describe").fill("fraud")
    page.get_by_label("What it means").fill("A thief used the card.")
    press(page, "Describe")
    press(page, "Add “fraud” as a new label")
    see(page, "“fraud: A thief used the card.” may contradict")
    assert set(thefts) <= {one["lesson"]["input"] for one in api("GET", f"{TASK}/conflicts")["conflicts"]}


def test_the_agent_is_asked_corrected_and_made_to_forget(serve, hosted_troupe, page):
    Path("notes").mkdir()
    Path("notes/mill.txt").write_text("The paper mill is in Harwick.")
    page.goto(f"{serve('--docs', 'notes').url}/#ask")
    page.get_by_label("Question").fill("Where is the mill?")
    press(page, "Ask")
    expect(page.locator("#answer")).to_have_text("Harwick")
    see(page, "From mill.txt")
    page.get_by_label("The right answer").fill("Dunmore")
    press(page, "Correct it")
    expect(page.locator("#answer")).to_have_text("Dunmore")
    see(page, "From a person's correction")
    press(page, "Forget")
    press(page, "Forget it")
    see(page, "Forgotten.")
    press(page, "Ask")
    expect(page.locator("#answer")).to_have_text("Harwick")


def test_hostile_text_stays_text_in_every_view_behind_a_sign_in_on_a_phone(serve, page):
    api = serve(*QUICK_EMBEDDER, env={"MENTEE_TOKEN": "t" * 20})
    page.set_viewport_size(PHONE)
    page.goto(api.url)
    page.get_by_label("Token").fill(f"“{'t' * 20}”")
    page.keyboard.press("Enter")
    see(page, "That token does not open this page.")
    page.reload()
    page.get_by_label("Token").fill("t" * 20)
    page.keyboard.press("Enter")
    examples = [
        Example(f"{HOSTILE} {text}", f"{HOSTILE}{label}", metadata={HOSTILE: HOSTILE})
        for text, label in (*ROWS, ("Please refund the payment on my invoice", "bug"))
    ]
    start_task(page, HOSTILE, write_csv("train.csv", examples))
    see(page, "Learning train.csv: done")
    expect(answer_to(page, HOSTILE)).to_contain_text(HOSTILE)
    go(page, "Guidance")
    page.get_by_label("New rule").fill(HOSTILE)
    page.keyboard.press("Enter")
    see(page, "written by a person")
    for view in ("Guidance", "Review", "Suspects", "Lessons", "Overview"):
        go(page, view)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        see(page, "Weakest labels" if view == "Overview" else view)
        assert page.evaluate("[window.ran, document.querySelector('img')]") == [None, None]
    page.goto(f"{api.url}/docs")
    expect(page.get_by_text("/v1/tasks/{task}/predict", exact=True)).to_be_visible()


def test_the_embedded_model_learns_a_file_and_labels_another(page):
    api = Served("--model", "local:smollm2-135m", "--embedder", "local:minilm", "--strategy", "EP_CRIT")
    try:
        page.goto(api.url)
        start_task(page, "tickets", write_csv("train.csv", [TICKETS[0], TICKETS[2]]))
        expect(page.get_by_text("Learning train.csv: done")).to_be_visible(timeout=900_000)
        see(page, "No charge")
        go(page, "Lessons")
        see(page, api("GET", f"{TASK}/lessons")["lessons"][0]["critique"]["local_reason"])
        go(page, "Files")
        page.get_by_label("File to label").set_input_files(
            write_rows("new.csv", [["text"], ["A lost parcel"]])
        )
        press(page, "Label it")
        expect(page.get_by_text("Labelled 1 row.")).to_be_visible(timeout=300_000)
        assert downloaded(page).read_text().splitlines()[1].split(",")[1] in ("billing", "shipping")
    finally:
        api.stop()


@pytest.mark.skipif("CI" in os.environ, reason="the default model is too slow for CI")
def test_a_rule_changes_an_answer_of_the_default_model(page):
    if not open_backend(*DEFAULT_MODEL.split(":"), Progress()).is_downloaded:
        pytest.skip("the default model is not on this machine, and smaller ones cannot check a rule")
    api = Served("--model", DEFAULT_MODEL, "--embedder", "local:minilm")
    try:
        teach(api, ROWS[:3])
        page.goto(api.url)
        asked = "I was charged twice for my dog's basket"
        expect(answer_to(page, asked)).to_contain_text("billing", timeout=180_000)
        go(page, "Guidance")
        page.get_by_label("New rule").fill("A ticket that mentions a dog is shipping.")
        press(page, "Add")
        see(page, "written by a person")
        expect(answer_to(page, asked)).to_contain_text("shipping", timeout=180_000)
        see(page, "Decided by a rule that a person wrote.")
    finally:
        api.stop()
