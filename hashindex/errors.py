"""Every expected failure. A message is one line that names the cause and the remedy."""


class HashIndexError(Exception):
    """The base of every error that hashindex raises on purpose."""


class InputError(HashIndexError, ValueError):
    """An argument or a source is missing, malformed or ambiguous."""


class LimitError(InputError):
    """The input is past a stated limit, or the work does not fit in the memory allowed."""


class NotFittedError(HashIndexError, ValueError, AttributeError):
    """A hasher was used before `fit`."""


class MissingExtraError(HashIndexError, ImportError):
    """A feature needs an optional dependency."""


class IndexNotFoundError(HashIndexError):
    """There is no index at the path."""


class IndexExistsError(HashIndexError):
    """The target of a write is taken."""


class DamagedIndexError(HashIndexError):
    """A file of the index, or a saved hasher, is missing, truncated or changed."""


class FormatVersionError(HashIndexError):
    """The index or the saved hasher was written by a newer hashindex."""


class SourceChangedError(HashIndexError):
    """A source changed while it was read, or one that an index re-ranks from is gone or changed."""


class LockTimeoutError(HashIndexError):
    """Another writer holds the index."""


class StorageError(HashIndexError):
    """The file system or a remote store failed."""


class ClusterError(HashIndexError):
    """A scheduler or its workers cannot run the work."""
