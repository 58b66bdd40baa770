"""What `search` has found, printed as rows of hits or as one JSON object for each query."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import hashindex as hi
from hashindex.export import delimited
from hashindex.runtime.threads import spans
from hashindex.sources.matrix import runs
from hashindex.sources.source import Source
from hashindex.store import columns
from hashindex.strings import Column

from .fields import ChosenFields
from .output import print_rows
from .status import report

_NAMES_AT_ONCE = 8_192


class Answer(NamedTuple):
    """The hits of a run of queries, which `hits` numbers from 0."""

    n_queries: int
    ids: Column | None  # of the queries, if those are to be printed in place of their numbers
    hits: Iterable[hi.Hits]


class BadLine(NamedTuple):
    """A line of standard input that could not be searched. It counts as one query."""

    number: int
    message: str


def query_ids(source: Source) -> Column:
    if source.ids is None:
        raise hi.InputError(f"{source.name} has no ids; name them with --id-column")
    return source.ids


class AnswerPrinter:
    """Numbers the queries across all answers, and reports and counts the bad lines."""

    def __init__(self, form: str | None, with_ids: bool, fields: ChosenFields) -> None:
        self._form, self._with_ids, self._fields = form, with_ids, fields
        self.n_bad_lines = 0

    def print(self, answers: Iterable[Answer | BadLine]) -> None:
        if self._form != "json":
            titles = self._fields.titles("query", "rank", "id", "distance")
            print_rows(titles, self._rows(answers), self._form)
            return
        out = sys.stdout.buffer
        for first, answer in self._numbered(answers):
            if isinstance(answer, BadLine):
                query = None if self._with_ids else first
                out.write(_json({"query": query, "line": answer.number, "error": answer.message}))
                out.write(b"\n")
            else:
                out.writelines(_objects(first, answer, self._fields))
            out.flush()

    def _numbered(
        self, answers: Iterable[Answer | BadLine]
    ) -> Iterator[tuple[int, Answer | BadLine]]:
        """Each answer with the number of its first query."""
        first = 0
        for answer in answers:
            if isinstance(answer, BadLine):
                self.n_bad_lines += 1
                report(f"Error: {answer.message}")
            yield first, answer
            first += 1 if isinstance(answer, BadLine) else answer.n_queries

    def _rows(self, answers: Iterable[Answer | BadLine]) -> Iterator[list[Any]]:
        for first, answer in self._numbered(answers):
            if isinstance(answer, Answer):
                for hits in answer.hits:
                    queries = _names(first, answer, hits.queries)
                    fixed = queries, hits.ranks + 1, hits.ids, hits.distances
                    yield from self._fields.after(fixed, hits.ids)


def _names(first: int, answer: Answer, queries: np.ndarray) -> np.ndarray:
    """The numbers or ids to print for some queries of an answer, which come in order."""
    if answer.ids is None:
        return queries + first
    if not len(queries):  # Parquet needs one type in every batch
        return columns.to_array(answer.ids[:0])
    # Each id is decoded once, however many hits its query has.
    return columns.to_array(answer.ids[queries[0] : queries[-1] + 1])[queries - queries[0]]


def _objects(first: int, answer: Answer, fields: ChosenFields) -> Iterator[bytes]:
    """The text of a JSON object for each query, in pieces, since its hits may outgrow memory."""
    pending = _runs_of_hits(answer.hits, fields)
    run = next(pending, None)
    for start, stop in spans(answer.n_queries, _NAMES_AT_ONCE):
        for query, name in enumerate(_names(first, answer, np.arange(start, stop)).tolist(), start):
            yield b'{"query":%s,"hits":[' % json.dumps(name).encode()
            separator = b""
            while run and run[0] == query:
                yield separator + run[1]
                separator, run = b",", next(pending, None)
            yield b"]}\n"


def _runs_of_hits(batches: Iterable[hi.Hits], fields: ChosenFields) -> Iterator[tuple[int, bytes]]:
    """A query's number with some of its hits, as JSON objects with commas between them."""
    titles = fields.titles("id", "distance")
    for hits in batches:
        done, parts = 0, fields.after((hits.ids, hits.distances), hits.ids)
        for text in (text for part in parts for text in delimited.lines(titles, part, "jsonl")):
            objects = bytes(text).splitlines()
            queries = hits.queries[done : done + len(objects)]
            for start, stop in runs(queries):
                yield int(queries[start]), b",".join(objects[start:stop])
            done += len(objects)


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
