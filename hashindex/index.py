"""The public index object. It checks arguments and delegates."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace as replace_fields
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hashindex.errors import InputError
from hashindex.limits import MAX_K
from hashindex.results import Groups, Hits, Matches, Members, Neighbors, Pairs, Redundant
from hashindex.runtime.memory import DEFAULT_MAX_MEMORY, working_bytes
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import thread_count
from hashindex.search import duplicates
from hashindex.search.query import Range, Ranking
from hashindex.search.records import Records, given_ids, has_id
from hashindex.search.results import id_spans, lone_neighbors, to_hits, to_matches, to_neighbors
from hashindex.search.vectors.recall import measured_recalls
from hashindex.search.view import View
from hashindex.sources.changes import watched
from hashindex.store import columns
from hashindex.store.ids import as_id_kind
from hashindex.store.snapshot import Snapshot, open_snapshot, verify_index
from hashindex.validation import index_path, seconds, whole_number

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pyarrow

    from hashindex.hashers.base import Hasher
    from hashindex.search.nearness import Nearness
    from hashindex.store.writer import Writer
    from hashindex.writing.resources import Resources

DEFAULT_LOCK_TIMEOUT = 30.0
_UPGRADE = "compact the index, so that its searches run at full speed"

Keep = str | Sequence[str] | None
PathLike = str | os.PathLike[str]
Where = str | Mapping[str, Any] | list[str | Mapping[str, Any]] | None


class Index:
    """A snapshot of an index on disk, from `build`, `build_from_codes` or `open`.

    Threads may share it. It sees its own writes; `refresh` shows those of others.

    Args:
        path, threads, max_memory, lock_timeout: As for `open`.

    Attributes:
        path: The index's folder, as an absolute path.

    Example:
        >>> index = hi.build_from_codes(["00ff", "0fff"], "hashes.hx")
        >>> with hi.open("hashes.hx") as other:
        ...     _ = index.add("ffff")
        ...     before = len(other)
        ...     other.refresh()
        ...     before, len(other)
        (2, 3)
    """

    def __init__(
        self,
        path: PathLike,
        threads: int | None = None,
        max_memory: int | str = DEFAULT_MAX_MEMORY,
        lock_timeout: float = DEFAULT_LOCK_TIMEOUT,
    ) -> None:
        self.path = index_path(path)
        self._options = threads, max_memory, lock_timeout
        self._threads, self._max_bytes = thread_count(threads), working_bytes(max_memory)
        self._lock_timeout = seconds(lock_timeout, "lock_timeout")
        self._view: View | None = View(open_snapshot(self.path), self._threads, self._max_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.path, *self._options)

    def __len__(self) -> int:
        return self._snapshot.n_live

    def __contains__(self, id: object) -> bool:
        return has_id(self._snapshot, id)

    def __bool__(self) -> bool:
        return True  # an empty index is still an index

    def __repr__(self) -> str:
        state = f"{len(self):,} codes of {self.n_bits} bits" if self._view else "closed"
        return f"<Index {self.path}: {state}>"

    def close(self) -> None:
        """Release the files. A search that is under way keeps them until it ends."""
        self._view = None

    def refresh(self) -> None:
        """Move to the newest committed state."""
        while True:
            view = self._open_view()
            snapshot = open_snapshot(self.path, view.snapshot)
            if snapshot is view.snapshot:
                return
            newer = View(snapshot, self._threads, self._max_bytes, view)
            if self._view is view:  # or another thread has moved on, and this may be older
                self._view = newer

    @property
    def n_bits(self) -> int:
        """The length of a code."""
        return self._snapshot.manifest.n_bits

    @property
    def hasher(self) -> "Hasher | None":
        """The fitted hasher; None for an index of codes."""
        return self._open_view().hasher

    @property
    def image_hash(self) -> str | None:
        """For an index of images, the kind of hash, such as "phash"."""
        return self._snapshot.manifest.image_hash

    @property
    def id_kind(self) -> str:
        """One of "auto", "int" and "str"."""
        return self._snapshot.manifest.id_kind

    @property
    def attributes(self) -> dict[str, str]:
        """Each attribute's kind, such as "int", "float", "bool", "str", "tags" or "timestamp"."""
        return dict(self._snapshot.manifest.attributes)

    def info(self) -> dict[str, Any]:
        """A description that JSON can hold."""
        view = self._open_view()
        snapshot, model = view.snapshot, view.snapshot.manifest.model
        return {
            "path": str(self.path),
            "format_version": snapshot.manifest.format_version,
            "rows": snapshot.n_live,
            "deleted_rows": snapshot.starts[-1] - snapshot.n_live,
            "bits": view.n_bits,
            "method": model.settings["method"] if model else self.image_hash or "codes",
            "objective": view.hasher.objective_ if view.hasher else None,
            "metric": view.hasher.metric_ if view.hasher else "hamming",
            "dimensions": view.hasher.n_features_in_ if view.hasher else None,
            "scoring": view.hasher.default_scoring if view.hasher else "hamming",
            "vectors": snapshot.manifest.vectors,
            "recall": measured_recalls(snapshot),
            "upgrade": _UPGRADE if any(each.is_outdated for each in snapshot.segments) else None,
            "ids": snapshot.manifest.id_kind,
            "id_column": snapshot.manifest.id_column,
            "attributes": dict(snapshot.manifest.attributes),
            "segments": len(snapshot.segments),
            "tables": max((segment.n_tables for segment in snapshot.segments), default=0),
            "bytes": snapshot.n_bytes(),
        }

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        scoring: str | None = None,
        rerank: int | None = None,
        recall: float | None = None,
        strategy: str = "auto",
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
    ) -> Neighbors:
        """The k nearest rows to each query.

        Args:
            queries: Vectors, or codes for an index of codes: an array or a path.
            k: The number of hits for each query. Where rows are fewer, the result is padded.
            scoring: "hamming" ranks the codes exactly. "asymmetric" estimates true distances from
                them. Without stored vectors, it is the default for `BAE` and the "ip" metric.
            rerank: Measure the true distances of this many of the best rows, and return those.
            recall: Return true distances, and this share of the true k nearest on average.
                With stored vectors it is 0.95, unless `scoring` or `rerank` is given.
            strategy: "scan", "probe" or "auto". All give the same result.
            where: A filter in SQL's style, such as "year >= 2020 and 'news' in tags"; a dict with a
                value, a list of values or an inclusive (low, high) tuple for each attribute; or a
                list of those, all of which must hold.
            allow: The only ids that may be returned.
            executor: An executor or a Dask client, whose workers then share the search.

        Example:
            >>> index = hi.build_from_codes(["00ff", "0fff", "ffff"], "i.hx", ids=["a", "b", "c"])
            >>> distances, ids = index.search(["0ffe"], k=2)
            >>> distances.tolist(), ids.tolist()
            ([[1, 5]], [['b', 'a']])
        """
        view = self._open_view()
        if executor is None and view.is_lone_vector(queries):
            query = view.query(Ranking, "vectors", k, strategy, scoring, rerank, recall)
            if query.recall and (
                hits := view.engines(where, allow).vectors.nearest(queries, query)
            ):
                return lone_neighbors(view.snapshot, *hits)
        source = view.open_rows(queries)
        query = view.query(Ranking, source.kind, k, strategy, scoring, rerank, recall)
        pages = view.pages(view.engines(where, allow), source, query, no_progress, executor)
        return to_neighbors(view.snapshot, pages, source.n_rows, query)

    def iter_search(
        self,
        queries: Any,
        k: int = 10,
        *,
        scoring: str | None = None,
        rerank: int | None = None,
        recall: float | None = None,
        strategy: str = "auto",
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Iterator[Hits]:
        """As `search`, in batches that fit `max_memory`, without padding.

        Args:
            queries, k, scoring, rerank, recall, strategy, where, allow, executor: As for `search`.
            progress: Called with a stage's name, the work done and the total.

        Example:
            >>> index = hi.build_from_codes(["00ff", "0fff"], "i.hx")
            >>> for hits in index.iter_search(["0fff", "00ff"], k=1):
            ...     print(hits.queries, hits.ids, hits.distances)
            [0 1] [1 0] [0 0]
        """
        view = self._open_view()
        source = view.open_rows(queries)
        query = view.query(Ranking, source.kind, k, strategy, scoring, rerank, recall)
        pages = view.pages(view.engines(where, allow), source, query, progress, executor)
        return to_hits(view.snapshot, pages, view.max_bytes)

    def radius_search(
        self,
        queries: Any,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        strategy: str = "auto",
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
    ) -> Matches:
        """Every row within a radius or a true distance of each query, that limit included.

        Args:
            radius: The greatest number of bits in which a hit may differ.
            distance: In place of a radius, the greatest true distance in the index's metric. It
                needs stored vectors. No hit is farther.
            recall: The share of the rows within `distance` to find: 0.99 by default; 1 is exact.
            queries, strategy, where, allow, executor: As for `search`.

        Example:
            >>> years = {"year": [2020, 2024, 2024]}
            >>> index = hi.build_from_codes(["00ff", "01ff", "ffff"], "i.hx", attributes=years)
            >>> index.radius_search("00ff", 1).ids.tolist()
            [0, 1]
            >>> index.radius_search("00ff", 1, where={"year": 2024}).ids.tolist()
            [1]
        """
        view = self._open_view()
        source = view.open_rows(queries)
        query = view.query(Range, source.kind, radius, distance, recall, strategy)
        pages = view.pages(view.engines(where, allow), source, query, no_progress, executor)
        return to_matches(view.snapshot, pages, source.n_rows, query)

    def iter_radius_search(
        self,
        queries: Any,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        strategy: str = "auto",
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Iterator[Hits]:
        """As `radius_search`, in batches that fit `max_memory`.

        Args:
            queries, radius, distance, recall, strategy, where, allow, executor: As for
                `radius_search`.
            progress: Called with a stage's name, the work done and the total.
        """
        view = self._open_view()
        source = view.open_rows(queries)
        query = view.query(Range, source.kind, radius, distance, recall, strategy)
        pages = view.pages(view.engines(where, allow), source, query, progress, executor)
        return to_hits(view.snapshot, pages, view.max_bytes)

    def duplicates(
        self,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        other: "Index | None" = None,
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
    ) -> Pairs:
        """Every pair of rows within the radius or the distance, once.

        Args:
            radius, distance, recall: As for `radius_search`.
            other: Another index. The pairs are then of a row here (left) and a row there.
                For a radius they must share a hasher, and for a distance a metric.
            where, allow: As for `search`. Both rows must pass; with `other`, the left one.
            executor: As for `search`.

        Raises:
            LimitError: The pairs do not fit in free memory. `iter_duplicates` streams them.

        Example:
            >>> index = hi.build_from_codes(["00ff", "ff00", "01ff"], "i.hx", ids=["a", "b", "c"])
            >>> [column.tolist() for column in index.duplicates(2)]
            [['a'], ['c'], [1]]
        """
        near = self._nearness(Range(radius, distance, recall), where, allow)
        right, find = self._pair_search(near, other, no_progress, executor)
        kind = near.query.distance_type
        return duplicates.all_pairs(near.snapshot, right, find, near.half, kind, self._max_bytes)

    def iter_duplicates(
        self,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        other: "Index | None" = None,
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Iterator[Pairs]:
        """As `duplicates`, in batches that fit `max_memory`.

        Args:
            radius, distance, recall, other, where, allow, executor: As for `duplicates`.
            progress: Called with a stage's name, the work done and the total.
        """
        near = self._nearness(Range(radius, distance, recall), where, allow)
        right, find = self._pair_search(near, other, progress, executor)
        return duplicates.to_id_pairs(
            near.snapshot, right or near.snapshot, find(), self._max_bytes
        )

    def duplicate_groups(
        self,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        keep: Keep = None,
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Groups:
        """The groups of two or more rows that chains of near pairs connect.

        Args:
            radius, distance, recall, where, allow, executor: As for `duplicates`.
            keep: As for `redundant`.
            progress: Called with a stage's name, the work done and the total.

        Example:
            The ends of this chain are two bits apart, so both are kept.

            >>> index = hi.build_from_codes(["00f0", "00f1", "00f3"], "i.hx", ids=["a", "b", "c"])
            >>> groups = index.duplicate_groups(1)
            >>> groups.ids.tolist(), groups.redundant.tolist()
            (['a', 'b', 'c'], ['b'])
        """
        from hashindex.search.groups import find_groups, to_groups

        near = self._nearness(Range(radius, distance, recall), where, allow)
        return to_groups(near, find_groups(near, keep, progress, executor))

    def iter_duplicate_groups(
        self,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        keep: Keep = None,
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Iterator[Members]:
        """As `duplicate_groups`, with the ids in batches that fit `max_memory`.

        Args:
            radius, distance, recall, keep, where, allow, executor, progress: As for
                `duplicate_groups`.
        """
        from hashindex.search.groups import find_groups, to_members

        near = self._nearness(Range(radius, distance, recall), where, allow)
        return to_members(
            near.snapshot, find_groups(near, keep, progress, executor), self._max_bytes
        )

    def redundant(
        self,
        radius: int | None = None,
        *,
        distance: float | None = None,
        recall: float | None = None,
        keep: Keep = None,
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Redundant:
        """The rows to drop, each with a kept row that is near it, and their distance.

        Rows are taken from the most preferred, and each is kept unless a kept row is near it.

        Args:
            radius, distance, recall, where, allow, executor, progress: As for `duplicate_groups`.
                A radius is refused where the codes are not made for Hamming distance.
            keep: "first", the row added first; "max:NAME" or "min:NAME" of an attribute, with nulls
                last; or a list of those, to break ties. By default "first", or in an index of
                images the most pixels and then the most bytes.

        Example:
            >>> index = hi.build_from_codes(["00f0", "00f1"], "i.hx", attributes={"stars": [2, 5]})
            >>> [column.tolist() for column in index.redundant(1, keep="max:stars")]
            [[0], [1], [1]]
        """
        from hashindex.search.groups import find_groups, to_redundant

        near = self._nearness(Range(radius, distance, recall), where, allow)
        near.require_fit_to_drop()
        return to_redundant(near.snapshot, find_groups(near, keep, progress, executor))

    def neighbor_graph(
        self,
        k: int = 15,
        *,
        recall: float | None = None,
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> Neighbors:
        """The k nearest other rows to each live row, in the order of adding.

        Distances are true where vectors are stored, and otherwise in bits.

        Args:
            k, executor: As for `search`.
            recall: With stored vectors, the share of the true neighbours to find; 0.95 by default.
            where, allow: As for `search`. The graph is of the rows that pass.
            progress: Called with a stage's name, the work done and the total.

        Example:
            >>> index = hi.build_from_codes(["00ff", "0fff", "1fff"], "i.hx", ids=["a", "b", "c"])
            >>> index.neighbor_graph(1).ids.tolist()
            [['b'], ['c'], ['b']]
        """
        from hashindex.search.graph import find_graph, graph_query

        engines = self._open_view().engines(where, allow)
        query = graph_query(engines, k, recall)
        graph = find_graph(engines, query, progress, executor)
        return graph.as_neighbors(engines.selection.snapshot, query)

    def get(self, ids: Any, fields: Iterable[str] | None = None) -> "pyarrow.Table":
        """The ids and attributes of some rows, as an Arrow table in the order asked.

        Args:
            ids: One id, several, or the path of a list of them. Each must be in the index.
            fields: The attributes to return. By default all of them.

        Example:
            >>> index = hi.build_from_codes(["00ff", "0fff"], "i.hx", attributes={"n": [7, 8]})
            >>> index.get([1]).to_pylist()
            [{'id': 1, 'n': 8}]
        """
        return Records(self._snapshot, ids).table(fields)

    def vectors(self, ids: Any) -> np.ndarray:
        """The stored vectors of some rows, as float32; as float64 if a centre was taken off them.

        Args:
            ids: As for `get`.
        """
        view = self._open_view()
        return Records(view.snapshot, ids).vectors(view.centre)

    def codes(self, ids: Any) -> np.ndarray:
        """The packed codes of some rows.

        Args:
            ids: As for `get`.
        """
        return Records(self._snapshot, ids).codes()

    def search_by_id(
        self,
        ids: Any,
        k: int = 10,
        *,
        scoring: str | None = None,
        rerank: int | None = None,
        recall: float | None = None,
        strategy: str = "auto",
        where: Where = None,
        allow: Any = None,
        executor: "Executor | None" = None,
    ) -> Neighbors:
        """The k nearest other rows to each of some rows, by their stored vectors or else codes.

        Args:
            ids: As for `get`. These rows need not pass the filter.
            k, scoring, rerank, recall, strategy, where, allow, executor: As for `search`.

        Example:
            >>> index = hi.build_from_codes(["00ff", "0fff", "ffff"], "i.hx", ids=["a", "b", "c"])
            >>> index.search_by_id("a", k=2).ids.tolist()
            [['b', 'c']]
        """
        view, k = self._open_view(), whole_number(k, "k", 1, MAX_K - 1)
        records = Records(view.snapshot, ids)
        source = view.as_queries(records, str(scoring).lower() == "hamming")
        rerank = rerank if rerank is None else whole_number(rerank, "rerank", k, MAX_K - 1) + 1
        query = view.query(Ranking, source.kind, k + 1, strategy, scoring, rerank, recall)
        pages = view.pages(view.engines(where, allow), source, query, no_progress, executor)
        return records.without_themselves(to_neighbors(view.snapshot, pages, source.n_rows, query))

    def iter_codes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The ids and packed codes of the live rows, in batches, in the order of adding."""
        snapshot = self._snapshot
        return (
            (columns.to_array(ids[start:stop]), codes[start:stop])
            for ids, codes in snapshot.live_codes()
            for start, stop in id_spans(snapshot, len(codes), self._max_bytes)
        )

    def add(
        self,
        source: Any,
        *,
        ids: Any = None,
        attributes: Any = None,
        replace: bool = False,
        executor: "Executor | None" = None,
        progress: Progress = no_progress,
    ) -> np.ndarray:
        """Add rows in one commit, and return their ids.

        Args:
            source: Vectors, or codes for an index of codes: an array, a table or a path.
            ids: One for each row. By default the source's own, or the next row numbers.
            attributes: Columns by name, one for each attribute of the index; None is a column of
                nulls. A new name becomes an attribute that is null in the older rows.
            replace: Update the rows whose ids the index has already, which are otherwise refused.
            executor: An executor or a Dask client, whose workers then share the write.
            progress: Called with a stage's name, the work done and the total.

        Example:
            >>> index = hi.build_from_codes(["00ff"], "i.hx")
            >>> index.add(["0fff", "ffff"]).tolist()
            [1, 2]
        """
        from hashindex.writing.attributes import listed_names
        from hashindex.writing.identifiers import label_rows
        from hashindex.writing.updating import add_rows

        with self._writing() as (writer, view), ExitStack() as stack:
            opened = view.open_rows(source, True, listed_names(attributes))
            writer.before_commit = stack.enter_context(watched(opened))
            resources = self._resources(progress, executor)
            manifest, rows = label_rows(view.snapshot.manifest, opened, ids, attributes, resources)
            if rows.n_rows:
                rows = replace_fields(rows, hasher=view.hasher)
                add_rows(writer, view.snapshot, manifest, rows, replace, resources)
        if isinstance(rows.ids, int):
            return np.arange(rows.n_rows) + rows.ids
        return np.array(columns.to_array(rows.ids))

    def delete(self, ids: Any = None, *, where: Where = None, missing_ok: bool = False) -> int:
        """Delete rows in one commit, and return how many that removed.

        Args:
            ids: One id, several, or the path of a list of them.
            where: In place of ids, a filter as for `search`. The rows that pass it are deleted.
            missing_ok: Pass over ids that the index does not have, which are otherwise refused.

        Example:
            >>> index = hi.build_from_codes(["00ff", "0fff"], "i.hx", ids=["a", "b"])
            >>> index.delete(["a", "z"], missing_ok=True), len(index)
            (1, 1)
        """
        from hashindex.writing.updating import delete_rows, delete_selection

        if (ids is None) == (where is None):
            raise InputError("give delete either ids or a filter, as where=")
        if where is not None:
            with self._writing() as (writer, view):
                selection = view.engines(where, None).selection
                if not selection.filter.condition.parts:
                    raise InputError("the filter is empty, and would delete every row; fill it in")
                return delete_selection(writer, selection, self._resources(no_progress))
        given = given_ids(ids)
        with self._writing() as (writer, view):
            column = as_id_kind(given, view.snapshot.manifest.id_kind, "ids")
            return delete_rows(
                writer, view.snapshot, column, missing_ok, self._resources(no_progress)
            )

    def compact(self, *, retrain: bool = False, progress: Progress = no_progress) -> None:
        """Merge the segments, and remove deleted rows from the disk. Ids stay the same.

        Args:
            retrain: Also learn the codes again from the stored vectors.
            progress: Called with a stage's name, the work done and the total.
        """
        from hashindex.writing.updating import compact_segments, retrain_segments

        with self._writing() as (writer, view):
            if retrain:
                retrain_segments(writer, view.snapshot, view.hasher, self._resources(progress))
            else:
                compact_segments(writer, view.snapshot, self._resources(progress))

    def verify(self, *, progress: Progress = no_progress) -> None:
        """Check every stored byte against its checksum.

        Args:
            progress: Called with a stage's name, the work done and the total.

        Raises:
            DamagedIndexError: A file is missing or has changed. The message names it.
        """
        self._open_view()
        verify_index(self.path, self._threads, progress)

    def _open_view(self) -> View:
        if (view := self._view) is None:
            raise InputError(f"the index {self.path} is closed; open it again")
        return view

    @property
    def _snapshot(self) -> Snapshot:
        return self._open_view().snapshot

    def _nearness(self, limits: Range, where: Where, allow: Any) -> "Nearness":
        from hashindex.search.nearness import Nearness

        view = self._open_view()
        return Nearness.of(view.engines(where, allow), view.query(Range, "vectors", *limits))

    def _pair_search(
        self, near: "Nearness", other: "Index | None", progress: Progress, executor: Any
    ) -> tuple[Snapshot | None, Callable[[], Iterator[Pairs]]]:
        """The snapshot of `other`, and a function that finds the pairs as positions."""
        right = None
        if other is not None:
            if not isinstance(other, Index):
                raise InputError("other must be an open index; pass hashindex.open(path)")
            near.require_comparable(right := other._open_view().engines(None, None))
        find = partial(near.pairs, near.engines, right, progress, executor)
        return right.selection.snapshot if right else None, find

    @contextmanager
    def _writing(self) -> Iterator[tuple["Writer", View]]:
        from hashindex.store.writer import hold_index

        self._open_view()
        with hold_index(self.path, self._lock_timeout) as writer:
            self.refresh()  # a stale handle must not undo the writes of others
            yield writer, self._open_view()
            self.refresh()

    def _resources(self, progress: Progress, executor: "Executor | None" = None) -> "Resources":
        from hashindex.writing.resources import Resources

        return Resources(self._options[1], self._threads, executor, progress, self._lock_timeout)
