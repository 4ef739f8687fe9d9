import csv
import hashlib
import io
import json
import shutil
import threading
import zipfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from conftest import SHARED_DATA

from mentee.study.data import catalogue, raw
from mentee.study.data.sources import NotFetched, sources

PREFERENCES = ("steam", "book", "anime", "movie")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not SHARED_DATA.is_dir():
        pytest.skip("the public datasets are not in ../shared/data")
    folder = tmp_path_factory.mktemp("data")
    for name in catalogue.DATASETS:
        catalogue.build(name, SHARED_DATA, folder, seed=0, may_download=False)
    return folder


@pytest.fixture(scope="module")
def splits(built):
    return catalogue.load(catalogue.DATASETS, built, users=None)


def questions(splits, dataset):
    return [one for split in splits if split.dataset == dataset for one in (*split.train, *split.test)]


def test_there_are_43_splits_of_the_papers_sizes_with_manifests(built, splits):
    assert Counter((len(split.train), len(split.test)) for split in splits) == {(250, 250): 3, (25, 25): 40}
    manifest = json.loads((built / "steam_sample_10" / "manifest.json").read_text())
    assert (manifest["licence"], manifest["seed"], len(manifest["checksum"])) == ("ODbL 1.0", 0, 64)
    assert list(manifest["source_checksums"]) == ["steam-200k.csv"]


def test_nothing_stands_on_both_sides_of_a_split(splits):
    def parts(split, example):
        if split.dataset == "ranking":
            return [frozenset(example.input["Items"].split("; "))]
        own = [] if split.dataset in PREFERENCES else [example.input]
        return [text.casefold() for text in (*own, *(example.options or ()))]

    for split in splits:
        train, test = ({it for one in side for it in parts(split, one)} for side in (split.train, split.test))
        assert train & test == set(), split.name


def test_always_choosing_one_position_scores_at_chance(splits):
    for split in splits:
        for side in (split.train, split.test):
            chosen = Counter(one.options.index(one.label) if one.options else one.label for one in side)
            assert len(chosen) == (4 if split.dataset == "ranking" else 2)
            assert max(chosen.values()) - min(chosen.values()) <= 1, split.name


def test_choosing_the_more_popular_item_scores_at_chance(splits):
    with (SHARED_DATA / "movielens" / "movies.csv").open(encoding="utf-8") as stream:
        titles = {row["movieId"]: row["title"].strip() for row in csv.DictReader(stream)}
    fans = {"movie": defaultdict(set), "steam": defaultdict(set)}
    with (SHARED_DATA / "movielens" / "ratings.csv").open(encoding="utf-8") as stream:
        for row in csv.DictReader(stream):
            fans["movie"][titles[row["movieId"]]].add(row["userId"])
    with (SHARED_DATA / "steam" / "steam-200k.csv").open(encoding="utf-8") as stream:
        for user, game, action, *_ in csv.reader(stream):
            fans["steam"][game.strip()].update([user] if action == "play" else [])
    for dataset, of_item in fans.items():
        for one in questions(splits, dataset):
            assert len({len(of_item[option]) for option in one.options}) == 1
            assert [option for option in one.options if one.id.split("-")[0] in of_item[option]] == [
                one.label
            ]


@pytest.mark.parametrize("dataset", ["nfcorpus", *PREFERENCES])
def test_choosing_the_longer_option_scores_near_chance(splits, dataset):
    asked = questions(splits, dataset)
    assert 0.42 < sum(max(one.options, key=len) == one.label for one in asked) / len(asked) < 0.58


def test_the_right_ordering_is_no_nearer_to_the_others_or_to_the_items_as_listed(splits):
    def agreement(first, second):
        return sum(a == b for a, b in zip(first, second, strict=True))

    asked, like_the_listing = questions(splits, "ranking"), 0
    for one in asked:
        orderings = [option.split(" > ") for option in one.options]
        assert len({sum(agreement(it, other) for other in orderings) for it in orderings}) == 1
        nearest = max(orderings, key=partial(agreement, one.input["Items"].split("; ")))
        like_the_listing += " > ".join(nearest) == one.label
    assert 0.19 < like_the_listing / len(asked) < 0.31


def test_a_seed_gives_the_same_splits_in_any_process_and_missing_sources_are_explained(mentee, built):
    for folder in ("pubmedqa", "steam"):
        shutil.copytree(SHARED_DATA / folder, Path("study/sources", folder))
    done = mentee("study", "data", "--offline", code=3, env={"PYTHONHASHSEED": "7"})
    assert "kaggle.com/datasets/CooperUnion" in done.err
    assert str(Path("study/sources/anime")) in done.err
    for name in ("pubmed/test.jsonl", "steam_sample_3/train.jsonl"):
        assert Path("study/data", name).read_bytes() == (built / name).read_bytes()
    mentee("study", "data", "--offline", "--dataset", "pubmed", "--seed", 1)
    assert Path("study/data/pubmed/test.jsonl").read_bytes() != (built / "pubmed/test.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("names", "header", "delimiter", "encoding"),
    [
        (("Books.csv", "Ratings.csv"), ["User-ID", "ISBN", "Book-Rating"], ",", "utf-8-sig"),
        (("books.csv", "ratings.csv"), ["user_id", "isbn", "rating"], ",", "utf-8"),
        (("BX-Books.csv", "BX-Book-Ratings.csv"), None, ";", "latin-1"),
    ],
)
def test_every_layout_of_a_source_gives_the_same_splits(names, header, delimiter, encoding):
    recorder = [
        ["ISBN", "Book-Title", "Book-Author"],
        *([f"0{at}X", f"Café {at}", "Anon"] for at in range(200)),
    ]
    ratings = [[user, f"0{at}X", 5] for user in range(12) for at in range(200) if at % 2 == user % 2]

    def build(folder, names, header, delimiter, encoding):
        Path(folder, "book-crossing").mkdir(parents=True)
        for name, rows in zip(names, (recorder, [header, *ratings] if header else ratings), strict=True):
            with Path(folder, "book-crossing", name).open("w", encoding=encoding, newline="") as stream:
                csv.writer(stream, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
        return catalogue.build("book", Path(folder), Path(folder, "built"), 0, may_download=False)

    clean = build("clean", ("BX-Books.csv", "BX-Ratings.csv"), ["User-ID", "ISBN", "R"], ",", "utf-8")
    assert build("other", names, header, delimiter, encoding) == clean
    assert clean[0].train[0].label.startswith("Café ")


def test_a_source_that_is_not_what_it_should_be_is_named(mentee):
    Path("study/sources/pubmedqa").mkdir(parents=True)
    Path("study/sources/pubmedqa/ori_pqal.json").write_text("[1, 2]")
    assert "cannot be used" in mentee("study", "data", "--offline", "--dataset", "pubmed", code=3).err


def test_a_download_is_unpacked_and_checked(monkeypatch):
    files = {"movies.csv": b"movieId,title\n1,A\n", "ratings.csv": b"userId,movieId\n1,1\n"}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(f"ml/{name}", content)
    Path("ml.zip").write_bytes(packed.getvalue())
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        url, own = f"http://127.0.0.1:{host.server_port}/ml.zip", sources()["movie"]
        checksums = [hashlib.sha256(content).hexdigest() for content in files.values()]
        for source, complaint in (
            (replace(own, download=url + ".gone"), "could not download"),
            (replace(own, download=url), "not the file"),
            (replace(own, download=url, checksums=checksums), "0 users"),
        ):
            assert not Path("raw").exists()
            monkeypatch.setitem(sources(), "movie", source)
            with pytest.raises(NotFetched, match=complaint):
                catalogue.build("movie", Path("raw"), Path("built"), 0, may_download=True)
        host.shutdown()
    assert Path("raw/movielens/ratings.csv").read_bytes() == files["ratings.csv"]


def test_the_original_book_crossing_files_escape_quotes_with_a_backslash():
    Path("books.csv").write_bytes('"ISBN";"Book-Title"\r\n"01";"A \\"Café\\"; or Two"\r\n'.encode("latin-1"))
    assert list(raw.columns(Path("books.csv"), ["isbn"], ["booktitle"])) == [["01", 'A "Café"; or Two']]
