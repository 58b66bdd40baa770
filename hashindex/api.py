"""Opens an index or a saved hasher, and builds an index from vectors or from codes."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.registry import import_model
from hashindex.index import DEFAULT_LOCK_TIMEOUT, Index, PathLike
from hashindex.limits import MAX_TABLES
from hashindex.runtime.memory import DEFAULT_MAX_MEMORY, working_bytes
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import thread_count
from hashindex.search.engines import stored_hasher
from hashindex.sources.open import open_codes, open_vectors
from hashindex.store.manifest import VECTOR_TYPES
from hashindex.store.snapshot import open_snapshot
from hashindex.validation import index_path, one_of, whole_number

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from hashindex.hashers.base import Hasher
    from hashindex.writing.building import Build
    from hashindex.writing.resources import Resources


def open(
    path: PathLike,
    *,
    threads: int | None = None,
    max_memory: int | str = DEFAULT_MAX_MEMORY,
    lock_timeout: float = DEFAULT_LOCK_TIMEOUT,
) -> Index:
    """Map an index. Nothing is rebuilt, so the size of the index does not matter.

    Args:
        path: The folder that a build made.
        threads: By default, every core that the process may use.
        max_memory: The budget of writes and of streamed searches.
        lock_timeout: The seconds that a write waits for another writer.

    Example:
        >>> hi.build_from_codes(["00ff", "0fff"], "hashes.hx").close()
        >>> with hi.open("hashes.hx", max_memory="512M") as index:
        ...     len(index), index.n_bits
        (2, 16)
    """
    return Index(path, threads, max_memory, lock_timeout)


def load_hasher(path: PathLike) -> "Hasher":
    """A fitted hasher, which gives the codes that it gave before it was stored.

    Args:
        path: A file that `Hasher.save` or `hashindex train` wrote, or the folder of an index.

    Example:
        >>> vectors = np.random.default_rng(0).normal(size=(200, 8))
        >>> index = hi.build(vectors, "vectors.hx", hasher=hi.LSH(64))
        >>> np.array_equal(hi.load_hasher("vectors.hx").transform(vectors[7]), index.codes([7]))
        True
    """
    from hashindex.hashers.model_file import damaged_file, hasher_path, read_model_file

    if not (place := hasher_path(path)).is_dir():
        return import_model(*read_model_file(place), partial(damaged_file, place))
    snapshot = open_snapshot(index_path(place))
    if (hasher := stored_hasher(snapshot)) is None:
        raise InputError(
            f"{place} was built from codes and has no hasher to encode vectors with; give an "
            "index of vectors or a saved hasher"
        )
    if snapshot.manifest.is_unlearned:
        raise InputError(f"{place} has learned no codes yet; add vectors first")
    return hasher


def build(
    source: Any,
    path: PathLike,
    *,
    hasher: "Hasher | None" = None,
    metric: str | None = None,
    store_vectors: bool | str = False,
    ids: Any = None,
    attributes: Any = None,
    tables: int | str = "auto",
    max_memory: int | str = DEFAULT_MAX_MEMORY,
    threads: int | None = None,
    overwrite: bool = False,
    executor: "Executor | None" = None,
    progress: Progress = no_progress,
) -> Index:
    """Learn codes for vectors, given as an array or a path, and index them.

    Args:
        source: The vectors, as an array, a table, a path or what `open_vectors` returns.
        path: The folder to make.
        hasher: By default `ASH()`, or `BAE()` with stored vectors or the "ip" metric. A copy of an
            unfitted one is fitted; a fitted one, as from `load_hasher`, is used as is.
        metric: "l2" (the default), "cosine" or "ip", unless the hasher has its own.
        store_vectors: True or "float16" keeps the vectors for `rerank`, and calibrates `recall`.
        ids: Integers or strings, one for each row. By default rows are numbered from 0.
        attributes: For `where` and `get`: a list of the source's columns, or values by name.
        tables: How many lookup tables; 0 saves their space, and leaves only the scan.
        max_memory: The budget of the build, and then of the index that it returns.
        threads: By default, every core that the process may use.
        overwrite: Replace an index at `path`, once the new one is whole.
        executor: An executor or a Dask client, whose workers then encode and fill the tables.
        progress: Called with a stage's name, the work done and the total.

    Example:
        >>> vectors = np.random.default_rng(0).normal(size=(200, 8))
        >>> index = hi.build(vectors, "vectors.hx", hasher=hi.LSH(64), store_vectors=True)
        >>> index.search(vectors[7], k=1, recall=1).ids.tolist()
        [[7]]
    """
    from hashindex.hashers.choice import hasher_for_build
    from hashindex.writing.attributes import listed_names
    from hashindex.writing.building import Build

    opened = open_vectors(source, attributes=listed_names(attributes))
    vectors = _vector_type(store_vectors)
    return _built(
        Build(
            root=index_path(path),
            source=opened,
            hasher=hasher_for_build(hasher, metric, opened if vectors else None),
            vectors=vectors,
            ids=ids,
            attributes=attributes,
            tables=_table_count(tables),
            overwrite=overwrite,
            resources=_resources(max_memory, threads, executor, progress),
        ),
        threads,
    )


def build_from_codes(
    codes: Any,
    path: PathLike,
    *,
    n_bits: int | None = None,
    ids: Any = None,
    attributes: Any = None,
    tables: int | str = "auto",
    max_memory: int | str = DEFAULT_MAX_MEMORY,
    threads: int | None = None,
    overwrite: bool = False,
    executor: "Executor | None" = None,
    progress: Progress = no_progress,
) -> Index:
    """Index existing codes.

    Args:
        codes: Binary codes, as an array, a table, a path or what `open_codes` returns.
        path: The folder to make.
        n_bits: The code length, where the codes do not fill their last byte or digit.
        ids, attributes, tables, max_memory, threads, overwrite, executor, progress: As for `build`.

    Example:
        >>> hashes = {"cat.jpg": "c3d4e1f0a5968778", "dog.jpg": "9f172786e71f1e00"}
        >>> index = hi.build_from_codes(hashes, "photos.hx")
        >>> index.radius_search("c3d4e1f0a5968779", 10).ids.tolist()
        ['cat.jpg']
    """
    from hashindex.writing.building import Build

    return _built(
        Build(
            root=index_path(path),
            source=open_codes(codes, n_bits=n_bits),
            ids=ids,
            attributes=attributes,
            tables=_table_count(tables),
            overwrite=overwrite,
            resources=_resources(max_memory, threads, executor, progress),
        ),
        threads,
    )


def _vector_type(wanted: Any) -> str | None:
    if wanted is None or isinstance(wanted, bool | np.bool_):
        return "float32" if wanted else None
    name = np.dtype(wanted).name if wanted in (np.float16, np.float32) else wanted
    return one_of(name, "store_vectors, unless True or False,", VECTOR_TYPES)


def _table_count(tables: int | str) -> int | None:
    return None if tables == "auto" else whole_number(tables, "tables", 0, MAX_TABLES)


def _resources(
    max_memory: int | str, threads: int | None, executor: "Executor | None", progress: Progress
) -> "Resources":
    from hashindex.writing.resources import Resources

    working_bytes(max_memory)  # refused now, not after a folder is made
    return Resources(max_memory, thread_count(threads), executor, progress, DEFAULT_LOCK_TIMEOUT)


def _built(build: "Build", threads: int | None) -> Index:
    from hashindex.writing.building import build_index

    code_recall = build_index(build)
    index = Index(build.root, threads, build.resources.max_memory)
    if code_recall:
        code_recall.report(open_snapshot(build.root), index.search)
    return index
