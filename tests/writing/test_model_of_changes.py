"""Any sequence of writes, through fresh and stale handles, behaves as a plain dict does."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from stored import leftovers, rows_of

import hashindex as hi
from hashindex.errors import InputError
from hashindex.store import manifest
from hashindex.writing import table_plan

pytestmark = pytest.mark.usefixtures("skip_syncing")

seeds = st.integers(0, 2**16).map(np.random.default_rng)
handles = st.integers(0, 1)


class Changes(RuleBasedStateMachine):
    def __init__(self, parent):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.path = self.folder / "index"
        self.model = {}  # id to code and year, in the order of adding
        self.n_added = 0

    def teardown(self):
        shutil.rmtree(self.folder)

    @initialize(
        id_kind=st.sampled_from(["auto", "int", "str"]),
        n_bits=st.sampled_from([9, 64, 100]),
        tables=st.sampled_from(["auto", 0, 3]),
        rng=seeds,
    )
    def start_empty(self, id_kind, n_bits, tables, rng):
        self.id_kind, self.n_bits = id_kind, n_bits
        self.codes = oracle.clustered_codes(rng, 200, n_bits, n_centres=6)
        first = hi.build_from_codes(self.codes[:0], self.path, n_bits=n_bits, tables=tables)
        self.handles = [first, hi.open(self.path)]
        self.seen = [{}, {}]

    def new_ids(self, count):
        numbers = range(self.n_added, self.n_added + count)
        self.n_added += count
        name = {"auto": int, "int": lambda n: (-3) ** 21 + n * 2**50, "str": "é {}".format}
        return list(map(name[self.id_kind], numbers))

    def some_ids(self, rng, share):
        return [name for name in self.model if rng.random() < share]

    def put(self, handle, rng, ids, given, **options):
        codes, years = rng.choice(self.codes, len(ids)), rng.integers(4, size=len(ids))
        added = self.handles[handle].add(codes, ids=given, attributes={"year": years}, **options)
        assert added.tolist() == ids
        for name, code, year in zip(ids, codes, years, strict=True):
            self.model.pop(name, None)
            self.model[name] = code, year
        self.seen[handle] = dict(self.model)

    @rule(handle=handles, rng=seeds, count=st.sampled_from([1, 2, 5, 20, 70]))
    def add(self, handle, rng, count):
        ids = self.new_ids(count)
        self.put(handle, rng, ids, None if self.id_kind == "auto" else ids)

    @precondition(lambda self: self.model)
    @rule(handle=handles, rng=seeds, share=st.sampled_from([0.05, 0.6]))
    def replace(self, handle, rng, share):
        ids = self.new_ids(1) + self.some_ids(rng, share)[::-1]
        self.put(handle, rng, ids, ids, replace=True)

    @precondition(lambda self: self.model)
    @rule(handle=handles, rng=seeds, share=st.sampled_from([0.05, 0.3, 0.7, 1]))
    def delete(self, handle, rng, share):
        ids = self.some_ids(rng, share)
        assert self.handles[handle].delete(ids + ids[:1]) == len(ids)
        for name in ids:
            del self.model[name]
        self.seen[handle] = dict(self.model)

    @precondition(lambda self: self.model)
    @rule(handle=handles)
    def refused_writes(self, handle):
        index, taken = self.handles[handle], next(iter(self.model))
        with pytest.raises(InputError, match="in the index already"):
            index.add(self.codes[:1], ids=[taken], attributes={"year": [0]})
        with pytest.raises(InputError, match="is not in the index"):
            index.delete([taken, "absent" if self.id_kind == "str" else -7])
        self.seen[handle] = dict(self.model)

    @rule(handle=handles)
    def compact(self, handle):
        self.handles[handle].compact()
        assert self.handles[handle].info()["deleted_rows"] == 0
        self.seen[handle] = dict(self.model)

    @rule(handle=handles, reopen=st.booleans())
    def catch_up(self, handle, reopen):
        if reopen:
            self.handles[handle].close()
            self.handles[handle] = hi.open(self.path)
        else:
            self.handles[handle].refresh()
        self.handles[handle].verify()
        self.seen[handle] = dict(self.model)

    @rule(handle=handles, rng=seeds, restriction=st.sampled_from(["none", "where", "allow"]))
    def search(self, handle, rng, restriction):
        index, rows, options = self.handles[handle], self.seen[handle], {}
        if restriction == "where" and rows:
            rows = {name: row for name, row in rows.items() if 1 <= row[1] <= 2}
            options = {"where": {"year": (1, 2)}}
        elif restriction == "allow" and rows:
            options = {"allow": self.some_ids(rng, 0.5)}
            rows = {name: row for name, row in rows.items() if name in options["allow"]}
        ids = list(rows)
        codes = np.vstack([self.codes[:0], *(code for code, _ in rows.values())])
        oracle.assert_exact(index, rng.choice(self.codes, 3), codes, ids, (1, 30), (2,), **options)
        left, right, distances = (column.tolist() for column in index.duplicates(1, **options))
        assert list(zip(left, distances, right, strict=True)) == [
            (ids[a], distance, ids[b]) for a, distance, b in oracle.pairs_within(codes, 1)
        ]
        groups = [[ids[row] for row in group] for group in oracle.groups_within(codes, 1)]
        lims, members = index.duplicate_groups(1, **options)
        assert [group.tolist() for group in np.split(members, lims[1:])[:-1]] == groups

    @invariant()
    def each_handle_holds_its_snapshot(self):
        for index, rows in zip(self.handles, self.seen, strict=True):
            assert len(index) == len(rows)
            assert rows_of(index) == [(name, code.tobytes()) for name, (code, _) in rows.items()]
            assert index.info()["deleted_rows"] <= len(rows)
        assert not leftovers(self.path)


def test_changes_match_a_dict(monkeypatch, quick_path):
    # Small thresholds, so that a few dozen rows make several segments, with and without tables.
    monkeypatch.setattr(table_plan, "MIN_ROWS", 16)
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 60)
    run_state_machine_as_test(
        lambda: Changes(quick_path),
        settings=settings(
            max_examples=25,
            stateful_step_count=25,
            deadline=None,
            derandomize=True,
            suppress_health_check=list(HealthCheck),
        ),
    )
