"""Passages that can be searched by words and by meaning. The index can always be rebuilt from its files."""

import re
import sqlite3
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mentee.memory.db.sqlite import use_write_ahead_log
from mentee.memory.search.exact import VectorIndex, decode_vectors

_SCHEMA = """
PRAGMA secure_delete=ON;
PRAGMA synchronous=NORMAL;
CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp TEXT);
CREATE TABLE IF NOT EXISTS passages (
    key INTEGER PRIMARY KEY AUTOINCREMENT, file, title, text, source, vector
);
CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(title, text, tokenize='porter unicode61');
"""
_CANDIDATES = 30
_TITLE_WEIGHT = 4.0
# Reciprocal rank fusion. A small constant trusts the top of each ranking more.
_FUSION = 10
_UNSPACED_SCRIPTS = re.compile("[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]")
_STOP_WORDS = re.compile(
    "an?|and|are|as|at|be|by|did|do|does|for|from|had|has|have|how|i|in|is|it|of|on|or|s|that|the|this|to"
    "|was|were|what|when|where|which|who|why|with"
)


@dataclass(frozen=True)
class Passage:
    """A piece of text that the agent can read.

    Attributes:
        title: The title of its document or section.
        text: The text itself.
        source: Where it is: a file, with its page or line.
    """

    title: str
    text: str
    source: str = ""


class PassageIndex:
    def __init__(self, path: Path | None = None) -> None:
        """Without a path it lives in memory."""
        self._connection = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
        self._lock = threading.Lock()
        self._vectors: VectorIndex | None = None
        try:
            use_write_ahead_log(self._connection)
            self._connection.executescript(_SCHEMA)
        except sqlite3.Error:
            self._connection.close()
            raise

    def stamps(self) -> dict[str, str]:
        """Return what each file looked like when it was indexed."""
        with self._lock:
            return dict(self._connection.execute("SELECT name, stamp FROM files"))

    def replace(
        self, files: Sequence[tuple[str, str | None, Sequence[Passage]]], vectors: NDArray[np.float32]
    ) -> None:
        """A file is a name, a stamp (None removes it) and passages, each with its row in `vectors`."""
        rows = iter(vectors)
        with self._lock, self._connection as connection:
            self._vectors = None
            for name, stamp, passages in files:
                connection.execute(
                    "DELETE FROM words WHERE rowid IN (SELECT key FROM passages WHERE file = ?)", (name,)
                )
                connection.execute("DELETE FROM passages WHERE file = ?", (name,))
                connection.execute("DELETE FROM files WHERE name = ?", (name,))
                if stamp is not None:
                    connection.execute("INSERT INTO files VALUES (?, ?)", (name, stamp))
                for passage in passages:
                    vector = next(rows).astype("<f4").tobytes()
                    values = (name, passage.title, passage.text, passage.source, vector)
                    added = connection.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", values)
                    words = (added.lastrowid, _spaced(passage.title), _spaced(passage.text))
                    connection.execute("INSERT INTO words (rowid, title, text) VALUES (?, ?, ?)", words)

    def vectors_of(self, names: Iterable[str]) -> dict[tuple[str, str], NDArray[np.float32]]:
        """Return the files' vectors by title and text, so that only changed passages are embedded again."""
        query = "SELECT title, text, vector FROM passages WHERE file = ?"
        with self._lock:
            rows = [row for name in names for row in self._connection.execute(query, (name,))]
        return {(title, text): decode_vectors([vector])[0] for title, text, vector in rows}

    def purge(self) -> None:
        """Wipe what removed files left in the word index and the log."""
        with self._lock:
            self._connection.executescript(
                "INSERT INTO words (words) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
            )

    def count(self) -> int:
        with self._lock:
            return int(self._connection.execute("SELECT count(*) FROM passages").fetchone()[0])

    def search(
        self, words: str, vector: NDArray[np.float32], count: int, skip: Collection[tuple[str, str]]
    ) -> list[Passage]:
        """Return the best by meaning and by words, except those whose title and text are in `skip`."""
        depth = _CANDIDATES + len(skip)
        fused_scores: Counter[int] = Counter()
        with self._lock:
            for ranking in (self._by_meaning(vector, depth), self._by_words(words, depth)):
                fused_scores.update({key: 1_000_000 // (_FUSION + rank) for rank, key in enumerate(ranking)})
            found: dict[tuple[str, str], Passage] = {}
            for key, _ in fused_scores.most_common():
                row = self._connection.execute(
                    "SELECT title, text, source FROM passages WHERE key = ?", (key,)
                ).fetchone()
                if row and row[:2] not in skip and len(found) < count:
                    found.setdefault(row[:2], Passage(*row))
            return list(found.values())

    def _by_meaning(self, vector: NDArray[np.float32], depth: int) -> list[int]:
        if self._vectors is None:
            self._vectors = VectorIndex()
            stored = self._connection.execute("SELECT key, vector FROM passages")
            while rows := stored.fetchmany(4096):
                self._vectors.add([key for key, _ in rows], decode_vectors([blob for _, blob in rows]))
        return self._vectors.nearest(vector[None], depth)[0]

    def _by_words(self, query: str, depth: int) -> list[int]:
        found = re.findall(r"[^\W_]+", _spaced(query[:1000]).lower())
        words = [word for word in found if not _STOP_WORDS.fullmatch(word)]
        if not words:
            return []
        # Each word is quoted, so that none is read as an operator of the query language.
        match = " OR ".join(f'"{word}"' for word in list(dict.fromkeys(words))[:32])
        ranked = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, ?, 1.0), rowid LIMIT ?"
        return [key for (key,) in self._connection.execute(ranked, (match, _TITLE_WEIGHT, depth))]

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _spaced(text: str) -> str:
    """In scripts without spaces, each character counts as a word."""
    return text if text.isascii() else _UNSPACED_SCRIPTS.sub(r" \g<0> ", text)
