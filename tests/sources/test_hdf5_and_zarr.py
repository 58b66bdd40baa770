"""Containers whose libraries fill in, or hide, what is not there."""

import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import ShardingCodec, ZstdCodec

import hashindex as hi
from hashindex.errors import InputError, SourceChangedError
from hashindex.sources.tables.columns import open_column

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

ROWS = np.random.default_rng(0).integers(1, 100, (60, 8)).astype(np.float32)


def everything(source, **options):
    opened = hi.open_vectors(source, **options)
    return opened.read(0, opened.n_rows)


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def virtual(folder, n_mapped=2):
    layout = h5py.VirtualLayout(ROWS.shape, "f4")
    for part in range(n_mapped):
        save_hdf5(folder / f"{part}.h5", x=ROWS[30 * part :][:30])
        layout[30 * part : 30 * part + 30] = h5py.VirtualSource(f"{part}.h5", "x", (30, 8))
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return folder / "all.h5"


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "1.h5").unlink(),
        lambda folder: save_hdf5(folder / "1.h5", y=ROWS[30:]),
        lambda folder: save_hdf5(folder / "1.h5", x=ROWS[40:]),
        lambda folder: virtual(folder, n_mapped=1),
    ],
)
def test_a_virtual_data_set_must_be_whole(tmp_path, damage):
    path = virtual(tmp_path)
    assert np.array_equal(everything(path), ROWS)
    damage(tmp_path)
    with pytest.raises(InputError, match="part of"):
        everything(path)


def test_a_rewritten_part_of_a_virtual_data_set_is_noticed(tmp_path):
    index = hi.build(virtual(tmp_path), tmp_path / "i", hasher=hi.LSH(32))
    assert index.search(ROWS[40], 1, rerank=60).ids.tolist() == [[40]]
    save_hdf5(tmp_path / "new.h5", x=ROWS[:30]).replace(tmp_path / "1.h5")
    with pytest.raises(SourceChangedError):
        index.search(ROWS[40], 1, rerank=60)


@pytest.mark.parametrize("kind", ["bfloat16", "12 bits"])
def test_an_unusual_hdf5_type_is_converted(tmp_path, kind):
    if kind == "bfloat16":
        stored = h5py.h5t.IEEE_F32LE.copy()
        stored.set_fields(15, 7, 8, 0, 7)
        stored.set_precision(16)
        stored.set_size(2)
    else:
        stored = h5py.h5t.STD_I16LE.copy()
        stored.set_precision(12)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple(ROWS.shape))
        file["x"][:] = -ROWS
    assert np.array_equal(everything(tmp_path / "a.h5"), -ROWS)


def test_an_open_data_set_is_checked_as_its_file_is(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", ROWS.shape, "f4", chunks=(20, 8))
        data[:40] = ROWS[:40]
        for given in (data, file):
            with pytest.raises(InputError, match="never written"):
                everything(given)
        data[40:] = ROWS[40:]
        assert np.array_equal(everything(data), ROWS)
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        source = hi.open_vectors(file.create_dataset("x", data=ROWS))
        with pytest.raises(InputError, match="workers cannot open"):
            pickle.dumps(source)


def test_workers_read_an_open_data_set(tmp_path):
    path, hasher = save_hdf5(tmp_path / "a.h5", x=ROWS), hi.LSH(32).fit(ROWS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for mode in ("r", "r+"):
            with h5py.File(path, mode) as file:
                index = hi.build(file["x"], tmp_path / mode, hasher=hasher, executor=pool)
            assert np.array_equal(next(index.iter_codes())[1], hasher.transform(ROWS))


def test_hdf5_links_are_followed(tmp_path):
    save_hdf5(tmp_path / "far.h5", padding=np.ones(99), x=ROWS + 1)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["data/x"] = ROWS
        file["hard"], file["soft"], file["data/up"] = file["data/x"], h5py.SoftLink("/data/x"), file
    for array in (None, "hard", "soft", "data/up/soft"):
        assert np.array_equal(everything(path, array=array), ROWS)
    with h5py.File(path, "a") as file:
        file["far"] = h5py.ExternalLink("far.h5", "x")
    assert np.array_equal(everything(path, array="far"), ROWS + 1)
    with pytest.raises(InputError, match="several arrays"):
        everything(path)
    (tmp_path / "far.h5").unlink()
    with pytest.raises(InputError, match=r"'far' .* missing"):
        everything(path)


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_anndata_with_a_sparse_matrix_asks_which_array(tmp_path, name):
    is_zarr = name.endswith("zarr")
    root = (zarr.open_group if is_zarr else h5py.File)(path := tmp_path / name, mode="w")
    create = root.create_array if is_zarr else root.create_dataset
    for key, data in {"obsm/X_umap": ROWS, "X/data": ROWS[0], "X/indptr": np.arange(61)}.items():
        create(key, data=data)
    root["X"].attrs.update({"encoding-type": "csr_matrix", "shape": [60, 900]})
    with pytest.raises(InputError, match=r"several arrays.* X \(60×900\), obsm/X_umap"):
        everything(path)
    with pytest.raises(InputError, match="sparse"):
        everything(path, array="X")
    assert np.array_equal(everything(path, array="obsm/X_umap"), ROWS)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_an_unwritten_chunk_in_a_compressed_shard_is_refused(tmp_path, fill):
    array = zarr.create_array(
        tmp_path,
        shape=ROWS.shape,
        dtype="f4",
        chunks=(30, 8),
        fill_value=fill,
        serializer=ShardingCodec(chunk_shape=(10, 8)),
        compressors=ZstdCodec(),
    )
    rows = ROWS * (ROWS > 20)
    array[:50] = rows[:50]
    with pytest.raises(InputError, match="lacks a chunk in rows 30 to 59"):
        everything(tmp_path)
    array[50:] = rows[50:]
    assert np.array_equal(everything(tmp_path), rows)


def test_a_lost_chunk_of_whole_columns_is_refused(tmp_path):
    zarr.create_array(tmp_path, data=ROWS, chunks=(60, 2))
    (tmp_path / "c/0/1").unlink()
    with pytest.raises(InputError, match="lacks a chunk"):
        everything(tmp_path)
    assert not everything(tmp_path, allow_missing_chunks=True)[:, 2:4].any()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("values", "dtype"), [(["", "", "a"], str), ([0, 0, 5], "i4")])
def test_the_remedy_for_a_chunk_of_fill_values_works(tmp_path, values, dtype, zarr_format):
    zarr.create_array(tmp_path, shape=3, chunks=(2,), dtype=dtype, zarr_format=zarr_format)[:] = (
        values
    )
    with pytest.raises(InputError, match=r"allow_missing_chunks=True in .* ColumnFile"):
        open_column(tmp_path, "ids")
    assert open_column(hi.ColumnFile(tmp_path, allow_missing_chunks=True), "ids").tolist() == values


def test_a_packed_attribute_is_unpacked(tmp_path):
    data = xr.Dataset({"heat": ("row", [20.5, np.nan, 31.0])})
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 7, "_FillValue": -999}
    data.to_zarr(path := tmp_path / "a.zarr", encoding={"heat": packing})
    for given in (hi.ColumnFile(path, "heat"), xr.open_zarr(path, decode_cf=False).heat):
        index = hi.build_from_codes(
            ["00", "01", "02"], tmp_path / "i", attributes={"heat": given}, overwrite=True
        )
        assert index.radius_search("00", 8, where={"heat": (None, 25)}).ids.tolist() == [0]


def test_an_unknown_type_elsewhere_in_a_consolidated_group_does_no_harm(tmp_path):
    zarr.create_array(tmp_path, name="X", data=ROWS)
    zarr.create_array(tmp_path, name="names", data=np.arange(3))
    zarr.consolidate_metadata(tmp_path)
    for path in (tmp_path / "zarr.json", tmp_path / "names/zarr.json"):
        path.write_text(path.read_text().replace('"int64"', '"records"'))
    for array in ("X", None):
        assert np.array_equal(everything(tmp_path, array=array), ROWS)


def test_a_rectilinear_grid_is_named(tmp_path):
    zarr.create_array(tmp_path, data=ROWS)
    metadata = json.loads((tmp_path / "zarr.json").read_text())
    shapes = {"kind": "inline", "chunk_shapes": [[20, 40], [8]]}
    metadata["chunk_grid"] = {"name": "rectilinear", "configuration": shapes}
    (tmp_path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="rectilinear chunk grid, which is not supported"):
        everything(tmp_path)
