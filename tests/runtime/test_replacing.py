"""A failed replacement leaves what was there."""

import os

import pytest

from hashindex.errors import StorageError
from hashindex.runtime.replacing import replacing


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError, StorageError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_folder_is_put_back_if_the_new_one_cannot_take_its_place(
    tmp_path, monkeypatch, fault, raised
):
    def fail(*_):
        raise fault("the cause")

    (target := tmp_path / "codes.zarr").mkdir()
    (target / "chunk").touch()
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(raised, match="the cause"), replacing(target) as draft:
        draft.mkdir()
    assert set(tmp_path.rglob("*")) == {target, target / "chunk"}
