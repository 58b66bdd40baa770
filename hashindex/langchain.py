"""A LangChain vector store. It uses only the public API."""

import json
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from hashindex import api
from hashindex.errors import IndexNotFoundError, InputError
from hashindex.index import Index, PathLike
from hashindex.validation import import_extra, index_path

import_extra("langchain_core", "langchain", "the LangChain vector store")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402

# The attributes that hold a document. The tags list each key of its metadata with each value.
_TEXT, _METADATA, _TAGS = "page_content", "metadata", "metadata_tags"

Filter = str | Mapping[str, Any] | None


class HashIndexVectorStore(VectorStore):
    """Documents and their embeddings in an index on disk, which the first add makes.

    Searches take `recall=`, and `filter=` as a dict of metadata or as SQL's style of text.

    Args:
        embedding: Turns documents and queries into vectors.
        path: The index's folder.
        metric: For a new index: "cosine", "l2" or "ip".
        attributes: Keys of the metadata to store as typed attributes too, for filters in SQL.
    """

    def __init__(
        self,
        embedding: Embeddings,
        path: PathLike,
        *,
        metric: str = "cosine",
        attributes: Sequence[str] = (),
    ) -> None:
        attributes = [attributes] if isinstance(attributes, str) else attributes
        if taken := {_TEXT, _METADATA, _TAGS}.intersection(attributes):
            raise InputError(f"the attribute {min(taken)} holds the documents; use another key")
        self._embedding, self._path, self._metric = embedding, index_path(path), metric
        self._attributes, self._writing = list(attributes), threading.Lock()
        self.index: Index | None = None
        self.refresh()

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def refresh(self) -> None:
        """See what other processes have written."""
        with self._writing:
            self.index = self._newest()

    def add_documents(self, documents: list[Document], **options: Any) -> list[str]:
        """Add documents in one commit. One whose id is in the index replaces the older."""
        given = options.get("ids") or [None] * len(documents)
        if len(given) != len(documents):
            raise InputError(f"{len(given):,} ids were given for {len(documents):,} documents")
        pairs = zip(given, documents, strict=True)
        ids = [str(own or document.id or uuid.uuid4()) for own, document in pairs]
        if not (latest := dict(zip(ids, documents, strict=True))):
            return []
        texts, metadatas = zip(
            *((d.page_content, d.metadata) for d in latest.values()), strict=True
        )
        columns = {_TEXT: list(texts), _METADATA: list(map(_to_json, metadatas))}
        columns[_TAGS] = [
            [tag for item in each.items() for tag in _tags(*item)] for each in metadatas
        ]
        vectors = np.array(self._embedding.embed_documents(list(texts)), np.float32)
        with self._writing:
            index = self._newest()
            keys = {*self._attributes, *(index.attributes if index else ())} - columns.keys()
            columns |= {key: [each.get(key) for each in metadatas] for key in sorted(keys)}
            rows: dict[str, Any] = {"ids": list(latest), "attributes": columns}
            if index:
                index.add(vectors, replace=True, **rows)
            else:
                index = api.build(
                    vectors, self._path, metric=self._metric, store_vectors=True, **rows
                )
            self.index = index
        return ids

    def delete(self, ids: list[str] | None = None, *, filter: Filter = None, **_: Any) -> bool:
        """Delete documents by their ids, of which any may be absent, or by a filter."""
        with self._writing:
            if index := self._newest():
                index.delete(ids, where=_where(filter), missing_ok=True)
            self.index = index
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        index = self.index
        return _documents(index, [each for each in ids if each in index]) if index else []

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        return [document for document, _ in _nearest(self.index, embedding, k, **options)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        """The score is the index's distance, so a lower one is nearer."""
        return _nearest(self.index, self._embedding.embed_query(query), k, **options)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, **options
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        index = self.index
        found = [document for document, _ in _nearest(index, embedding, max(k, fetch_k), **options)]
        if not (index and found):
            return []
        vectors = list(index.vectors([each.id for each in found]))
        return [
            found[at]
            for at in maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        ]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return {
            "cosine": self._cosine_relevance_score_fn,
            "l2": self._euclidean_relevance_score_fn,
            "ip": lambda distance: -distance,
        }[self.index.info()["metric"] if self.index else "cosine"]

    def _newest(self) -> Index | None:
        """Writes use a handle of their own, so that a search and its documents are of one state."""
        with suppress(IndexNotFoundError):
            index = api.open(self._path)
            if not {_TEXT, _METADATA, _TAGS} <= index.attributes.keys():
                raise InputError(f"{index.path} is an index without documents; give another path")
            return index
        return None


def _nearest(
    index: Index | None,
    vector: list[float],
    k: int,
    filter: Filter = None,
    recall: float | None = None,
) -> list[tuple[Document, float]]:
    if index is None:
        return []
    found = index.search(np.array(vector, np.float32), k, recall=recall, where=_where(filter))
    is_hit = np.isfinite(found.distances)
    documents = _documents(index, found.ids[is_hit].tolist())
    return list(zip(documents, found.distances[is_hit].tolist(), strict=True))


def _documents(index: Index, ids: Iterable[str]) -> list[Document]:
    rows = index.get(ids, [_TEXT, _METADATA]).to_pylist()
    return [Document(row[_TEXT], id=row["id"], metadata=json.loads(row[_METADATA])) for row in rows]


def _where(filter: Filter) -> Any:
    if not isinstance(filter, Mapping):
        return filter
    for key, value in filter.items():
        if isinstance(value, Mapping | tuple) or str(key).startswith("$"):
            raise InputError(
                f"the filter on {key} is not a value or a list of values; for other tests, name "
                "the key in attributes= and give the filter as text, such as 'year >= 2020'"
            )
    return [{_TAGS: _tags(*item)} for item in filter.items()]


def _tags(key: str, values: Any) -> list[str]:
    listed = values if isinstance(values, list | tuple | set) else [values]
    plain = (int(v) if isinstance(v, float) and v.is_integer() else v for v in listed)
    return [_to_json([key, value]) for value in plain if not isinstance(value, Mapping | list)]


def _to_json(value: Any) -> str:
    """NumPy's numbers stay numbers. Anything else that JSON lacks, such as a date, becomes text."""
    return json.dumps(
        value, default=lambda own: own.tolist() if hasattr(own, "tolist") else str(own)
    )
