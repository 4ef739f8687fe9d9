"""The page stores what the person meant: beside a colleague, by keyboard, and when saves are slow or fail."""

import json
from pathlib import Path
from urllib.parse import quote

import pytest
from browsing import (
    PHONE,
    QUICK_EMBEDDER,
    ROWS,
    TASK,
    answer_to,
    card_text,
    downloaded,
    go,
    labels_in,
    press,
    see,
    teach,
    watched_page,
    write_rows,
)
from playwright.sync_api import expect
from stand_in import error
from workbooks import as_shown, sheets
from writers import ORDERS, answer_as_writer


@pytest.fixture
def api(serve):
    return serve(*QUICK_EMBEDDER)


def put_up(api, *texts, task="tickets", strategy="no_llm"):
    for text in texts:
        api("POST", f"/v1/tasks/{task}/predict", {"input": text, "strategy": strategy})


def held(page, pattern):
    """Holds back the next request of this pattern, for the test to let go or to fail."""
    routes = []
    page.route(pattern, routes.append, times=1)
    return routes


def test_only_a_records_changed_field_is_sent_so_a_colleagues_edit_stays(api, server, browser, page):
    answer_as_writer(server)
    teach(api, ORDERS[:12])
    text = "My parcel is late in Bergen"
    page.goto(api.url)
    expect(answer_to(page, text)).to_contain_text("Bergen")
    page.get_by_label("amount").fill("5")
    with page.expect_request("**/feedback*") as sent:
        press(page, "Correct it")
    see(page, "Saved.")
    assert (sent.value.post_data_json["label"], labels_in(api)[text]["town"]) == ({"amount": 5}, "Bergen")

    go(page, "History")
    page.get_by_label("Name of the snapshot").fill("v1")
    press(page, "Make a snapshot")
    see(page, "The snapshot is made.")
    with watched_page(browser) as colleague:
        for person, name, value in ((page, "amount", "6"), (colleague, "town", "late")):
            person.goto(f"{api.url}/#lessons/tickets")
            press(person.locator("article").first, "Edit")
            person.get_by_label(name).fill(value)
        colleague.get_by_label("Reason").fill("It moved.")
        for person in (colleague, page):
            press(person, "Save")
            expect(person.locator("article form")).to_have_count(0)
    assert [labels_in(api)[text][name] for name in ("town", "amount")] == ["late", 6]
    assert api("GET", f"{TASK}/lessons")["lessons"][0]["note"] == "It moved."

    go(page, "History")
    see(page, "is 'town: late', was 'town: Bergen'")
    press(page, "What has changed since")
    expect(page.locator("td mark")).to_have_count(4)
    press(page.locator(".change").first, "Undo")
    press(page, "Undo it")
    expect(page.locator("td mark")).to_have_text(["town: Bergen", "town: late"])


def test_a_record_that_got_no_answer_is_corrected_in_the_typed_fields_alone(api, server, page):
    answer_as_writer(server)
    teach(api, ORDERS[:12])
    text, record = ORDERS[0]
    page.goto(api.url)
    page.route("**/predict*", lambda route: route.abort())
    answer_to(page, text)
    see(page, "No answer")
    page.get_by_label("amount").fill("5")
    press(page, "Correct it")
    see(page, "Saved.")
    assert labels_in(api)[text] == record | {"amount": 5}
    page.get_by_label("Input").fill("Another")
    expect(page.get_by_role("button", name="Correct it")).to_be_hidden()


def test_a_reason_alone_is_no_vote(api, page):
    teach(api, ROWS)
    api("POST", f"{TASK}/correct", {"input": "a quokka", "label": "bug", "author": "one"})
    page.goto(f"{api.url}/#lessons/tickets")
    press(page.locator("article").first, "Edit")
    page.get_by_label("Reason").fill("It digs.")
    press(page, "Save")
    see(page, "Reason: It digs.")
    another = api("POST", f"{TASK}/correct", {"input": "a quokka", "label": "billing", "author": "two"})
    assert another["label"] == "billing"


def test_a_blank_record_is_questioned(api, page):
    schema = quote(json.dumps({"type": "object", "properties": {"town": {"type": "string"}}}))
    api.finished(api("POST", f"{TASK}/files/suggest?schema={schema}", b"text\nNothing here\n", 202))
    page.goto(f"{api.url}/#review/tickets")
    see(page, "Nothing here")
    page.keyboard.press("a")
    see(page, "Save an empty record?")
    press(page, "Cancel")
    assert "Nothing here" not in labels_in(api)


@pytest.mark.parametrize(
    ("scores", "key", "meant"),
    [(range(5), "3", 3), (range(1, 11), "8", 8), (range(11), "10", 10), (range(1, 11), "1", 1)],
)
def test_a_number_key_gives_that_score(api, page, scores, key, meant):
    teach(api, [(f"{score} stars", score) for score in scores], kind="scale")
    put_up(api, "a quokka", "a numbat")
    page.goto(f"{api.url}/#review/tickets")
    first = card_text(page)
    expect(page.get_by_role("button").filter(has_text="1").first).to_be_visible()
    shown = page.locator(".writes > .row:first-child button").all_inner_texts()
    assert [name.strip() for name in shown] == list(map(str, scores))
    page.keyboard.type(key)
    see(page, f"Saved as {meant}.")
    second = card_text(page)
    page.keyboard.type("o2.0\n")
    see(page, "Saved as 2.")
    assert (labels_in(api)[first], labels_in(api)[second]) == (meant, 2)
    api("POST", f"{TASK}/labels", {"label": "n/a", "description": "None."}, 400)


def test_a_save_that_fails_slowly_takes_no_card_away_and_a_failed_undo_says_so(api, page):
    teach(api, ROWS)
    put_up(api, "a quokka", "a numbat", "a bilby")
    page.goto(f"{api.url}/#review/tickets")
    first, saving = card_text(page), held(page, "**/feedback*")
    page.keyboard.type("obug\n")
    expect(page.locator("#input")).not_to_have_text(first)
    second = card_text(page)
    page.keyboard.type("oship")
    saving[0].fulfill(status=503, json={"error": {"message": "The disk is full."}})
    see(page, f"Not saved: “{first}”. The disk is full.")
    page.keyboard.type("ping\n")
    see(page, "Saved as shipping.")
    assert (labels_in(api)[second], first in labels_in(api), card_text(page)) == ("shipping", False, first)
    expect(page.get_by_label("The right label")).to_have_value("bug")

    page.route("**/undo*", lambda route: route.abort(), times=1)
    page.keyboard.press("u")
    see(page, "Not undone.")
    see(page, "your label for this is still stored")
    assert (card_text(page), second in labels_in(api)) == (second, True)
    page.keyboard.press("u")
    expect(page.get_by_text("still stored")).to_have_count(0)
    assert second not in labels_in(api)


def test_a_typed_label_outranks_accepting_and_the_next_card_is_on_a_phones_screen(api, page):
    teach(api, ROWS)
    put_up(api, *(f"My parcel never arrived {at}. " + "It is late. " * 60 for at in "AB"))
    page.set_viewport_size(PHONE)
    page.goto(f"{api.url}/#review/tickets")
    first = card_text(page)
    page.keyboard.type("obug")
    page.get_by_label("Reason").fill("Tracking")
    page.keyboard.press("Enter")
    page.keyboard.press("a")
    see(page, "Saved as bug.")
    assert (labels_in(api)[first], page.locator("#input").bounding_box()["y"] >= 0) == ("bug", True)


def test_tags_can_be_none_or_only_ticked_or_hold_a_comma(api, page):
    teach(api, [("red hat", ["red"]), ("big hat", ["big"]), ("old red hat", ["red"])])
    put_up(api, "red cap", "red bonnet", "red beret")
    page.goto(f"{api.url}/#review/tickets")
    see(page, "3 answers")
    page.keyboard.type("o(none)\n")
    see(page, "Saved as (none).")
    page.get_by_role("button", name="big").click()
    press(page, "Save")
    see(page, "Saved as big")
    page.keyboard.type("ohats, caps\n")
    press(page, "Add “hats, caps” as a new tag")
    see(page, "hats, caps")
    expect(answer_to(page, "old red hats")).to_contain_text("red")
    page.get_by_label("Reason").fill("It is red.")
    press(page, "Correct it")
    see(page, "Saved.")
    assert "red" in labels_in(api)["old red hats"]


def test_what_was_typed_for_one_text_is_not_saved_on_the_next(api, page):
    teach(api, ROWS)
    page.goto(api.url)
    expect(answer_to(page, "Please refund the sofa")).to_be_visible()
    page.get_by_label("The right label").fill("bug")
    page.get_by_label("Reason").fill("Because")
    page.get_by_label("Input").fill("Another")
    for box in ("The right label", "Reason"):
        expect(page.get_by_label(box)).to_have_value("")


def test_a_slow_save_swallows_no_later_correction(api, page):
    teach(api, ROWS)
    page.goto(api.url)
    expect(answer_to(page, "a quokka")).to_be_visible()
    saving = held(page, "**/correct*")
    for text in ("a quokka", "a numbat"):
        page.get_by_label("Input").fill(text)
        page.get_by_label("The right label").fill("bug")
        page.keyboard.press("Enter")
    see(page, "Saved.")
    with page.expect_response("**/correct*"):
        saving[0].continue_()
    assert [labels_in(api)[text] for text in ("a quokka", "a numbat")] == ["bug", "bug"]


def test_guidance_loses_nothing_to_a_double_click_or_to_enter(api, page):
    teach(api, ROWS)
    api("POST", f"{TASK}/labels", {"label": "bug", "description": "It breaks."})
    for text in ("One.", "Two.", "Three."):
        api("POST", f"{TASK}/guidance/rules", {"text": text})
    page.goto(f"{api.url}/#guidance/tickets")
    page.get_by_role("button", name="Remove").first.hover()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".rule")).to_have_count(2)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_label("Label to describe").fill("bug")
    page.keyboard.press("Enter")
    expect(page.get_by_label("What it means")).to_have_value("It breaks.")
    expect(page.get_by_label("What it means")).to_be_focused()
    page.get_by_label("Label to describe").fill("bu")
    page.keyboard.press("Enter")
    press(page, "Use “bug”")
    expect(page.get_by_label("What it means")).to_have_value("It breaks.")
    page.get_by_label("Label to describe").fill("")
    page.get_by_label("What it means").fill("It is broken.")
    page.get_by_label("Label to describe").fill("bug")
    press(page, "Describe")
    see(page, "Replace what bug means?")
    press(page, "Cancel")
    api("PUT", f"{TASK}/instruction", {"text": "Sort it."})
    page.get_by_label("Instruction").fill("Which team?")
    press(page, "Save the instruction")
    see(page, "Someone has changed it to “Sort it.”")
    press(page, "Save the instruction")
    see(page, "Saved.")
    task = api("GET", TASK)
    assert (task["instruction"], task["rules"], task["labels"][2]["description"]) == (
        "Which team?",
        2,
        "It breaks.",
    )


def test_forgetting_skips_no_lesson_and_search_reads_reasons_labels_and_apostrophes(api, page):
    teach(
        api,
        [(f"Order {number} is overdue", "shipping") for number in range(53)] + [("I don't pay", "billing")],
    )
    api("POST", f"{TASK}/correct", {"input": "It won’t start", "label": "bug", "note": "Écran noir"})
    page.goto(f"{api.url}/#lessons/tickets")
    page.get_by_label("Label", exact=True).select_option("shipping")
    see(page, "of 53 lessons.")
    press(page.locator("article").first, "Edit")
    page.get_by_label("The right label").fill("bug")
    press(page, "Save")
    see(page, "1 to 49 of 52 lessons.")
    page.get_by_label("Label", exact=True).select_option("")
    see(page, "of 55 lessons.")
    for left in (54, 53):
        press(page.locator("article").nth(5), "Forget")
        press(page, "Forget it")
        see(page, f"of {left} lessons.")
    first = page.locator("article > .text").all_inner_texts()
    press(page, "Next page")
    see(page, "49 to 53 of 53 lessons.")
    assert sorted(first + page.locator("article > .text").all_inner_texts()) == sorted(labels_in(api))
    for words in ("don’t", "won't", "écran", "BILLING"):
        page.get_by_label("Search").fill(words)
        with page.expect_response("**/lessons*") as found:
            press(page, "Search")
        assert found.value.json()["total"] == 1, words


def test_a_big_file_gets_an_estimate_and_its_totals_row_is_passed_over(api, page):
    api.finished(
        api(
            "POST",
            f"{TASK}/files/learn",
            Path(write_rows("t.csv", [["text", "label"], *ROWS])).read_bytes(),
            202,
        )
    )
    rows = [
        ["Message", "Amount"],
        *([f"{text} {at}", 2] for at in range(9) for text, _ in ROWS),
        [None, 432],
    ]
    Path("big.xlsx").write_bytes(sheets(March=rows))
    page.goto(f"{api.url}/#files/tickets")
    page.get_by_label("File to label").set_input_files("big.xlsx")
    see(page, "The task reads “text”, and this file has no such column.")
    page.get_by_label("Column to read").select_option("Message")
    see(page, "As well as it can: under a minute, about 100% right")
    page.get_by_label("Quickly, by the classifier alone").check()
    press(page, "Label it")
    see(page, "Labelling big.xlsx: done")
    assert not any(as_shown(downloaded(page))["March"][-1][2:])

    press(page.locator(".job").last, "Remove")
    see(page, "Its Undo button goes")
    press(page, "Cancel")
    api("POST", f"{TASK}/forget", {"ids": [api("GET", f"{TASK}/lessons")["lessons"][0]["id"]]})
    see(page, "The file was deleted")
    expect(page.locator(".job").first).to_contain_text("Labelling: done")
    expect(page.get_by_role("button", name="Download")).to_have_count(0)


def test_the_page_says_that_a_snapshot_answers(serve, page):
    api = serve(*QUICK_EMBEDDER, "--snapshot", "latest")
    teach(api, ROWS)
    page.goto(f"{api.url}/#try/tickets")
    see(page, "Answers come from the latest snapshot.")


def test_an_expired_token_is_asked_for_over_the_work_and_a_bad_key_is_put_plainly(serve, server, page):
    api = serve(*QUICK_EMBEDDER, "--strategy", "zero_shot", env={"MENTEE_TOKEN": "t" * 20})
    api.learn(headers={"Authorization": f"Bearer {'t' * 20}"})
    page.goto(api.url)
    page.get_by_label("Token").fill("t" * 20)
    page.keyboard.press("Enter")
    go(page, "Try")
    page.get_by_label("Input").fill("Where is it?")
    page.evaluate("sessionStorage.setItem('token', 'old')")
    server.decide = lambda request: error(401, "no") if "chat" in request.path else None
    press(page, "Answer")
    page.get_by_label("Token").fill("t" * 20)
    press(page, "Sign in")
    see(page, "Whoever runs the server must check its key for the model.")
    expect(page.get_by_label("Input")).to_have_value("Where is it?")
