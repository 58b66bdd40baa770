"""Random filters against a naive evaluation in three-valued logic, and what a filter refuses."""

import datetime as dt
import operator
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import hashindex as hi
from hashindex.errors import DamagedIndexError, InputError
from hashindex.store import columns
from hashindex.store.arrays import attributes, value_index

pytestmark = pytest.mark.usefixtures("skip_syncing")

DAY = dt.date(2024, 3, 1)
NOON = dt.datetime(2024, 3, 1, 12, tzinfo=dt.UTC)
WORDS = ["", "a", "a ", "ab", "it's", "é", "or", *map(str, range(30))]
DOMAINS = {
    "tenant": [*range(-3, 40), 2**60, 2**60 + 1],
    "score": [-0.0, 0.0, 0.1, *(step / 4 for step in range(-9, 20))],
    "order": [True, False],
    'the "word"': WORDS,
    "date": [DAY + dt.timedelta(days) for days in range(-20, 20)],
    "seen": [NOON + dt.timedelta(microseconds=step**7) for step in range(-20, 20)],
    "tags": WORDS,
    "late": list(range(30)),  # the first segment is older than this one
}
SIGNS = {"=": operator.eq, "!=": operator.ne, "<>": operator.ne, "<": operator.lt}
SIGNS |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
N_ROWS = 2_600


def random_value(rng, name):
    if rng.random() < 0.15:
        return None
    return rng.sample(WORDS, rng.randrange(3)) if name == "tags" else rng.choice(DOMAINS[name])


def make_index(path):
    """Two segments with deleted rows: one with value indexes in several runs, and one without."""
    rng, codes = random.Random(0), np.zeros((N_ROWS, 1), np.uint8)
    rows = [{name: random_value(rng, name) for name in DOMAINS} for _ in range(N_ROWS)]
    for row in rows[:2_400]:
        row["late"] = None
    table = pa.Table.from_pylist(rows)
    given = dict(zip(table.column_names, table.columns, strict=True))
    older = {name: column[:2_400] for name, column in given.items() if name != "late"}
    index = hi.build_from_codes(codes[:2_400], path, attributes=older)
    index.add(codes[2_400:], attributes={name: column[2_400:] for name, column in given.items()})
    index.delete(range(0, N_ROWS, 7))
    return index, {number: row for number, row in enumerate(rows) if number % 7}


@pytest.fixture(autouse=True)
def small_indexes(monkeypatch):
    monkeypatch.setattr(attributes, "INDEXED_ROWS", 1_000)
    monkeypatch.setattr(attributes, "_SPAN_ROWS", 1_024)
    monkeypatch.setattr(value_index, "RUN_ENTRIES", 700)


@pytest.fixture
def sample(quick_path):
    return make_index(quick_path)


def passing(index, where):
    return sorted(index.radius_search(np.uint8([0]), 0, where=where).ids.tolist())


def literal(value):
    if isinstance(value, dt.datetime):
        return f"timestamp '{value.astimezone(dt.timezone(dt.timedelta(hours=2)))}'"
    if isinstance(value, str | dt.date):
        return "'{}'".format(str(value).replace("'", "''"))
    return "NULL" if value is None else str(value)


def negated(truth):
    return None if truth is None else not truth


def any_of(truths):
    return True if True in truths else None if None in truths else False


def all_of(truths):
    return negated(any_of([*map(negated, truths)]))


def compared(sign, left, right):
    return None if left is None or right is None else SIGNS[sign](left, right)


def random_filter(rng, depth):
    """Its text, and a function that gives True, False or None for a row."""
    if depth and rng.random() < 0.7:
        word, join = rng.choice([(" and ", all_of), (" OR ", any_of)])
        texts, tests = zip(*(random_filter(rng, depth - 1) for _ in range(2)), strict=True)
        text, test = f"({word.join(texts)})", lambda row: join([each(row) for each in tests])
    else:
        text, test = random_test(rng)
    return (f"not {text}", lambda row: negated(test(row))) if rng.random() < 0.3 else (text, test)


def random_test(rng):
    name, sign = rng.choice(list(DOMAINS)), rng.choice(list(SIGNS))
    choices = [*DOMAINS[name], None] + [2.5, 2**70] * (name == "tenant")
    a, b, c = values = rng.choices(choices, k=3)
    quoted = name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))
    (a_text, b_text), listed = map(literal, (a, b)), ", ".join(map(literal, values))

    def has_tag(tags):
        return None if tags is None or a is None else a in tags

    forms = {
        f"{quoted} {sign} {a_text}": lambda x: compared(sign, x, a),
        f"{a_text} {sign} {quoted}": lambda x: compared(sign, a, x),
        f"{quoted} = {a_text} ": lambda x: compared("=", x, a),
        f"{quoted} in ({listed})": lambda x: any_of([compared("=", x, v) for v in (a, b, c)]),
        f"{quoted} not in ({listed})": lambda x: all_of([compared("!=", x, v) for v in (a, b, c)]),
        f"{quoted} between {a_text} and {b_text}": lambda x: all_of(
            [compared(">=", x, a), compared("<=", x, b)]
        ),
    }
    if name == "tags":
        forms = {
            f"{a_text} in tags": has_tag,
            f"{a_text} not in tags": lambda x: negated(has_tag(x)),
        }
    forms |= {
        f"{quoted} is null": lambda x: x is None,
        f"{quoted} is not null": lambda x: x is not None,
    }
    text, test = rng.choice(list(forms.items()))
    return text, lambda row: test(row[name])


@pytest.mark.parametrize("hashes", ["real", "colliding"])
def test_random_filters_keep_the_rows_for_which_sql_is_true(quick_path, monkeypatch, hashes):
    if hashes == "colliding":
        real = columns.hashes
        monkeypatch.setattr(columns, "hashes", lambda column: real(column) & np.uint64(31 << 59))
    (index, rows), rng = make_index(quick_path), random.Random(hashes)
    for number in range(240):
        if number == 160:
            index.compact()
        text, test = random_filter(rng, number % 4)
        assert passing(index, text) == [row for row in rows if test(rows[row])], text


@pytest.mark.parametrize(
    ("where", "text"),
    [
        ({"tags": ["a", "é"]}, "'a' in tags or 'é' in tags"),
        ({"tenant": [3, None]}, "tenant = 3 or tenant is null"),
        ({"order": 1, "date": (DAY, None)}, "order and date >= date '2024-03-01'"),
        ({"date": slice("2024-02", np.datetime64("2024-03-02T09"))}, "date < '2024-03-03'"),
        ({"seen": NOON}, "seen = '2024-03-01 12:00'"),
        (
            [{"order": False}, "tenant < 2 or tenant > 9"],
            "not order and not tenant between 2 and 9",
        ),
        ("late = 1 or tenant = 1 and order", "late = 1 or (tenant = 1 and `order` = true)"),
    ],
)
def test_other_forms_say_the_same(sample, where, text):
    index, rows = sample
    assert passing(index, where) == passing(index, text)
    assert 0 < len(passing(index, text)) < len(rows)


def test_an_equality_reads_no_whole_column(sample, monkeypatch):
    index, rows = sample
    index.compact()
    monkeypatch.delattr(attributes.Attribute, "scan")
    assert passing(index, "score > 0 and tenant in (5, 6)") == [
        number
        for number, row in rows.items()
        if row["tenant"] in (5, 6) and (row["score"] or 0) > 0
    ]
    for where in ({"tags": "ab"}, {'the "word"': ["a", "é"]}, {"date": DAY}, {"score": 0}):
        assert passing(index, where)


def test_nanoseconds_are_compared_exactly(quick_path):
    times = pa.array([10**18 + step for step in range(3)], pa.timestamp("ns"))
    index = hi.build_from_codes(np.zeros((3, 1), np.uint8), quick_path, attributes={"t": times})
    assert passing(index, "t > '2001-09-09 01:46:40.000000001'") == [2]
    assert passing(index, {"t": times.to_numpy()[:2]}) == [0, 1]


def test_decimals_are_compared_exactly(quick_path):
    numbers = {"n": [10**17 + step for step in range(3)]}
    index = hi.build_from_codes(np.zeros((3, 1), np.uint8), quick_path, attributes=numbers)
    assert passing(index, {"n": Decimal(10**17 + 1)}) == [1]
    assert passing(index, {"n": (Decimal(10**17) + Decimal("0.5"), Decimal("inf"))}) == [1, 2]


def test_each_bad_filter_is_named(sample):
    index, _ = sample
    for text, message in {
        "tennant = 1": "no attribute 'tennant'; it has 'tenant'",
        "tenant = '1'": "'tenant' holds numbers",
        "tenant = one": "name one where a value belongs",
        "date > 2024": "'date' holds dates",
        "date = 2024-03-01": "cannot be read from '-03-01'",
        "date = '1/3/2024'": "'1/3/2024' is not an ISO date",
        "date < '2024-03-01T00:00Z'": "without a time zone",
        "tags = 'a'": "'TAG' in tags",
        "'a' in tenant": "not lists of tags",
        "score": "'score' holds numbers",
        "1 = 1": "where an attribute's name belongs",
        "tenant like 'a'": "cannot be read from",
        "tenant = 1 order": "cannot be read from 'order'",
        "tenant = 1; drop table x": "cannot be read from '; drop",
        "__import__('os')": "cannot be read from",
        "tenant = " + "9" * 200_000 + "x": "cannot be read from '999",  # in linear time
        "(tenant = 1": "ends too soon",
        "": "ends too soon",
        "not " * 5_000 + "order": "nested over 100 deep",
        " " * 2**21: "the limit is 1,048,576",
    }.items():
        with pytest.raises(InputError, match=message):
            passing(index, text)


def test_damaged_and_random_filters_give_rows_or_an_input_error(sample):
    (index, rows), rng = sample, random.Random(0)
    pieces = [*DOMAINS, *SIGNS, *"()',\"`.-+e\\\n\0\ud800é", "and", "or", "not", "in", "is", "null"]
    pieces += ["between", "true", "timestamp", "()", "0", "1e999", "9" * 30, "'a'", "'2024-03'"]
    n_read = 0
    for number in range(1_500):
        text = random_filter(rng, number % 3)[0]
        gap = "" if number % 2 else " "  # so characters are changed, or whole words
        units = text.split(gap) if gap else list(text)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(units) + 1)
            units[at : at + rng.randrange(2)] = rng.choices(pieces, k=rng.randrange(2))
        for each in (gap.join(units), " ".join(rng.choices(pieces, k=rng.randrange(6)))):
            try:
                assert set(passing(index, each)) <= rows.keys(), each
            except InputError:
                continue
            n_read += 1
    assert 100 < n_read < 1_500


def test_any_value_beside_any_attribute_is_compared_or_refused(sample):
    index, _ = sample
    values = ["1e999", "-1e-999", "9" * 5_000, str(2**63), "true", "null", "''", "'\ud800'", "'\0'"]
    values += ["'0001-01-01T00:00+23:59'", "'9999-12-31T23:59:59.9999999999Z'", "'2024-13-01'"]
    n_compared = 0
    for name in ("tenant", "score", '"order"', '"the ""word"""', "date", "seen", "tags"):
        for value in values:
            for text in (f"{name} < {value}", f"{name} in ({value})", f"{value} in {name}"):
                try:
                    kept, others = passing(index, text), passing(index, f"not ({text})")
                except InputError:
                    continue
                assert set(kept).isdisjoint(others), text
                n_compared += 1
    assert n_compared > 30


@pytest.mark.parametrize("text", ["tenant > 30", "late is null", "'a' not in tags", "tenant = 99"])
def test_delete_takes_a_filter(sample, text):
    index, rows = sample
    chosen = passing(index, text)
    assert index.delete(where=text) == len(chosen)
    assert passing(hi.open(index.path), None) == sorted(rows.keys() - chosen)


def test_delete_refuses_to_guess(sample):
    index, rows = sample
    for arguments in ({}, {"where": {}}, {"where": []}, {"ids": [1], "where": "order"}):
        with pytest.raises(InputError, match="filter"):
            index.delete(**arguments)
    for open_range in ((None, None), slice(None)):
        with pytest.raises(InputError, match="every row"):
            index.delete(where={"tenant": open_range})
    assert len(index) == len(rows)


def test_damage_does_not_choose_the_rows_to_delete(quick_path):
    years = {"year": np.full(20_000, 2024)}
    index = hi.build_from_codes(np.zeros((20_000, 1), np.uint8), quick_path, attributes=years)
    with next(quick_path.glob("segment-*/attribute0/0")).open("r+b") as file:
        file.write(bytes(4_096))
    with pytest.raises(DamagedIndexError, match="attribute0"):
        index.delete(where="year < 2020")
