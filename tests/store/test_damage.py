"""Damage is named, and a manifest is never trusted to lead anywhere."""

import json
import multiprocessing
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import sample_index as sample
import xxhash
from commands import refusal
from stored import manifest_of

import hashindex as hi
from hashindex.errors import DamagedIndexError, FormatVersionError, IndexNotFoundError
from hashindex.store import parts

pytestmark = pytest.mark.usefixtures("skip_syncing")

VECTORS = np.random.default_rng(0).normal(size=(40, 6))


@pytest.fixture
def path(quick_path):
    names = [f"row {row}" for row in range(40)]
    options = {"ids": names, "attributes": {"size": VECTORS[:, 0]}, "tables": 2}
    hi.build(VECTORS, quick_path / "index", hasher=hi.LSH(16), **options).delete("row 3")
    return quick_path / "index"


def files_of(path):
    files = [file for file in path.rglob("*") if file.parent.name != "hashindex-writer"]
    return [file for file in files if file.is_file()]


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def write_manifest(path, fields):
    """A manifest with a true checksum, written as docs/format.md says."""
    compact = json.JSONEncoder(separators=(",", ":")).encode
    checksum = xxhash.xxh3_64_hexdigest(compact(fields).encode())
    attributes = {"hashindex": fields, "checksum": checksum}
    node = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (path / "zarr.json").write_text(compact(node))


@pytest.mark.parametrize("fault", ["missing", "truncated", "longer", "flipped", "a link"])
def test_open_names_a_faulty_file(path, fault):
    for file in files_of(path):
        content = file.read_bytes()
        file.rename(outside := path.parent / "outside")
        if fault == "a link":
            file.symlink_to(outside)
        elif fault != "missing":
            changes = {"truncated": content[:-1], "longer": content + b" "}
            file.write_bytes(changes.get(fault, flipped(content, len(content) // 2)))
        with pytest.raises((DamagedIndexError, IndexNotFoundError)) as error:
            hi.open(path)
        assert str(file) in str(error.value)
        outside.replace(file)


def test_every_byte_of_the_manifest_counts(path):
    content = (path / "zarr.json").read_bytes()
    for at in range(len(content)):
        (path / "zarr.json").write_bytes(flipped(content, at))
        with pytest.raises(DamagedIndexError, match=r"zarr\.json"):
            hi.open(path)


def test_damage_in_a_large_file_is_found_and_never_copied(path, monkeypatch):
    monkeypatch.setattr(parts, "SMALL_FILE", 0)
    for file in files_of(path):
        if file.name != "zarr.json" and not file.parent.parent.name.startswith("model"):
            content = file.read_bytes()
            file.write_bytes(flipped(content, 0))
            for action in (hi.Index.verify, hi.Index.compact):
                with pytest.raises(DamagedIndexError, match=file.parent.name):
                    action(hi.open(path))
            file.write_bytes(content)


def zero_a_page(root, pattern, page=3):
    (file,) = root.glob(pattern)
    with file.open("r+b") as opened:
        opened.seek(4_096 * page)
        opened.write(bytes(4_096))
    return re.escape(str(file))


@pytest.fixture
def hashes(quick_path):
    """Distinct hashes, enough that every array is mapped and not checked on opening."""
    codes = np.random.default_rng(0).integers(0, 256, (40_000, 8), dtype=np.uint8)
    options = {"ids": np.arange(40_000) * 2, "attributes": {"size": np.arange(40_000)}}
    return hi.build_from_codes(codes, quick_path / "hashes", **options)


@pytest.mark.parametrize("array", ["codes", "planes", "table_packed_rows", "ids", "attribute0"])
@pytest.mark.parametrize("pool", [nullcontext, ThreadPoolExecutor])
def test_duplicates_refuse_damage_in_what_they_read(hashes, array, pool):
    with pool() as executor:
        options = {"where": {"size": (10, None)}, "executor": executor}
        assert not len(hashes.duplicates(1, **options).left)
        file = zero_a_page(hashes.path, f"segment-*/{array}/0*")  # under the open handle
        for find in (hashes.duplicates, hashes.duplicate_groups):
            with pytest.raises(DamagedIndexError, match=file):
                find(1, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_checks_the_other_index_on_every_call(hashes):
    new = hi.build_from_codes(np.zeros((1, 8), np.uint8), hashes.path.with_name("new"))
    assert not len(new.duplicates(1, other=hashes).left)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert not len(new.duplicates(1, other=hashes, executor=pool).left)
        file = zero_a_page(hashes.path, "segment-*/codes/0.0")
        with pytest.raises(DamagedIndexError, match=file):
            new.duplicates(1, other=hashes, executor=pool)


@pytest.mark.parametrize("array", ["codes", "ids"])
def test_an_export_does_not_copy_damage(hashes, array):
    file, target = zero_a_page(hashes.path, f"segment-*/{array}/0*"), hashes.path.with_name("o.csv")
    for read in (lambda: next(hashes.iter_codes()), lambda: hi.export_codes(hashes, target)):
        with pytest.raises(DamagedIndexError, match=file):
            read()
    assert not target.exists()


def test_the_command_line_lists_nothing_to_drop_from_damaged_codes(hashes):
    file = zero_a_page(hashes.path, "segment-*/codes/0.0")
    assert re.search(file, refusal(["duplicates", hashes.path, "--radius", 1, "--drop"]))


def test_a_stale_handle_still_checks_and_reads_its_removed_files(hashes):
    hi.open(hashes.path).delete(np.arange(30_000) * 2)
    assert sum(len(ids) for ids, _ in hashes.iter_codes()) == 40_000


def test_a_damaged_mask_is_refused_on_opening_whatever_its_size(quick_path):
    hi.build_from_codes(np.zeros((600_000, 1), np.uint8), quick_path, tables=0).delete(0)
    file = zero_a_page(quick_path, "live-*/mask/0")
    with pytest.raises(DamagedIndexError, match=file):
        hi.open(quick_path)


def test_the_checksums_of_version_1_still_find_damage(quick_path):
    path = shutil.copytree(sample.FOLDER / "version-1/float32", quick_path / "index")
    file = max(path.glob("segment-*/vectors/0.0"), key=lambda file: file.stat().st_size)
    message = zero_a_page(file.parent, file.name)
    with pytest.raises(DamagedIndexError, match=message):
        hi.open(path).verify()


def test_a_linked_folder_is_refused(path):
    for folder in (*path.glob("segment-*"), *path.glob("model-*/mean")):
        folder.rename(outside := path.parent / "outside")
        folder.symlink_to(outside)
        with pytest.raises(DamagedIndexError, match="not a plain folder"):
            hi.open(path)
        folder.unlink()
        outside.rename(folder)


def test_a_newer_format_is_refused_by_name(path):
    write_manifest(path, {"format_version": 99, "anything": "else"})
    with pytest.raises(FormatVersionError, match=r"version 99.*upgrade"):
        hi.open(path)


def places(node):
    """Each container of a JSON tree with each of its keys."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def test_a_manifest_of_wrong_values_opens_safely_or_not_at_all(path):
    fields = manifest_of(path / "zarr.json")
    write_manifest(path, fields)
    assert len(hi.open(path)) == 39
    for container, key in places(fields):
        right = container[key]
        for wrong in (None, "../index", -1, 7, 2**70, [0, 2**70]):
            container[key] = wrong
            write_manifest(path, fields)
            try:
                index = hi.open(path)
                index.search(hi.open_codes(np.uint8([[1, 2]])), 3, strategy="probe")
                index.info()
            except DamagedIndexError, FormatVersionError:
                continue
            assert key not in ("name", "shape", "dtype", "checksum", "n_rows", "method")
        container[key] = right


def test_a_manifest_cannot_name_a_path_outside(path):
    fields = manifest_of(path / "zarr.json")
    part = fields["segments"][0]["part"]
    shutil.move(path / part["name"], path.parent)
    part["name"] = f"../{part['name']}"
    write_manifest(path, fields)
    with pytest.raises(DamagedIndexError, match="not a valid manifest"):
        hi.open(path)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_short_stress_run(quick_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(__file__).parents[2])])
    from benchmarks.changes import stress

    assert stress.kill_writers(quick_path, 15, seed=1)["Writers killed"] == 15
    assert stress.damage_files(quick_path, 25, seed=1)["Searched, then found by `verify`"] > 5
