"""What every hasher shares: parameters, fitting, encoding and the fitted model."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hashindex.errors import InputError, NotFittedError
from hashindex.hashers.decoder import Decoder
from hashindex.hashers.encoders import Encoder, Hyperplanes, Model
from hashindex.hashers.export import export_model
from hashindex.hashers.frames import OUTPUTS, as_frame, configured_output
from hashindex.limits import MAX_BITS
from hashindex.runtime.interrupts import run_interruptibly
from hashindex.runtime.memory import DEFAULT_MAX_MEMORY, require_memory, rows_within, working_bytes
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import run_split, run_tasks, spans, thread_count
from hashindex.sources.intake import Intake
from hashindex.sources.open import open_vectors
from hashindex.sources.source import Source
from hashindex.validation import one_of, whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

METRICS = ("l2", "cosine", "ip")

_READ_BYTES = 32 * 2**20  # that one thread reads at a time
_MOST_READ_BYTES = 2**31  # where a chunk is larger
_SHARE_PRODUCTS = 2**24  # multiply-adds that are worth a thread


@dataclass(eq=False)
class Hasher(ABC):
    """Turns vectors into binary codes. Follows scikit-learn's conventions for a transformer.

    Args:
        n_bits: The code length. By default the dimension, rounded up to 64, 128, 192 or 256.
        metric: "l2", "cosine" or "ip". By default the one given to `build`, or else "l2".
        random_state: A seed, which fixes the codes; None draws a fresh one.
        train_size: How many random rows to train on. "all" streams over every row, in the
            methods that can.

    Attributes:
        n_bits_, n_features_in_, metric_: The code length, dimension and metric, once fitted.
        held_out_rows_: After `fit`, the numbers of up to 256 rows that it did not learn from.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
        >>> hasher = hi.ITQ(n_bits=12).fit(vectors)
        >>> codes = hasher.transform(vectors[:3])
        >>> codes.shape, codes.dtype.name, hasher.n_bits_
        ((3, 2), 'uint8', 12)

    A subclass writes `_learn`, and imports training code inside it, so that a search never
    loads any.
    """

    n_bits: int | None = None
    _: KW_ONLY
    metric: str | None = None
    random_state: int | None = 0
    train_size: int | str | None = None

    encoders: ClassVar[tuple[type[Encoder], ...]] = (Hyperplanes,)
    streams: ClassVar[bool] = False  # whether train_size="all" is possible
    for_decoding: ClassVar[bool] = False  # whether the codes are not meant for Hamming distance

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        max_memory: int | str = DEFAULT_MAX_MEMORY,
        threads: int | None = None,
        progress: Progress = no_progress,
        executor: Executor | None = None,
    ) -> Self:
        """Learn the codes, and return this hasher.

        Args:
            X: The vectors, as an array, a table, a path or what `open_vectors` returns.
            y: Ignored.
            max_memory, threads: As for `open`.
            progress: Called with a stage's name, the work done and the total.
            executor: An executor or a Dask client, whose workers then share passes over the rows.
        """
        from hashindex.hashers.training import start_training

        checked, source = self.checked(), open_vectors(X)
        intake = Intake.learned_from(source, checked.metric)
        source = intake.apply(source)
        n_bits = checked.code_length(source.width)

        def train(progress: Progress) -> tuple[Encoder, Decoder, np.ndarray]:
            with start_training(
                checked, source, n_bits, max_memory, threads, progress, executor
            ) as training:
                learned = checked._learn(training).items()
                model = {name: np.array(part, np.float32, order="C") for name, part in learned}
                (kind,) = (kind for kind in self.encoders if kind.SHAPES.keys() == model.keys())
                encoder = kind(training.space, model, n_bits)
                decoder = Decoder.fit(encoder, training, checked.metric or "l2")
                return encoder, decoder, training.held_out_rows()

        encoder, decoder, self.held_out_rows_ = run_interruptibly(train, progress)
        self._adopt(encoder, decoder, checked.get_params())
        self.intake_ = intake
        return self

    def transform(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """The codes of vectors, as uint8 rows in `numpy.packbits`'s order. See also `set_output`.

        Args:
            X, threads: As for `fit`.
        """
        return self._as_output(self._transform(X, False, threads), X)

    def transform_queries(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """As `transform`, from which it differs only for a two-sided hasher.

        Args:
            X, threads: As for `fit`.
        """
        return self._as_output(self._transform(X, True, threads), X)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        """Learn the codes, and return those of the same vectors.

        Args:
            X, y, options: As for `fit`.
        """
        return self.fit(X, **options).transform(X, threads=options.get("threads"))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write this fitted hasher to one file, for `load_hasher`. Nothing in it is pickled.

        Args:
            path: The file to make. It appears only once it is whole.
            overwrite: Replace a saved hasher at `path`; never any other file.

        Example:
            >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
            >>> hi.ITQ(n_bits=12).fit(vectors).save("itq.hasher")
            >>> hi.load_hasher("itq.hasher").n_bits_
            12
        """
        from hashindex.hashers.model_file import hasher_path, write_model_file

        write_model_file(hasher_path(path), *export_model(self), overwrite)

    def open_rows(self, X: Any, *, to_index: bool = False) -> Source:
        """An array or a path as `encode` takes it: read as the training rows were.

        Args:
            X: Vectors of the kind that the hasher was fitted to.
            to_index: Refuse rows whose neighbours float32 would confuse.
        """
        source = open_vectors(X)
        self.check_width(source.width)
        if to_index:
            self.intake_.require_resolved(source, self.metric_)
        return self.intake_.apply(source)

    def encode(
        self, vectors: np.ndarray, *, first_row: int = 0, queries: bool = False, threads: int = 1
    ) -> np.ndarray:
        """The codes of a batch, each the same as it would be alone. Threads may call this at once.

        Args:
            vectors: float32 rows that were read from what `open_rows` returns.
            first_row: The number that messages give the first of them.
            queries: Encode as `transform_queries` does.
            threads: How many may share the batch.
        """
        self.check_width(vectors.shape[1])
        codes = np.empty((len(vectors), (self.n_bits_ + 7) // 8), np.uint8)
        if threads == 1 or len(vectors) == 1:
            self.encoder_.encode(vectors, codes, first_row, queries)
            return codes

        def encode_share(start: int, stop: int) -> None:
            self.encoder_.encode(vectors[start:stop], codes[start:stop], first_row + start, queries)

        least = rows_within(_SHARE_PRODUCTS, self.n_features_in_ * self.n_bits_)
        run_split(encode_share, len(vectors), threads, least)
        return codes

    @property
    def encode_bytes_per_row(self) -> int:
        """The memory that `encode` takes for each row, beside a few MiB for each thread."""
        return (self.n_bits_ + 7) // 8

    @property
    def default_scoring(self) -> str:
        """How an index ranks these codes. Hamming distance loses an inner product's norms."""
        metric = self.metric_ if self.is_fitted else self.metric
        return "asymmetric" if self.for_decoding or metric == "ip" else "hamming"

    @property
    def objective_(self) -> str | None:
        """What it was trained for, such as "paper"; None if its method has only one objective."""
        self._require_fitted()
        return self.params_.get("objective")

    @property
    def is_fitted(self) -> bool:
        """Whether it has learned its codes."""
        return hasattr(self, "encoder_")

    def check_width(self, width: int) -> None:
        """Refuse vectors of another dimension, or any vectors before `fit`.

        Args:
            width: The dimension of the vectors.
        """
        self._require_fitted()
        if width != self.n_features_in_:
            raise InputError(
                f"the vectors have {width:,} dimensions, but the codes were learned from "
                f"{self.n_features_in_:,}; give vectors of the same kind"
            )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name.

        Args:
            deep: Ignored, since a hasher holds no other estimator.
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`, and return this hasher.

        Args:
            params: The constructor's arguments by name.
        """
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise InputError(
                f"{type(self).__name__} has no parameter {unknown[0]}; it takes {', '.join(known)}"
            )
        vars(self).update(params)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the type that `transform` returns, as in scikit-learn, and return this hasher.

        Args:
            transform: "pandas" or "polars" for a data frame with a column for each byte of the
                codes, or "default" for an array. None changes nothing.
        """
        if transform is not None:
            # Under this name, scikit-learn's `clone` carries it over.
            self._sklearn_output_config = {"transform": one_of(transform, "transform", OUTPUTS)}
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each byte of the codes, such as "ash0".

        Args:
            input_features: Ignored, since one column of a table may hold every dimension.
        """
        self._require_fitted()
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{byte}" for byte in range((self.n_bits_ + 7) // 8)], object)

    def checked(self) -> Self:
        """An unfitted copy whose parameters are valid, plain Python values."""
        copy = replace(self)
        copy._check_params()
        return copy

    def code_length(self, n_features: int) -> int:
        """The bits that `fit` would learn from vectors of this dimension.

        Args:
            n_features: The dimension.
        """
        return self.n_bits or min(256, -(-n_features // 64) * 64)

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this.
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            input_tags=InputTags(sparse=True),
        )

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")

    def _as_output(self, codes: np.ndarray, X: Any) -> np.ndarray:
        output = configured_output(getattr(self, "_sklearn_output_config", {}))
        if output == "default":
            return codes
        return as_frame(codes, self.get_feature_names_out(), output, X)

    def _check_params(self) -> None:
        """Validate the parameters and normalise them in place."""
        if self.n_bits is not None:
            self.n_bits = whole_number(self.n_bits, "n_bits", 1, MAX_BITS)
        if self.metric is not None:
            self.metric = one_of(self.metric, "metric", METRICS)
        if self.random_state is not None:
            self.random_state = whole_number(self.random_state, "random_state", 0)
        if isinstance(self.train_size, str) and self.train_size.lower() == "all":
            self.train_size = "all"
            if not self.streams:
                raise InputError(
                    f"{type(self).__name__} cannot stream over all rows; give a number of rows "
                    "as the training size, or use ASH or DPH"
                )
        elif self.train_size is not None:
            self.train_size = whole_number(self.train_size, 'train_size, unless "all",', 1)

    def _working_width(self, n_bits: int) -> int:
        """The principal axes that training keeps, where the data has more."""
        return max(256, n_bits * 3 // 2)

    @abstractmethod
    def _learn(self, training: Training) -> Model:
        """The arrays of one of the method's `encoders`."""

    def _adopt(self, encoder: Encoder, decoder: Decoder, params: dict[str, Any]) -> None:
        """Become fitted. `params` are those of the fit, whatever `set_params` does later."""
        self.encoder_, self.decoder_, self.params_ = encoder, decoder, params
        self.n_bits_, self.n_features_in_ = encoder.n_bits, len(encoder.space.mean)
        self.metric_ = params["metric"] or "l2"

    def _transform(self, X: Any, queries: bool, threads: int | None) -> np.ndarray:
        source, threads = self.open_rows(X), thread_count(threads)
        n_bytes = source.n_rows * self.encode_bytes_per_row
        require_memory(n_bytes, "holding every code", "build an index, which streams them")
        codes = np.empty((source.n_rows, (self.n_bits_ + 7) // 8), np.uint8)

        def encode_batch(start: int, stop: int) -> None:
            self.encoder_.encode(source.read(start, stop), codes[start:stop], start, queries)

        budget = working_bytes(DEFAULT_MAX_MEMORY)
        size = source.streaming_rows(min(_READ_BYTES, budget // threads), _MOST_READ_BYTES)
        if size >= source.n_rows > 0:
            return self.encode(source.read(0, source.n_rows), queries=queries, threads=threads)
        tasks = (partial(encode_batch, *span) for span in spans(source.n_rows, size))
        for _ in run_tasks(tasks, min(threads, rows_within(budget, size * source.bytes_per_row))):
            pass
        return codes
