"""Text with random damage is read or refused alike, whether pyarrow or Python splits it."""

import io
import random

import pytest

import hashindex as hi
from hashindex.sources.tables import delimited
from hashindex.sources.tables.columns import open_column

A, B = "c3d4e1f0a5968778", "00ff00ff00ff00f0"
DAMAGE = [A, "a", "1", "0.5", '""', "'=", "# ", "\r\n", "hash=", *'""\',,;\t |\n\r#é\udce9[{\\']


def rows_and_ids(source):
    ids = None if source.ids is None else source.ids.tolist()
    return source.read(0, source.n_rows).tolist(), ids


READERS = {
    "codes": lambda stream: rows_and_ids(hi.open_codes(stream)),
    "vectors": lambda stream: rows_and_ids(hi.open_vectors(stream)),
    "ids": lambda stream: open_column(stream, "ids").tolist(),
}


@pytest.mark.parametrize(
    ("kind", "whole"),
    [
        ("codes", f"{A}\n{B}\n{A}\n"),
        ("codes", f"id,hash\na,{A}\nb,{B}\nc,{A}\n"),
        ("codes", f'"hash";"id"\n"{A}";"a;b"\n"{B}";"c"\n'),
        ("codes", f"{A} a.jpg\n{B} b c.jpg\n{A} d\n"),
        ("vectors", "id\tx\ty\na\t0.5\t1.5\nb\t2.5\t3.5\n"),
        ("vectors", 'id,emb\n1,"[0.5, 1]"\n2,"[1.5, 2]"\n'),
        ("ids", 'id,note\n"a,b",c\nd,"e"\n'),
    ],
)
def test_both_splitters_agree(monkeypatch, kind, whole):
    def outcome(text, few_bytes):
        monkeypatch.setattr(delimited, "_FEW_BYTES", few_bytes)
        try:
            return READERS[kind](io.BytesIO(text.encode("utf-8", "surrogateescape")))
        except hi.InputError:
            return None

    rng, n_read = random.Random(0), 0
    for _ in range(100):
        text = whole
        for at in rng.choices(range(len(whole)), k=rng.randint(1, 2)):
            text = text[:at] + rng.choice(DAMAGE) + text[at + rng.randint(0, 1) :]
        found = outcome(text, 0)
        assert found == outcome(text, 2**20), text
        n_read += found is not None
    assert 0 < n_read < 100
