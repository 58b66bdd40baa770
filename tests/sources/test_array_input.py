"""Vectors, codes and columns from arrays and binary files."""

import json
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import h5py
import numcodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

import hashindex as hi
from hashindex.errors import InputError, LimitError
from hashindex.sources.open import natural_kind, reopen
from hashindex.sources.tables.columns import open_column

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

VECTORS = np.random.default_rng(0).integers(1, 100, (203, 21)).astype(np.float32)
BITS = np.random.default_rng(1).random((50, 64)) > 0.5
PACKED = np.packbits(BITS, axis=1)


def everything(source):
    return source.read(0, source.n_rows)


def zarr_writer(data=VECTORS, **options):
    return ".zarr", lambda path: zarr.create_array(path, data=data, **options)


def write_vecs(path, dtype):
    path.write_bytes(
        b"".join(np.int32(21).tobytes() + row.astype(dtype).tobytes() for row in VECTORS)
    )


def write_bin(path, dtype):
    path.write_bytes(np.uint32(VECTORS.shape).tobytes() + VECTORS.astype(dtype).tobytes())


def write_hdf5(path, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("a/train", data=VECTORS, **options)
        file["labels"] = np.arange(203)


def write_parquet(path, kind):
    table = pa.table({"score": np.arange(203), "vector": pa.array(VECTORS.tolist(), kind)})
    pq.write_table(table, path, row_group_size=60)


def write_zip(path, with_folder):
    zarr.create_array(folder := path.parent / "inner.zarr", name="x", data=VECTORS, chunks=(50, 21))
    roots = (folder.parent, folder.name) if with_folder else (folder,)
    shutil.make_archive(str(path.with_suffix("")), "zip", *roots)


WRITERS = {
    "zarr": zarr_writer(chunks=(50, 21)),
    "zarr of one chunk": zarr_writer(chunks=(500, 21), compressors=None),
    "zarr split by columns": zarr_writer(chunks=(64, 4), compressors=BloscCodec()),
    "zarr shards": zarr_writer(chunks=(10, 7), shards=(60, 14)),
    "zarr shards indexed first": zarr_writer(
        chunks=(10, 21), shards={"shape": (50, 21), "index_location": "start"}
    ),
    "zarr checksums": zarr_writer(chunks=(50, 21), compressors=[GzipCodec(), Crc32cCodec()]),
    "zarr big-endian": zarr_writer(chunks=(50, 21), serializer=BytesCodec(endian="big")),
    "zarr transposed": zarr_writer(chunks=(50, 8), filters=TransposeCodec(order=(1, 0))),
    "zarr v2": zarr_writer(chunks=(50, 21), zarr_format=2, compressors=numcodecs.Blosc()),
    "zarr v2 Fortran": zarr_writer(VECTORS.astype(">f8"), chunks=(50, 8), zarr_format=2, order="F"),
    "zarr v2 filters": zarr_writer(
        VECTORS.astype("i2"), chunks=(50, 21), zarr_format=2, filters=numcodecs.Delta("i2")
    ),
    "zip": (".zip", lambda path: write_zip(path, False)),
    "zip of a folder": (".zip", lambda path: write_zip(path, True)),
    "npy": (".npy", lambda path: np.save(path, VECTORS)),
    "npy Fortran": (".npy", lambda path: np.save(path, np.asfortranarray(VECTORS, ">f2"))),
    "fvecs": (".fvecs", lambda path: write_vecs(path, "<f4")),
    "ivecs": (".ivecs", lambda path: write_vecs(path, "<i4")),
    "bvecs": (".BVECS", lambda path: write_vecs(path, "u1")),
    "fbin": (".fbin", lambda path: write_bin(path, "<f4")),
    "ibin": (".ibin", lambda path: write_bin(path, "<i4")),
    "u8bin": (".u8bin", lambda path: write_bin(path, "u1")),
    "i8bin": (".i8bin", lambda path: write_bin(path, "i1")),
    "hdf5": (".h5", write_hdf5),
    "hdf5 chunks": (".hdf5", lambda path: write_hdf5(path, chunks=(40, 5), compression="gzip")),
    "parquet": (".parquet", lambda path: write_parquet(path, pa.list_(pa.float64()))),
    "parquet fixed": (".parquet", lambda path: write_parquet(path, pa.list_(pa.float32(), 21))),
}


def written(folder, name):
    suffix, write = WRITERS[name]
    write(path := folder / f"data{suffix}")
    return path


def check_rows(source):
    assert (source.kind, source.n_rows, source.width) == ("vectors", 203, 21)
    for start, stop in [(0, 203), (7, 133), (133, 140), (5, 5), (202, 203), (0, 50)]:
        rows = source.read(start, stop)
        assert rows.dtype == np.float32 and rows.flags.c_contiguous
        assert np.array_equal(rows, VECTORS[start:stop])
    for chosen in (np.array([0, 3, 3, 64, 202]), np.arange(0), np.arange(1, 203, 2)):
        assert np.array_equal(source.take(chosen, 2**25), VECTORS[chosen])
    part = pickle.loads(pickle.dumps(source.section(100, 120)))
    assert np.array_equal(part.read(105, 120), VECTORS[105:120])


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_vectors(tmp_path, monkeypatch, name):
    path = written(tmp_path, name)
    monkeypatch.chdir(tmp_path)
    source = hi.open_vectors(path.name)
    monkeypatch.chdir(tmp_path.parent)
    check_rows(source)
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda start: source.read(start, start + 7), range(0, 203, 7))
        assert np.array_equal(np.vstack(list(parts)), VECTORS)
    assert len(pickle.dumps(source)) < 2_000
    again = reopen(json.loads(json.dumps(source.location())))
    assert again.fingerprint() == source.fingerprint()
    assert np.array_equal(everything(again), VECTORS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(tmp_path, name):
    path = written(tmp_path, name)
    files = [file for file in path.rglob("*") if file.is_file() and file.name[0].isdigit()]
    victim = min(files, default=path)
    victim.write_bytes(victim.read_bytes()[:-9])
    with pytest.raises(hi.HashIndexError, match=r"data\.") as caught:
        everything(hi.open_vectors(path))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x.astype(np.int64),
        pd.DataFrame,
        lambda x: pd.Series(list(x)),
        lambda x: da.from_array(x, chunks=(17, 5)),
        xr.DataArray,
        lambda x: xr.Dataset({"x": (("row", "dim"), x)}).chunk(row=30),
        lambda x: zarr.create_array({}, data=x, chunks=(30, 8)),
    ],
)
def test_any_array_reads_as_its_c_ordered_copy(make):
    source = hi.open_vectors(make(VECTORS))
    check_rows(source)
    assert source.location() is None
    assert source.fingerprint() == hi.open_vectors(make(VECTORS.copy())).fingerprint()
    assert source.fingerprint() != hi.open_vectors(make(VECTORS + 1)).fingerprint()
    codes = everything(hi.open_codes(make(PACKED), n_bits=64))
    assert codes.flags.c_contiguous and np.array_equal(codes, PACKED)


def test_one_vector_is_one_row(tmp_path):
    np.save(tmp_path / "one.npy", VECTORS[0])
    for one in (VECTORS[0], VECTORS[0].tolist(), tmp_path / "one.npy"):
        assert np.array_equal(everything(hi.open_vectors(one)), VECTORS[:1])


@pytest.mark.parametrize("dtype, value", [("f4", np.nan), ("f4", -np.inf), ("f8", 1e300)])
def test_a_value_that_is_not_finite_is_named_by_its_row(dtype, value):
    vectors = VECTORS.astype(dtype)
    vectors[150, 20] = value
    source = hi.open_vectors(vectors)
    for read in (lambda: source.read(100, 203), lambda: source.take(np.array([3, 150]), 2**20)):
        with pytest.raises(InputError, match="row 150 "):
            read()


@pytest.mark.parametrize(
    "source, message",
    [
        (np.zeros((2, 3, 4)), "shape"),
        (np.zeros((2, 0)), "dimension"),
        (np.zeros((1, 70_000), np.float32), "limit"),
        (np.zeros((2, 2), complex), "real numbers"),
        ([[1, 2], [3]], "differ in length"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        (None, "real numbers"),
        ("absent.zarr", "does not exist"),
        (Path(__file__), "not a file of vectors"),
        (Path(__file__).parent, "no Zarr array"),
    ],
)
def test_what_is_not_vectors_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        hi.open_vectors(source)
    assert not Path("absent.zarr").exists()


def test_pickled_objects_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(InputError, match="pickled"):
        hi.open_vectors(tmp_path / "a.npy")


def test_a_source_passes_through_only_as_what_it_is():
    codes, vectors = hi.open_codes(PACKED), hi.open_vectors(VECTORS)
    assert hi.open_codes(codes, n_bits=64) is codes and hi.open_vectors(vectors) is vectors
    with pytest.raises(InputError, match="64 bits, and 32"):
        hi.open_codes(codes, n_bits=32)
    with pytest.raises(InputError, match="opened as codes"):
        hi.open_vectors(codes)


def test_several_arrays_are_listed(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, rows in (("train", VECTORS), ("test", VECTORS[:5])):
            file[name] = rows
            zarr.create_array(tmp_path / "a.zarr", name=name, data=rows)
    for path in (tmp_path / "a.h5", tmp_path / "a.zarr"):
        with pytest.raises(InputError, match=r"several .* test \(5×21\), train \(203×21\)"):
            hi.open_vectors(path)
        with pytest.raises(InputError, match="no array 'tset'"):
            hi.open_vectors(path, array="tset")
        assert hi.open_vectors(path, array="test").n_rows == 5
    assert hi.open_vectors(tmp_path / "a.zarr" / "test").n_rows == 5
    assert hi.open_vectors(zarr.open(tmp_path / "a.zarr")["test"]).location()["array"] == "test"


@pytest.mark.parametrize("options", [{}, {"shards": (100, 21)}, {"zarr_format": 2}])
def test_an_absent_chunk_is_refused_unless_its_columns_are_always_absent(tmp_path, options):
    vectors = VECTORS.copy()
    array = zarr.create_array(tmp_path, shape=(203, 21), dtype="f4", chunks=(50, 7), **options)
    with pytest.raises(InputError, match="lacks a chunk"):
        everything(hi.open_vectors(tmp_path))
    vectors[:, 7:14] = 0
    array[:] = vectors
    source = hi.open_vectors(tmp_path)
    assert np.array_equal(everything(source), vectors)
    before = source.fingerprint()
    array[100:150, :7] = vectors[100:150, :7] = 0
    assert source.fingerprint() != before
    with pytest.raises(InputError, match=r"rows 100 to 149.*--allow-missing-chunks"):
        everything(hi.open_vectors(tmp_path))
    assert np.array_equal(everything(hi.open_vectors(tmp_path, allow_missing_chunks=True)), vectors)


@pytest.mark.parametrize("chunks, n_written", [((50, 21), 100), (None, 0)])
def test_an_unfinished_hdf5_array_is_refused(tmp_path, chunks, n_written):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", VECTORS.shape, "f4", chunks=chunks)[:n_written] = 1
    with pytest.raises(InputError, match="never written"):
        hi.open_vectors(path)
    assert everything(hi.open_vectors(path, allow_missing_chunks=True)).sum() == 21 * n_written


def test_chunks_taller_than_the_budget_are_read_within_it(tmp_path):
    vectors = np.random.default_rng(0).random((20_000, 64), np.float32)
    zarr.create_array(tmp_path, data=vectors, chunks=(20_000, 2))
    source, budget = hi.open_vectors(tmp_path), 2**20
    source.read(0, 1)
    tracemalloc.start()
    for start, rows in source.batches(budget):
        assert rows[-1, -1] == vectors[start + len(rows) - 1, -1]
        del rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * budget
    assert np.array_equal(source.take(np.arange(0, 20_000, 3), budget), vectors[::3])
    with pytest.raises(LimitError, match="one chunk"):
        source.batch_rows(100_000)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{"dtype": "int16", "scale_factor": 0.5, "add_offset": 7}, {"dtype": "float32"}],
)
def test_xarray_scale_and_fill_are_applied(tmp_path, zarr_format, encoding):
    vectors = VECTORS.copy()
    vectors[200, 3] = np.nan
    data = xr.Dataset({"x": (("row", "dim"), vectors)}, {"row": np.arange(203)})
    data.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"x": encoding | {"_FillValue": -999}})
    for given in (tmp_path, xr.open_zarr(tmp_path).x, xr.open_zarr(tmp_path, decode_cf=False).x):
        source = hi.open_vectors(given)
        assert np.array_equal(source.read(0, 200), VECTORS[:200])
        with pytest.raises(InputError, match="row 200 "):
            everything(source)


def test_parquet_gives_hashes_and_ids(tmp_path):
    names = [f"é{i}" for i in range(50)]
    columns = {
        "hex": [row.tobytes().hex() for row in PACKED],
        "raw": [row.tobytes() for row in PACKED],
        "fixed": pa.array([row.tobytes() for row in PACKED], pa.binary(8)),
        "simhash": PACKED.view(">i8")[:, 0].astype(np.int64),
        "flags": BITS.tolist(),
    }
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(columns | {"File": names, "n": range(50)}), path, row_group_size=16)
    for column in columns:
        source = hi.open_codes(path, column=column)
        assert np.array_equal(everything(source), PACKED)
        assert source.ids.tolist() == names
        assert reopen(source.location()).fingerprint() == source.fingerprint()
    with pytest.raises(InputError, match="several columns"):
        hi.open_codes(path)
    assert hi.open_codes(path, column="hex", id_column="n").ids.tolist() == list(range(50))
    assert open_column(path, "n").tolist() == list(range(50))


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None]])
def test_a_bad_parquet_row_is_named(tmp_path, bad):
    pq.write_table(pa.table({"v": [[1.0, 2.0], [3.0, 4.0], bad]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="row 2 "):
        everything(hi.open_vectors(tmp_path / "a.parquet"))


def test_a_vecs_row_of_another_length_is_named(tmp_path):
    np.int32([2, 5, 6, 1, 7, 8]).tofile(tmp_path / "a.ivecs")
    with pytest.raises(InputError, match="row 1 "):
        everything(hi.open_vectors(tmp_path / "a.ivecs"))


LITTLE = np.packbits(BITS, axis=1, bitorder="little")
UNSIGNED = PACKED.view(">u8")[:, 0].astype(np.uint64)


@pytest.mark.parametrize(
    "stored, options",
    [
        (PACKED, {}),
        (PACKED, {"layout": "ubinary"}),
        (PACKED.view(np.int8), {"layout": "packed"}),
        ((PACKED.astype(int) - 128).astype(np.int8), {"layout": "binary"}),
        (PACKED.tolist(), {"n_bits": 64}),
        (LITTLE, {"bit_order": "little"}),
        (LITTLE.view("<u8"), {"bit_order": "little"}),
        (BITS, {}),
        (BITS.astype(np.uint8), {"n_bits": 64}),
        (BITS.astype(np.uint8), {"layout": "bits"}),
        (np.where(BITS, 1, -1).astype(np.int8), {}),
        (np.where(BITS, 1.0, -1.0), {}),
        (UNSIGNED, {}),
        (UNSIGNED.view(np.int64), {"n_bits": 64}),
        (UNSIGNED.tolist(), {}),
        (PACKED.view(">u4"), {}),
        ([row.tobytes() for row in PACKED], {}),
        ([row.tobytes().hex() for row in PACKED], {}),
        (np.array([row.tobytes().hex() for row in PACKED], "S"), {}),
        (pd.Series([row.tobytes().hex() for row in PACKED]), {}),
    ],
)
def test_every_layout_gives_the_same_codes(stored, options):
    source = hi.open_codes(stored, **options)
    assert (source.kind, source.width) == ("codes", 64)
    assert np.array_equal(everything(source), PACKED)
    assert np.array_equal(source.take(np.array([1, 40]), 2**20), PACKED[[1, 40]])


@pytest.mark.parametrize("n_bits", [1, 7, 12, 24, 63, 65, 257])
def test_padding_bits_are_cleared_without_touching_the_input(n_bits):
    stored = np.full((2, -(-n_bits // 8)), 255, np.uint8)
    expected = np.packbits(np.ones((2, n_bits), bool), axis=1)
    assert np.array_equal(everything(hi.open_codes(stored, n_bits=n_bits)), expected)
    assert (stored == 255).all()


def test_one_code_in_each_form_and_none():
    for one in (
        PACKED[0],
        BITS[0],
        PACKED[0].tobytes(),
        PACKED[0].tobytes().hex(),
        int(UNSIGNED[0]),
    ):
        assert np.array_equal(everything(hi.open_codes(one, n_bits=64)), PACKED[:1])
    for none in ([], PACKED[:0], BITS[:0], UNSIGNED[:0]):
        assert everything(hi.open_codes(none, n_bits=64)).shape == (0, 8)


def test_a_short_integer_equals_its_hex():
    as_integer = everything(hi.open_codes(np.array([0xEB6849933]), n_bits=36))
    assert np.array_equal(as_integer, everything(hi.open_codes("eb6849933")))


def test_minus_one_is_64_set_bits():
    assert np.unpackbits(everything(hi.open_codes(np.array([-1, 0]))), axis=1).sum(1).tolist() == [
        64,
        0,
    ]


@pytest.mark.parametrize(
    "stored, options, message",
    [
        (PACKED.view(np.int8), {}, "layout='binary'.*layout='packed'"),
        (PACKED.view(np.int8), {"n_bits": 64}, "layout='binary'.*layout='packed'"),
        (BITS.astype(np.uint8), {}, "layout='bits'.*layout='packed'"),
        (PACKED.tolist(), {}, "layout='packed'.*layout='integers'"),
        ([255, 0], {"n_bits": 16}, "2 codes or one"),
        (VECTORS, {}, "row 0 .* not 0, 1 or -1"),
        (PACKED, {"n_bits": 128}, "64 bits, and 128"),
        (np.array([1, 2**40]), {"n_bits": 36}, "row 1 .* 36 bits"),
        (np.zeros((1, 1025), np.uint8), {}, "limit"),
        (PACKED, {"column": "hash"}, "does not apply"),
        (PACKED, {"bit_order": "middle"}, "big, little"),
    ],
)
def test_unclear_codes_are_refused(stored, options, message):
    with pytest.raises(InputError, match=message):
        everything(hi.open_codes(stored, **options))


@pytest.mark.parametrize(
    "stored, kind", [(VECTORS, "vectors"), (UNSIGNED, "codes"), (PACKED, None), (BITS, None)]
)
def test_bytes_and_booleans_could_be_either_kind(tmp_path, stored, kind):
    np.save(tmp_path / "a.npy", stored)
    assert natural_kind(str(tmp_path / "a.npy")) == kind


@pytest.mark.parametrize(
    "values, expected",
    [
        ([1, np.int8(2), -(2**63)], [1, 2, -(2**63)]),
        (range(2), [0, 1]),
        ([True, False], [1, 0]),
        (np.array([2**63 - 1], np.uint64), [2**63 - 1]),
        ([1, 2.5], [1.0, 2.5]),
        (["007", "é", "", "a\0", "\udce9"], ["007", "é", "", "a\0", "\udce9"]),
        (np.array(["a", "bc"]), ["a", "bc"]),
        ([Path("a.jpg")], ["a.jpg"]),
        (pd.Series(["a", "b"], dtype="category"), ["a", "b"]),
        (pd.Series([2**60 + 1], dtype="Int64"), [2**60 + 1]),
        (pa.chunked_array([["x", "é"], ["z"]])[1:], ["é", "z"]),
        (pa.array(["x", "y", "x"]).dictionary_encode(), ["x", "y", "x"]),
        (pa.array([2**60 + 1]), [2**60 + 1]),
        ([], []),
    ],
)
def test_a_column_is_kept_exactly(values, expected):
    found = open_column(values, "values").tolist()
    assert [(type(value), value) for value in found] == [(type(v), v) for v in expected]


@pytest.mark.parametrize(
    "values",
    [
        [1, "2"],
        ["a", None],
        [0, 2**63],
        np.array([0, 2**63], np.uint64),
        [0.5, 2**60 + 1],
        ["a", "b" * 4_097],
        ["a", "\ud800"],
        ["a", "\udcc3\udca9"],  # would come back as é
        pd.Series([1, None], dtype="Int64"),
        pd.Series(["a", None]),
        pa.array([1, None]),
    ],
)
def test_a_column_that_cannot_be_kept_exactly_is_refused_by_row(values):
    with pytest.raises(InputError, match="row 1 of ids"):
        open_column(values, "ids")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("values, dtype", [(["a", "é", "007"], str), ([0, 0, 5], "i4")])
def test_a_column_from_npy_or_zarr(tmp_path, values, dtype, zarr_format):
    np.save(tmp_path / "a.npy", values)
    array = zarr.create_array(
        tmp_path / "a.zarr",
        shape=3,
        chunks=(2,),
        dtype=dtype,
        zarr_format=zarr_format,
        config={"write_empty_chunks": True},
    )
    array[:] = values
    for given in (tmp_path / "a.npy", tmp_path / "a.zarr", array):
        assert open_column(given, "ids").tolist() == values
