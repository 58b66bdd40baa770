"""Learned binary codes and exact Hamming search, out of core."""

import importlib
from typing import TYPE_CHECKING, Any

from hashindex.version import __version__ as __version__

if TYPE_CHECKING:
    from hashindex.api import build as build
    from hashindex.api import build_from_codes as build_from_codes
    from hashindex.api import load_hasher as load_hasher
    from hashindex.api import open as open
    from hashindex.errors import ClusterError as ClusterError
    from hashindex.errors import DamagedIndexError as DamagedIndexError
    from hashindex.errors import FormatVersionError as FormatVersionError
    from hashindex.errors import HashIndexError as HashIndexError
    from hashindex.errors import IndexExistsError as IndexExistsError
    from hashindex.errors import IndexNotFoundError as IndexNotFoundError
    from hashindex.errors import InputError as InputError
    from hashindex.errors import LimitError as LimitError
    from hashindex.errors import LockTimeoutError as LockTimeoutError
    from hashindex.errors import MissingExtraError as MissingExtraError
    from hashindex.errors import NotFittedError as NotFittedError
    from hashindex.errors import SourceChangedError as SourceChangedError
    from hashindex.errors import StorageError as StorageError
    from hashindex.evaluation.comparison import evaluate as evaluate
    from hashindex.evaluation.results import Evaluation as Evaluation
    from hashindex.evaluation.targets import IndexEvaluation as IndexEvaluation
    from hashindex.evaluation.targets import evaluate_index as evaluate_index
    from hashindex.export.codes import encode as encode
    from hashindex.export.codes import export_codes as export_codes
    from hashindex.hashers.base import Hasher as Hasher
    from hashindex.hashers.methods.agh import AGH as AGH
    from hashindex.hashers.methods.aibc import AIBC as AIBC
    from hashindex.hashers.methods.ash import ASH as ASH
    from hashindex.hashers.methods.bae import BAE as BAE
    from hashindex.hashers.methods.dph import DPH as DPH
    from hashindex.hashers.methods.itq import ITQ as ITQ
    from hashindex.hashers.methods.kmh import KMH as KMH
    from hashindex.hashers.methods.lsh import LSH as LSH
    from hashindex.hashers.methods.pcah import PCAH as PCAH
    from hashindex.hashers.methods.rr import RR as RR
    from hashindex.hashers.methods.sh import SH as SH
    from hashindex.index import Index as Index
    from hashindex.results import Groups as Groups
    from hashindex.results import Hits as Hits
    from hashindex.results import Matches as Matches
    from hashindex.results import Members as Members
    from hashindex.results import Neighbors as Neighbors
    from hashindex.results import Pairs as Pairs
    from hashindex.results import Redundant as Redundant
    from hashindex.sources.images.hashing import hash_images as hash_images
    from hashindex.sources.open import open_codes as open_codes
    from hashindex.sources.open import open_vectors as open_vectors
    from hashindex.sources.tables.columns import ColumnFile as ColumnFile
    from hashindex.transformer import KNeighborsTransformer as KNeighborsTransformer

# Names load on first use, so that `hashindex --help` imports neither NumPy nor Numba.
_EXPORTS = {
    "export.codes": ["encode", "export_codes"],
    "errors": [
        "ClusterError",
        "DamagedIndexError",
        "FormatVersionError",
        "HashIndexError",
        "IndexExistsError",
        "IndexNotFoundError",
        "InputError",
        "LimitError",
        "LockTimeoutError",
        "MissingExtraError",
        "NotFittedError",
        "SourceChangedError",
        "StorageError",
    ],
    "evaluation.comparison": ["evaluate"],
    "evaluation.results": ["Evaluation"],
    "evaluation.targets": ["IndexEvaluation", "evaluate_index"],
    "hashers.methods.agh": ["AGH"],
    "hashers.methods.aibc": ["AIBC"],
    "hashers.methods.ash": ["ASH"],
    "hashers.methods.bae": ["BAE"],
    "hashers.base": ["Hasher"],
    "hashers.methods.dph": ["DPH"],
    "hashers.methods.itq": ["ITQ"],
    "hashers.methods.kmh": ["KMH"],
    "hashers.methods.lsh": ["LSH"],
    "hashers.methods.pcah": ["PCAH"],
    "hashers.methods.rr": ["RR"],
    "hashers.methods.sh": ["SH"],
    "index": ["Index"],
    "api": ["build", "build_from_codes", "load_hasher", "open"],
    "results": ["Groups", "Hits", "Matches", "Members", "Neighbors", "Pairs", "Redundant"],
    "sources.tables.columns": ["ColumnFile"],
    "sources.images.hashing": ["hash_images"],
    "sources.open": ["open_codes", "open_vectors"],
    "transformer": ["KNeighborsTransformer"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
# Listing a name that needs an extra would make `import *` and `help` fail without it.
__all__ = sorted(_MODULE_OF.keys() - {"KNeighborsTransformer"})


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'hashindex' has no attribute {name!r}")
    value = getattr(importlib.import_module(f"hashindex.{_MODULE_OF[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
