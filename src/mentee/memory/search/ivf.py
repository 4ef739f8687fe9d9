"""A file's approximate index: lessons are grouped into cells, and a search reads only the nearest cells.

FAISS does the arithmetic. The cells are rows of the memory, a byte for each number, so they share its
transactions and its wiping, and a process loads only those that its questions need.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, insert, select, update

from mentee.memory import lessons, tasks
from mentee.memory.db.base import Database
from mentee.memory.db.schema import cells, codes
from mentee.memory.search.ann import AnnIndex, Entry, IndexDamaged, drop, entries, register
from mentee.task import Task

_SAMPLES_PER_CELL = 40
_TEST_QUESTIONS = 400
_TEST_NEIGHBOURS = 5
# A search reads as many cells as hold this share of the test questions' true neighbours.
_RECALL = 0.98
_MIN_PROBES = 8


class IvfIndex(AnnIndex):
    batch_size = 10_000

    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._cell_keys: list[int] = []
        self._loaded: set[int] = set()
        self._index: Any = None

    @classmethod
    def start(cls, database: Database, task: Task, size: int, dimensions: int) -> None:
        import faiss

        count = round(2 * math.sqrt(size))
        with database.read() as connection:
            found = lessons.vectors(
                connection, lessons.sample_keys(connection, task, count * _SAMPLES_PER_CELL)
            )
        if len(found) < count:
            return
        sample = np.stack(list(found.values()))
        means = faiss.Kmeans(dimensions, count, niter=10, spherical=True, min_points_per_centroid=1, seed=0)
        means.train(sample)
        about = {"dimensions": dimensions, "reach": float(np.abs(sample).max()) or 1.0}
        with database.write() as connection:
            if key := register(connection, task, size, about):
                rows = [
                    {"search": key, "centre": centre.astype("<f4").tobytes()}
                    for centre in np.asarray(means.centroids)
                ]
                connection.execute(insert(cells), rows)

    def add(self, connection: Connection, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        index = self._opened(connection)
        assigned = index.quantizer.assign(vectors, 1)[:, 0].tolist()
        rows = sorted(zip(assigned, keys, map(bytes, index.sq.compute_codes(vectors)), strict=True))
        connection.execute(
            insert(codes),
            [{"cell": self._cell_keys[cell], "lesson": key, "code": code} for cell, key, code in rows],
        )

    def finish(self, database: Database, task: Task) -> dict[str, Any] | None:
        """How many cells a search must read depends on the vectors, so it is measured on them."""
        with database.read() as connection:
            index = self._opened(connection)
            # The centres were fitted on the sample, so testing on it would overestimate the recall.
            keys = lessons.sample_keys(connection, task, index.nlist * _SAMPLES_PER_CELL + _TEST_QUESTIONS)
            found = lessons.vectors(connection, keys[-_TEST_QUESTIONS:])
            if not found:
                return None
            questions = np.stack(list(found.values()))
            nearest = _exact_neighbours(connection, task, questions)
            neighbours = lessons.vectors(connection, sorted({key for keys in nearest for key in keys}))
        ranks = []
        for order, keys in zip(index.quantizer.assign(questions, index.nlist), nearest, strict=True):
            for key in keys:
                cell = index.quantizer.assign(neighbours[key][None], 1)[0, 0]
                ranks.append(order.tolist().index(cell) + 1)
        probes = math.ceil(np.quantile(ranks or [0], _RECALL))
        return self.entry.about | {"probes": max(probes, _MIN_PROBES)}

    def exists(self, connection: Connection) -> bool:
        first = select(codes.c.cell).join(cells).where(cells.c.search == self.entry.key).limit(1)
        return connection.scalar(first) is not None

    def candidates(self, connection: Connection, vectors: NDArray[np.float32], count: int) -> list[list[int]]:
        index = self._opened(connection)
        # A question that wants many lessons needs cells enough to hold them.
        enough = math.ceil(4 * count * index.nlist / self.entry.built_for)
        index.nprobe = min(max(self.entry.about["probes"], enough), index.nlist)
        scores, probed = index.quantizer.search(vectors, index.nprobe)
        for cell in set(probed.ravel().tolist()) - self._loaded:
            self._load(connection, cell)
        _, found = index.search_preassigned(vectors, count, probed, scores)
        return [[key for key in keys if key > 0] for keys in found.tolist()]

    def _opened(self, connection: Connection) -> Any:
        import faiss

        if self._index is None:
            query = select(cells.c.key, cells.c.centre).where(cells.c.search == self.entry.key)
            rows = connection.execute(query.order_by(cells.c.key)).all()
            dimensions, reach = self.entry.about["dimensions"], self.entry.about["reach"]
            centres = _byte_matrix([row.centre for row in rows], 4 * dimensions).view("<f4")
            if not (rows and np.isfinite(centres).all()):
                raise IndexDamaged
            quantizer = faiss.IndexFlatIP(dimensions)
            quantizer.add(centres)
            kind, metric = faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT
            index = faiss.IndexIVFScalarQuantizer(quantizer, dimensions, len(rows), kind, metric, False)
            faiss.copy_array_to_vector(np.array([-reach, 2 * reach], np.float32), index.sq.trained)
            index.is_trained = True
            self._cell_keys, self._index = [row.key for row in rows], index
        return self._index

    def _load(self, connection: Connection, cell: int) -> None:
        import faiss

        keys, matrix = self._members(connection, self._cell_keys[cell])
        if len(keys):
            self._index.invlists.add_entries(cell, len(keys), faiss.swig_ptr(keys), faiss.swig_ptr(matrix))
        self._loaded.add(cell)

    def _members(self, connection: Connection, cell_key: int) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        rows = connection.exec_driver_sql("SELECT lesson, code FROM codes WHERE cell = ?", (cell_key,)).all()
        keys, found = zip(*rows, strict=True) if rows else ((), ())
        return np.array(keys, np.int64), _byte_matrix(found, self.entry.about["dimensions"])

    def forget(self, connection: Connection, keys: Collection[int]) -> None:
        query = select(codes.c.cell).join(cells).where(cells.c.search == self.entry.key)
        for cell_key in tasks.select_among(connection, query, codes.c.lesson, keys):
            members, matrix = self._members(connection, cell_key)
            total = self._opened(connection).sq.decode(matrix[~np.isin(members, list(keys))]).sum(axis=0)
            centre = (total / max(float(np.linalg.norm(total)), 1e-12)).astype("<f4").tobytes()
            connection.execute(update(cells).where(cells.c.key == cell_key).values(centre=centre))


def forget(connection: Connection, task: Task, keys: Collection[int]) -> None:
    """Call this before the lessons go. A centre is a mean, and in a small cell would give a vector away."""
    for entry in entries(connection, task):
        if "reach" in entry.about:
            try:
                if not entry.is_ready:  # Its centres may stem from lessons that it does not hold yet.
                    raise IndexDamaged
                IvfIndex(entry).forget(connection, keys)
            except IndexDamaged:
                drop(connection, entry.key)


def _exact_neighbours(connection: Connection, task: Task, questions: NDArray[np.float32]) -> list[list[int]]:
    """Return each question's neighbours, without the nearest of all, which is its own lesson."""
    import faiss

    heap = faiss.ResultHeap(len(questions), _TEST_NEIGHBOURS + 1, keep_max=True)
    last = 0
    while True:
        keys, vectors = lessons.embedded_after(connection, task, last, 20_000)
        if not keys:
            break
        scores, rows = faiss.knn(questions, vectors, _TEST_NEIGHBOURS + 1, faiss.METRIC_INNER_PRODUCT)
        heap.add_result(scores, np.where(rows < 0, -1, np.array(keys)[rows]))
        last = keys[-1]
    heap.finalize()
    return [[key for key in keys[1:] if key > 0] for keys in heap.I.tolist()]


def _byte_matrix(blobs: Sequence[bytes], width: int) -> NDArray[np.uint8]:
    if any(not isinstance(blob, bytes) or len(blob) != width for blob in blobs):
        raise IndexDamaged
    return np.frombuffer(b"".join(blobs), np.uint8).reshape(len(blobs), width)
