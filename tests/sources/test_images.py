"""Folders of images, against the imagehash package."""

import json
import os
import subprocess
from pathlib import Path

import imagehash
import numpy as np
import pytest
from commands import COMMAND, printed_rows, refusal, run
from photos import picture, write_album
from PIL import Image

import hashindex as hi


@pytest.fixture(autouse=True)
def album(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_album(tmp_path / "photos")


@pytest.mark.parametrize("side", [8, 16])
@pytest.mark.parametrize("kind", ["phash", "dhash", "ahash", "whash"])
def test_the_hashes_are_those_of_imagehash(album, kind, side):
    picture(20).convert("P").save(album / "palette.gif")
    picture(21).convert("CMYK").save(album / "print.tif")
    picture(22).convert("RGBA").save(album / "alpha.webp")
    hashes = hi.hash_images("photos", kind, n_bits=side**2, threads=2)
    index = hi.build_from_codes(hashes, "i.hx")
    function = getattr(imagehash, {"ahash": "average_hash"}.get(kind, kind))
    assert sorted(hashes.files) == sorted(str(file) for file in album.rglob("*.*"))
    for row, code in zip(
        index.get(hashes.files).to_pylist(), index.codes(hashes.files), strict=True
    ):
        with Image.open(row["id"]) as image:
            assert code.tobytes().hex() == str(function(image, hash_size=side))
            assert (row["width"], row["height"]) == image.size
        assert row["bytes"] == Path(row["id"]).stat().st_size


def test_add_and_search_hash_in_the_way_of_the_index(album, tmp_path):
    run("build photos i.hx --hash dhash --bits 256")
    assert json.loads(run("info i.hx --json").stdout)["method"] == "dhash"
    picture(30).save("new.png")
    run("add i.hx new.png")
    new, first = str(tmp_path / "new.png"), str(album / "p1.jpg")
    assert printed_rows("search i.hx new.png photos/p1.jpg -k 1 --fields width") == [
        [new, "1", new, "0", "320"],
        [first, "1", first, "0", "320"],
    ]
    assert len(printed_rows("search i.hx photos -k 1")) == 12
    assert "already" in refusal("add i.hx ./photos/../photos")
    index = hi.open("i.hx")
    assert index.search(["new.png", album / "p1.jpg"], k=1).ids.tolist() == [[new], [first]]
    assert len(index.add("photos/*.jpeg", replace=True)) == 3 and len(index) == 13
    with pytest.raises(hi.InputError, match="dhash and phash"):
        index.add(hi.hash_images("new.png", n_bits=256), replace=True)
    other = hi.build_from_codes(hi.hash_images("new.png", n_bits=256), "other.hx")
    with pytest.raises(hi.InputError, match="dhash and phash"):
        index.duplicates(4, other=other)


def test_unreadable_files_are_named_and_counted(album):
    (album / "empty.jpg").touch()
    (album / "cut.jpg").write_bytes((album / "p1.jpg").read_bytes()[:2_000])
    (album / "script.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    (album / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(album / "pipe.jpg")
    (album / "._p1.jpg").write_bytes(b"metadata")
    (album / "notes.txt").write_text("no image")
    said = subprocess.run([*COMMAND, "build", "photos", "i.hx"], capture_output=True, text=True)
    assert said.returncode == 0 and "5 unreadable files" in said.stderr
    assert all(name in said.stderr for name in ("empty.j", "cut.j", "script.p", "gone.j", "pipe.j"))
    index = hi.open("i.hx")
    assert len(index) == 12
    with pytest.raises(hi.InputError, match=r"cut\.jpg.*truncated"):
        index.search(["photos/p1.jpg", "photos/cut.jpg"])
    assert "empty.jpg" in refusal("search i.hx photos/empty.jpg")


def test_a_link_is_no_duplicate_of_its_file(album):
    (album / "a link.jpg").symlink_to("p1.jpg")
    (album / "loop").symlink_to(album)
    picture(40).save("outside.png")
    (album / "one.png").symlink_to("../outside.png")
    (album / "two.png").symlink_to("../outside.png")
    names = [Path(file).name for file in hi.hash_images(album).files]
    assert len(names) == 13 and {"p1.jpg", "one.png"} <= set(names)


def test_what_cannot_be_hashed_is_refused(album):
    Path("none").mkdir()
    assert "no images" in refusal("build none i.hx --hash phash")
    assert "does not exist" in refusal("build absent i.hx --hash phash")
    assert "a square" in refusal("build photos i.hx --bits 128")
    assert "is for vectors" in refusal("build photos i.hx --metric cosine", 2)
    np.save(album / "embeddings.npy", np.ones((3, 3)))
    assert "--hash phash" in refusal("build photos i.hx", 2)
    run("build photos i.hx --hash phash")


def test_shards_of_any_binary_format_beside_images_need_a_choice(album):
    (album / "base.u8bin").touch()
    assert "--hash phash" in refusal("build photos i.hx", 2)
