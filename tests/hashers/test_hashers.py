"""One contract for every hasher, then what is particular to each."""

import json
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import zarr
from threadpoolctl import threadpool_info

import hashindex as hi
from hashindex.errors import DamagedIndexError, InputError, LimitError, NotFittedError
from hashindex.hashers import training
from hashindex.hashers.buffers import Buffers
from hashindex.hashers.export import export_model
from hashindex.hashers.registry import METHODS, import_model
from hashindex.learning import refinement

HASHERS = {name: method() for name, method in METHODS.items()} | {
    "ash-paper": hi.ASH(objective="paper"),
    "ash-no": hi.ASH(objective="paper", orthogonal=False),
    "ash-clusters": hi.ASH(objective="clusters"),
    "ash-all": hi.ASH(train_size="all"),
    "dph-clusters": hi.DPH(objective="clusters"),
    "dph-paper": hi.DPH(objective="paper"),
}
every_hasher = pytest.mark.parametrize("name", HASHERS)


def mixture(n_rows, width=24, n_clusters=8, spread=0.4):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_clusters, size=n_rows)
    vectors = rng.normal(size=(n_clusters, width))[labels] + spread * rng.normal(
        size=(n_rows, width)
    )
    return vectors.astype(np.float32), labels


VECTORS, LABELS = mixture(600)


def new(name, **params):
    return HASHERS[name].checked().set_params(**params)


@cache
def fitted(name):
    return new(name, n_bits=21).fit(VECTORS)


def arrays(hasher):
    return {name: array.tobytes() for name, array in export_model(hasher)[1].items()}


@every_hasher
def test_codes_are_packed_and_keep_clusters_together(name):
    codes = fitted(name).transform(VECTORS)
    assert codes.shape == (600, 3) and codes.dtype == np.uint8
    assert not (codes[:, -1] & 0b111).any()
    distances = np.bitwise_count(codes[:, None] ^ codes).sum(axis=2)
    alike = LABELS[:, None] == LABELS
    assert distances[alike].mean() < 0.85 * distances[~alike].mean()


@every_hasher
def test_a_row_encodes_alone_as_in_any_batch(name):
    hasher = fitted(name)
    codes = hasher.transform(VECTORS)
    assert np.array_equal(
        np.vstack([hasher.transform_queries(v) for v in VECTORS[:50]]), codes[:50]
    )
    assert np.array_equal(hasher.transform(np.asfortranarray(VECTORS)[::-1]), codes[::-1])
    assert hasher.transform(VECTORS[:0]).shape == (0, 3)


@every_hasher
def test_is_built_reopened_and_finds_stored_vectors(name, tmp_path):
    hi.build(VECTORS, tmp_path / "x.hx", hasher=fitted(name)).close()
    with hi.open(tmp_path / "x.hx") as index:
        assert index.hasher.get_params() == fitted(name).get_params()
        assert arrays(index.hasher) == arrays(fitted(name))
        assert not index.search(VECTORS, k=1, scoring="hamming").distances.any()


@every_hasher
def test_is_saved_and_loaded(name, tmp_path):
    fitted(name).save(tmp_path / "x.hasher")
    loaded = hi.load_hasher(tmp_path / "x.hasher")
    assert type(loaded) is type(fitted(name)) and loaded.get_params() == fitted(name).get_params()
    assert arrays(loaded) == arrays(fitted(name))
    assert np.array_equal(loaded.transform(VECTORS), fitted(name).transform(VECTORS))


@every_hasher
def test_the_units_of_the_input_change_no_code(name):
    scaled = VECTORS * np.float32(2.0**100)
    codes = new(name, n_bits=21).fit_transform(scaled)
    assert np.array_equal(codes, fitted(name).transform(VECTORS))


@every_hasher
@pytest.mark.filterwarnings("error")
def test_any_few_or_equal_rows_and_codes_longer_than_the_dimension(name):
    for vectors in (VECTORS[:1], VECTORS[:2, :1], VECTORS[:7], np.ones((150, 4))):
        n_bits = vectors.shape[1] if name == "pcah" else 40
        hasher = new(name, n_bits=n_bits).fit(vectors)
        codes = import_model(*export_model(hasher)).transform(vectors)
        assert codes.shape == (len(vectors), -(-n_bits // 8))


@every_hasher
def test_a_model_with_any_array_amiss_is_refused(name):
    settings, model = export_model(fitted(name))
    settings = json.loads(json.dumps(settings))
    model["decoder_scoring"] = model["decoder_scoring"][:4]  # all that format 1 has
    assert import_model(settings, model).is_fitted
    for key, array in model.items():
        for damaged in (array[1:], array[..., 1:], array[None], array.astype("f2"), array * np.nan):
            with pytest.raises(DamagedIndexError):
                import_model(settings, model | {key: damaged})
        with pytest.raises(DamagedIndexError):
            import_model(settings, {other: model[other] for other in model if other != key})
    for change in (
        {"n_bits": 64},
        {"n_features": 9},
        {"method": "x"},
        {"params": 1},
        {"metric": 1},
    ):
        with pytest.raises(DamagedIndexError):
            import_model(settings | change, model)


@pytest.mark.parametrize("name", ["ash", "ash-paper", "ash-clusters", "dph", "agh", "kmh"])
def test_a_seed_fixes_the_model_whatever_the_chunks_threads_or_budget(name, tmp_path):
    vectors, _ = mixture(5000, 12)
    zarr.create_array(tmp_path / "x.zarr", data=vectors, chunks=(777, 5))
    hasher = new(name, n_bits=8, train_size=4200, random_state=3)
    if name == "ash-paper":
        hasher.set_params(n_anchors=300)
    expected = arrays(hasher.fit(vectors, threads=1, max_memory="16M"))
    assert arrays(hasher.fit(tmp_path / "x.zarr", threads=3)) == expected


def test_another_seed_gives_other_codes():
    assert arrays(hi.ITQ(21, random_state=1).fit(VECTORS)) != arrays(fitted("itq"))


class Pickling(ThreadPoolExecutor):
    n_tasks = 0

    def submit(self, *call):
        self.n_tasks += 1
        return super().submit(*pickle.loads(pickle.dumps(call)))


def test_streamed_passes_agree_whatever_the_chunks_or_the_executor(tmp_path):
    vectors, _ = mixture(40_000, 6)
    zarr.create_array(tmp_path / "x.zarr", data=vectors, chunks=(9_001, 6))
    hasher = hi.ASH(4, objective="paper", train_size="all", n_anchors=8)
    expected = arrays(hasher.fit(vectors, threads=2))
    with Pickling(2) as executor:
        assert arrays(hasher.fit(tmp_path / "x.zarr", executor=executor)) == expected
    assert executor.n_tasks == 6


@pytest.mark.parametrize("objective", ["paper", "neighbors"])
def test_streaming_reads_every_row_within_the_budget(objective, tmp_path, monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(50_000, 128)).astype(np.float32)
    vectors[-1] = np.nan
    monkeypatch.setattr(refinement, "_TRIAL_BATCHES", 10)
    monkeypatch.setattr(refinement, "_ROWS_A_BATCH", 1_000)
    zarr.create_array(tmp_path / "x.zarr", data=vectors, chunks=(1_000, 128))
    hasher = hi.ASH(8, objective=objective, train_size="all", n_anchors=32)
    hasher.set_params(hidden_units=0).fit(vectors[:200])  # compiles
    tracemalloc.start()
    with pytest.raises(InputError, match="row 49,999"):
        hasher.fit(tmp_path / "x.zarr", max_memory="48M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * vectors.nbytes


def refined_rows(monkeypatch, hasher, source, **options):
    """Of each buffer, the rows' values on the first principal axis."""
    buffers, read = [], Buffers.__iter__

    def spy(self):
        for rows in read(self):
            buffers.append(rows[:, 0].copy())
            yield rows

    with monkeypatch.context() as patch:
        patch.setattr(training, "DEFAULT_ROWS", 1_000)
        patch.setattr(Buffers, "__iter__", spy)
        hasher.fit(source, **options)
    return buffers


def sorted_mixture():
    vectors, _ = mixture(11_000, 32, 12)
    vectors[:, 0] = np.linspace(-4, 4, len(vectors))
    return vectors


def test_all_refines_on_every_row_in_buffers_that_mix_sorted_data(monkeypatch):
    hasher = hi.DPH(8, train_size="all", hidden_units=0)
    buffers = refined_rows(monkeypatch, hasher, sorted_mixture(), max_memory="8M")
    assert len(buffers) > 2
    assert len(np.unique(np.concatenate(buffers))) > 0.995 * sum(map(len, buffers))
    assert sum(map(len, buffers)) == 11_000 - 125  # an eighth of the sample is held out
    assert max(abs(rows.mean()) / rows.std() for rows in buffers) < 0.1


def test_the_default_reads_beyond_its_sample_whatever_the_chunks(monkeypatch, tmp_path):
    vectors, hasher = sorted_mixture(), hi.ASH(16, hidden_units=0)
    (rows,) = refined_rows(monkeypatch, hasher, vectors, threads=1)
    assert len(rows) == 11_000 - 125 == 11_000 - len(hasher.held_out_rows_)
    expected = arrays(hasher)
    zarr.create_array(tmp_path / "x.zarr", data=vectors, chunks=(777, 5))
    refined_rows(monkeypatch, hasher, tmp_path / "x.zarr", threads=3)
    assert arrays(hasher) == expected
    assert not refined_rows(monkeypatch, hasher.set_params(train_size=1_000), vectors)


@pytest.mark.parametrize(("width", "n_bits", "n_units"), [(1, 1, 0), (10, 65, 0), (131, 7, 45)])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_the_encoding_kernel_equals_plain_algebra(width, n_bits, n_units, metric):
    rng = np.random.default_rng(0)
    shapes = {"weights": (width, n_bits), "offsets": n_bits}
    if n_units:
        shapes |= {"hidden_weights": (width, n_units), "hidden_offsets": n_units}
        shapes |= {"output_weights": (n_units, n_bits)}
    model = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    model |= {"mean": rng.normal(size=width) / 9, "scale": np.array([2.5])}
    settings = {"method": "ash", "params": {"metric": metric}, "metric": metric}
    decoder = {"directions": (n_bits, width), "origin": (width,), "scoring": (4,)}
    stored = model | {f"decoder_{name}": np.ones(decoder[name], np.float32) for name in decoder}
    hasher = import_model(settings | {"n_features": width, "n_bits": n_bits}, stored)
    vectors = rng.normal(size=(203, width)).astype(np.float32)
    rows = vectors / np.linalg.norm(vectors, axis=1)[:, None] if metric == "cosine" else vectors
    rows = (rows - model["mean"]) * 2.5
    values = rows @ model["weights"] + model["offsets"]
    if n_units:
        units = np.maximum(rows @ model["hidden_weights"] + model["hidden_offsets"], 0)
        values += units @ model["output_weights"]
    assert np.abs(values).min() > 1e-4  # so that rounding decides no bit
    assert np.array_equal(hasher.transform(vectors), np.packbits(values > 0, axis=1))


def test_a_pickled_hasher_encodes_alike_and_holds_no_processors_layout():
    hasher = fitted("ash")
    pickled = pickle.dumps(hasher)
    assert b"Affine" not in pickled
    assert np.array_equal(pickle.loads(pickled).transform(VECTORS), hasher.transform(VECTORS))


def test_a_large_file_is_encoded_in_batches_on_threads(tmp_path):
    vectors = np.random.default_rng(0).integers(256, size=(70_000, 128), dtype=np.uint8)
    np.save(tmp_path / "x.npy", vectors)
    hasher = hi.LSH(16, train_size=100).fit(vectors)
    expected = hasher.encode(vectors.astype(np.float32), threads=2)
    assert np.array_equal(hasher.transform(tmp_path / "x.npy", threads=2), expected)


def test_cosine_ignores_lengths_and_names_a_zero_vector():
    hasher = hi.ITQ(16, metric="Cosine").fit(VECTORS)
    lengths = 2.0 ** np.random.default_rng(0).integers(-90, 90, (600, 1))
    assert np.array_equal(hasher.transform(VECTORS * lengths), hasher.transform(VECTORS))
    holed = VECTORS * (np.arange(600) != 77)[:, None]
    for use in (hasher.transform, hasher.fit, hi.SH(metric="cosine").fit(VECTORS).transform):
        with pytest.raises(InputError, match="row 77 is all zeros"):
            use(holed)
    with pytest.raises(InputError, match="row 177 is all zeros"):
        hasher.encode(holed, first_row=100)


def test_a_far_mean_costs_no_precision():
    whole = np.rint(VECTORS * 10)
    assert np.array_equal(hi.LSH().fit_transform(whole + 2**23), hi.LSH().fit_transform(whole))


def test_refinement_beats_itq_or_else_is_itq():
    vectors, _ = mixture(3000, 32, 12)
    scores = hi.evaluate(vectors, methods=["itq", "ash", "dph"], bits=16, k=100).scores
    itq, ash, dph = (score.neighbor_recall[100] for score in scores)
    assert min(ash, dph) > 1.15 * itq
    assert arrays(hi.ASH(16).fit(VECTORS[:100])) == arrays(hi.ITQ(16).fit(VECTORS[:100]))


def test_clusters_follow_shapes_that_distances_miss():
    rng = np.random.default_rng(0)
    labels, angles = rng.integers(2, size=1500), rng.uniform(0, 2 * np.pi, 1500)
    rings = np.c_[np.cos(angles), np.sin(angles), 0.6 * labels] + 0.05 * rng.normal(size=(1500, 3))
    methods = ["itq", "ash:clusters", "dph:clusters"]
    itq, ash, dph = hi.evaluate(rings, methods=methods, bits=32, labels=labels).scores
    assert min(ash.map, dph.map) > itq.map + 0.03


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("ash-paper", "n_rounds", np.int64(2)),
        ("ash-paper", "row_weight", 1),
        ("ash-paper", "anchor_weight", np.float32(1e4)),
        ("ash-paper", "similar_share", 0.1),
        ("ash-paper", "n_coding_anchors", 2),
        ("ash-paper", "lasso_penalty", 1),
        ("ash-clusters", "similar_share", 0.1),
        ("dph-clusters", "n_centres", 9),
        ("dph-paper", "cutoff_quantile", 0.3),
        ("dph-paper", "n_steps", 5),
        ("dph-paper", "learning_rate", 0.2),
    ],
)
def test_each_of_the_papers_parameters_counts_and_is_stored(name, parameter, value):
    hasher = new(name, n_bits=21, **{parameter: value}).fit(VECTORS)
    assert arrays(hasher)["weights"] != arrays(fitted(name))["weights"]
    settings, model = export_model(hasher)
    settings = json.loads(json.dumps(settings))
    assert import_model(settings, model).get_params()[parameter] == value
    del settings["params"][parameter]  # as in a model of 0.1.0
    assert import_model(settings, model).get_params() == fitted(name).get_params()


def test_two_sided_codes_differ_by_side_and_still_retrieve():
    hasher = hi.ASH(16, objective="paper", two_sided=True, n_anchors=200).fit(VECTORS)
    hasher = import_model(*export_model(hasher))
    queries, codes = hasher.transform_queries(VECTORS), hasher.transform(VECTORS)
    assert not np.array_equal(queries, codes)
    nearest = np.bitwise_count(queries[:, None] ^ codes).sum(axis=2).argmin(axis=1)
    assert np.mean(LABELS[nearest] == LABELS) > 0.5  # by chance, one in eight


@pytest.mark.parametrize(
    ("hasher", "message"),
    [
        (hi.ITQ(0), "n_bits must be at least 1"),
        (hi.ITQ(8193), "limit is 8,192"),
        (hi.ITQ(8.0), "whole number"),
        (hi.ITQ(metric="l1"), "metric must be one of"),
        (hi.ITQ(train_size="all"), "cannot stream"),
        (hi.DPH(objective="paper", train_size="all"), "cannot stream"),
        (hi.DPH(objective="peaks"), "objective must be one of neighbors, paper"),
        (hi.PCAH(25), "at most one bit for each of the 24"),
        (hi.ASH(two_sided=True), "two_sided needs"),
        (hi.ASH(orthogonal="no"), "True or False"),
        (hi.ASH(objective="paper", hidden_units=8), "no hidden units"),
        (hi.ASH(objective="clusters", train_size="all"), "cannot stream"),
        (hi.ASH(n_rounds=0), "n_rounds must be at least 1"),
        (hi.ASH(row_weight=-1), "row_weight must be a number from 0"),
        (hi.ASH(anchor_weight=np.nan), "anchor_weight must be a number"),
        (hi.ASH(similar_share=500), "similar_share must be a number from 0 to 0.5"),
        (hi.ASH(n_coding_anchors=65), "limit is 64"),
        (hi.DPH(cutoff_quantile="2%"), "cutoff_quantile must be a number"),
        (hi.ASH(2048, hidden_units=8), "do not apply"),
    ],
)
def test_bad_parameters_are_refused(hasher, message):
    with pytest.raises(InputError, match=message):
        hasher.fit(VECTORS)
    assert not hasher.is_fitted


def test_bad_uses_are_refused():
    with pytest.raises(NotFittedError):
        hi.ITQ().transform(VECTORS)
    with pytest.raises(InputError, match="have 5 dimensions"):
        fitted("itq").transform(VECTORS[:, :5])
    with pytest.raises(InputError, match="no rows"):
        hi.ITQ().fit(VECTORS[:0])
    with pytest.raises(InputError, match="no parameter bits"):
        hi.ITQ().set_params(bits=8)
    with pytest.raises(LimitError, match="lower train_size"):
        hi.ITQ(train_size=600).fit(VECTORS, max_memory="1M")
    with pytest.raises(LimitError, match="raise max_memory"):
        hi.ASH(8192, objective="paper").fit(VECTORS, max_memory="500M")


def test_training_reports_progress_and_restores_blas():
    calls, before = [], {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    hi.ASH(8).fit(VECTORS, progress=lambda *call: calls.append(call))
    assert {"sampling", "alternating", "refining"} <= {
        s for s, done, total in calls if done == total
    }
    assert before.items() <= {p["filepath"]: p["num_threads"] for p in threadpool_info()}.items()


def test_encoding_loads_no_training_code_and_no_extra(tmp_path):
    for name in METHODS:
        fitted(name).save(tmp_path / name)
    script = """
import sys, numpy, hashindex
for path in sys.argv[1:]:
    hashindex.load_hasher(path).transform_queries(numpy.ones(24, "f4"))
unwanted = "hashindex.learning", "scipy.sparse", "zarr", "sklearn", "pandas"
print([m for m in sys.modules if m.startswith(unwanted)])
"""
    command = [sys.executable, "-c", script, *tmp_path.iterdir()]
    assert subprocess.run(command, stdout=subprocess.PIPE).stdout.strip() == b"[]"
