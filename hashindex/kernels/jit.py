"""How kernels are compiled and cached."""

import contextlib
import logging
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xxhash
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from hashindex.errors import HashIndexError

logger = logging.getLogger("hashindex.compile")

if numba.config.DISABLE_JIT:
    raise HashIndexError(
        "hashindex's kernels use machine instructions, so they cannot run without Numba's "
        "compiler; unset NUMBA_DISABLE_JIT"
    )

if hasattr(os, "register_at_fork"):
    # A child forked during a compile would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )

_KERNEL_IMPORT = re.compile(rb"^from hashindex\.kernels\.([\w.]+) import", re.MULTILINE)


@cache
def _source_digest(path: Path) -> str:
    """Of a kernel module and all that it imports, so that editing a callee compiles its callers."""
    source = path.read_bytes()
    imported = (name.decode().replace(".", "/") for name in _KERNEL_IMPORT.findall(source))
    digests = "".join(_source_digest(Path(__file__).parent / f"{name}.py") for name in imported)
    return xxhash.xxh3_64_hexdigest(source + digests.encode())


class _CacheFiles:
    """One checksummed file for each compiled signature.

    Numba's own files go stale when a callee in another file changes, fail on every run once
    damaged, and share an index that concurrent processes can mix up.
    """

    def __init__(self, folder: str, module: Path, function: str) -> None:
        self._folder, self._name = Path(folder), f"{module.stem}.{function}"
        self._installed, self._sources = module.parent / "__pycache__", _source_digest(module)

    def _path(self, key: Any) -> Path:
        signature, processor, _ = key
        settings = (numba.__version__, sys.version, numba.config.BOUNDSCHECK)
        digest = xxhash.xxh3_64_hexdigest(repr((signature, processor, settings)).encode())
        return self._folder / f"{self._name}-{self._sources}-{digest}.nbc"

    def load(self, key: Any) -> Any:
        path = self._path(key)
        # An install that is read-only now may have been warmed by its owner.
        for folder in (self._folder, self._installed):
            with contextlib.suppress(OSError):
                content = (folder / path.name).read_bytes()
                if content[:8] == xxhash.xxh3_64_digest(content[8:]):
                    return pickle.loads(content[8:])
        logger.info("compiling %s", self._name)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content = numba.core.serialize.dumps(compiled)
        draft = self._folder / f"{self._name}-{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(xxhash.xxh3_64_digest(content) + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)
        for path in self._folder.glob(f"{self._name}-*.nbc"):
            if self._sources not in path.name:
                path.unlink()


class _ReadOnlyLocator(InTreeCacheLocator):
    """The last resort, where no folder can be written."""

    def ensure_cache_path(self) -> None:
        pass


class _Cache(FunctionCache):
    class _impl_class(CompileResultCacheImpl):
        _locator_classes = (*CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, which is half of a short run's time."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full or read-only disk costs the next start-up
            super().save_overload(signature, compiled)


class _Dispatcher(CPUDispatcher):
    def __call__(self, *args: Any, **options: Any) -> Any:
        try:
            return CPUDispatcher.__call__(self, *args, **options)
        except SystemError as error:
            # Ctrl-C strikes as Numba wraps the returned arrays, and it reports its own fault.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None


def kernel(function: Callable[..., Any] | None = None, *, fastmath: Any = False) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if function is None:
        return lambda function: kernel(function, fastmath=fastmath)
    dispatcher = numba.njit(
        function, nogil=True, fastmath=fastmath, error_model="numpy", no_cfunc_wrapper=True
    )
    dispatcher.__class__ = _Dispatcher
    with contextlib.suppress(RuntimeError):  # no source file, as in a frozen program
        stored = _Cache(function)
        module = Path(function.__code__.co_filename)
        stored._cache_file = _CacheFiles(stored.cache_path, module, function.__name__)
        dispatcher._cache = stored
    return dispatcher


def subroutine(
    function: Callable[..., Any] | None = None, *, fastmath: Any = False, inline: bool = True
) -> Any:
    """Compile a function that only kernels call.

    It keeps no reference counts, so it can neither allocate nor return an array.
    """
    if function is None:
        return lambda function: subroutine(function, fastmath=fastmath, inline=inline)
    return numba.njit(
        function,
        fastmath=fastmath,
        error_model="numpy",
        forceinline=inline,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=True,
        _nrt=False,
    )


def cache_folder() -> Path | None:
    """Where compiled kernels are kept, or None if no folder can be written."""
    stored = _Cache(read_only)
    is_kept = not isinstance(stored._impl.locator, _ReadOnlyLocator)
    return Path(stored.cache_path).parent if is_kept else None


def read_only(array: np.ndarray, dtype: Any = np.ndarray) -> np.ndarray:
    """A view. A kernel that gets mapped arrays gets all in this form, so that it compiles once."""
    view = array.view(dtype)
    view.setflags(write=False)
    return view
