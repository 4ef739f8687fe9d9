import json
from pathlib import Path

import pytest
from agent_helpers import step
from document_files import line, write_pdf
from helpers import embed_words, files_holding

from mentee import InputError, ModelError


@pytest.fixture
def docs():
    folder = Path("docs")
    (folder / "deep").mkdir(parents=True)
    (folder / "holidays.txt").write_text("Staff get 28 days of leave at the café.", "cp1252")
    (folder / "deep" / "guide.md").write_text(
        "# Intro\nHello.\n```\n# not a heading\n```\n## Parking\nBays are behind the depot.", "utf-16"
    )
    (folder / "page.html").write_text(
        "<title>Wifi</title><script>var hidden</script><p>The <b>network</b> is Guest&amp;Co.</p>"
    )
    (folder / "rows.jsonl").write_text(json.dumps({"title": "退货", "text": "退货期限是三十天。"}))
    (folder / ".secret.txt").write_text("hidden")
    write_pdf(folder / "safety.pdf", line("The assembly point is the car park."))
    return folder


@pytest.fixture
def first_found(open_agent, troupe, docs):
    def embed(texts):
        embedded.extend(texts)
        return embed_words(texts)

    def search(query):
        with open_agent(docs=docs, advice=False, embedder=embed) as agent:
            return agent.ask(query).passages[0]

    embedded = search.embedded = []
    troupe.says(step("PredictAnswer", "yes"))
    return search


@pytest.mark.parametrize(
    ("query", "title", "text", "source"),
    [
        ("How much leave?", "holidays", "Staff get 28 days of leave at the café.", "holidays.txt"),
        ("parking", "guide: Intro: Parking", "Bays are behind the depot.", "deep/guide.md"),
        ('networks" OR NEAR(', "Wifi", "The network is Guest&Co.", "page.html"),
        ("期限", "退货", "退货期限是三十天。", "rows.jsonl, line 1"),
        ("assembly point", "safety", "The assembly point is the car park.", "safety.pdf, page 1"),
    ],
)
def test_every_format_is_searched_and_cited(first_found, query, title, text, source):
    assert vars(first_found(query)) == {"title": title, "text": text, "source": source}
    assert not any("hidden" in text for text in first_found.embedded)


def test_only_changed_files_are_indexed_again_and_removed_ones_leave_no_trace(first_found, docs):
    first_found("leave")
    first_found.embedded.clear()
    (docs / "holidays.txt").write_text("Staff now get 30 days of leave.")
    (docs / "page.html").unlink()
    assert first_found("leave").text == "Staff now get 30 days of leave."
    assert first_found.embedded == ["holidays\nStaff now get 30 days of leave.", "leave"]
    assert files_holding("guest") == []


def test_a_long_document_is_split_without_losing_a_word(first_found, docs):
    words = [f"word{at}" for at in range(3000)]
    (docs / "long.txt").write_text(" ".join(words[:1500]) + ". " + ". ".join(words[1500:]))
    assert "word2999" in first_found("word2999").text
    passages = [text.removeprefix("long\n") for text in first_found.embedded if text.startswith("long\n")]
    assert " ".join(passages).replace(".", "").split() == words
    assert max(map(len, passages)) <= 902


def test_an_unreadable_document_is_reported_and_the_rest_are_used(first_found, docs, caplog):
    (docs / "broken.pdf").write_text("not a PDF")
    assert first_found("leave").source == "holidays.txt"
    assert "broken.pdf cannot be read" in caplog.text


@pytest.mark.parametrize(
    ("folder", "complaint"),
    [(None, "nowhere to search"), ("missing", "not a folder"), ("empty", "no readable")],
)
def test_nothing_to_search_is_explained(open_agent, folder, complaint):
    Path("empty").mkdir()
    with pytest.raises(InputError, match=complaint):
        open_agent(docs=folder).ask("Why?")


def read_for(agent, question):
    return agent.ask(question).steps[0].passages


def test_a_section_keeps_the_headings_above_it_and_bad_or_answer_files_are_left_out(open_agent, caplog):
    Path("notes").mkdir()
    Path("notes/plans.md").write_text(
        "## Big\n### Price\n900 a month\n## Small\n### Price\n9 a month\n## Free\n"
    )
    Path("notes/broken.html").write_text("<p>a</p><![foo x]>")
    Path("notes/old.jsonl").write_text('{"question": "price", "answer": "GOLD", "resp_answer": "x"}\n')
    agent = open_agent(docs="notes")
    found = {passage.title: passage.text for passage in read_for(agent, "price")}
    assert found.items() >= {"plans: Big: Price": "900 a month", "plans: Small: Price": "9 a month"}.items()
    assert "GOLD" not in str(found)
    assert "old.jsonl holds questions" in caplog.text
    with pytest.raises(InputError, match="among the documents"):
        agent.run("notes/old.jsonl")


def test_edited_text_leaves_every_index_and_only_it_is_embedded_again(open_agent):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return embed_words(texts)

    Path("notes").mkdir()
    Path("notes/a.md").write_text("# One\nquokka\n# Two\nunchanged")
    with open_agent(docs="notes", embedder=embed, published=True) as other:
        other.ask("what")
    agent = open_agent(docs="notes", embedder=embed)
    agent.ask("what")
    Path("notes/a.md").write_text("# One\nredacted\n# Two\nunchanged")
    agent.ask("what")
    assert (files_holding("quokka"), sum("unchanged" in text for text in embedded)) == ([], 1)


def test_indexing_one_large_file_goes_on_where_a_cap_stopped_it(open_agent, server):
    Path("notes").mkdir()
    Path("notes/big.jsonl").write_text("".join(f'{{"text": "row {at}"}}\n' for at in range(600)))
    with pytest.raises(ModelError, match="run again"):
        open_agent(docs="notes", embedder="openai:e", advice=False, max_calls=1).ask("row")
    open_agent(docs="notes", embedder="openai:e", advice=False).ask("row")
    assert (
        sum(len(request.body["input"]) for request in server.received if len(request.body["input"]) > 1)
        == 600
    )
