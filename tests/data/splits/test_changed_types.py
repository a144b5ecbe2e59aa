"""When the type of a key or a group changes, all keep their folds or the change is refused."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_pipelines import FileSource, ReproError, Split, TimeSplit
from repro_pipelines.data import conversion, ids

BY_USER = Split(train=0.6, val=0.2, test=0.2, group="user")
NUMBERS = pl.Series(range(20))
DAYS = NUMBERS.cast(pl.Date)
TENTHS = pl.Series([Decimal(number) / 10 for number in range(20)])
TOKYO = DAYS.cast(pl.Datetime("us")).dt.replace_time_zone("Asia/Tokyo")

SAME_VALUES = {
    "numbers": [
        NUMBERS.cast(dtype) for dtype in (pl.UInt32, pl.Float64, pl.Decimal(9, 2), pl.UInt64)
    ],
    "fractions": [
        TENTHS.cast(pl.Float64),
        TENTHS.cast(pl.Decimal(38, 18)),
        TENTHS.cast(pl.Float64),
    ],
    "days": [DAYS, DAYS.cast(pl.Datetime("ns")), DAYS.cast(pl.Datetime("ms", "UTC")), DAYS],
    "zones": [TOKYO, TOKYO.dt.convert_time_zone("UTC")],
}
OTHER_VALUES = {
    "number to text": (NUMBERS, NUMBERS.cast(pl.String)),
    "long integer to float": (NUMBERS * 1001 + 2**60, (NUMBERS * 1001 + 2**60).cast(pl.Float64)),
    "fraction to integer": (NUMBERS + 0.5, NUMBERS),
    "narrow float to wide": ((NUMBERS + 0.1).cast(pl.Float32), NUMBERS + 0.1),
    "nanoseconds to microseconds": (
        (NUMBERS * 1000 + 1).cast(pl.Datetime("ns")),
        NUMBERS.cast(pl.Datetime("us")),
    ),
    "local time to zoned": (DAYS.cast(pl.Datetime("us")), TOKYO),
}


def only_first_is_quick(names):
    first, *others = names
    return [first, *(pytest.param(name, marks=pytest.mark.slow) for name in others)]


def with_users(users, first_id):
    return pl.DataFrame({"id": range(first_id, first_id + len(users)), "user": users})


@pytest.mark.parametrize("name", only_first_is_quick(SAME_VALUES))
def test_ids_keep_their_folds_in_another_type_also_those_that_are_away(assign, name):
    first, *later = SAME_VALUES[name]
    folds = list(assign(pl.DataFrame({"id": first})).values())
    for column in later:
        assert list(assign(pl.DataFrame({"id": column[3:]})).values()) == folds[3:]
    assert list(assign(pl.DataFrame({"id": later[-1]})).values()) == folds


@pytest.mark.parametrize("name", only_first_is_quick(SAME_VALUES))
def test_groups_keep_their_folds_in_another_type_also_those_that_are_away(assign, name):
    first, *later = SAME_VALUES[name]
    folds = list(assign(with_users(first, 0), split=BY_USER).values())
    for visit, users in enumerate(later, start=1):
        assert list(assign(with_users(users[3:], 100 * visit), split=BY_USER).values()) == folds[3:]
    assert list(assign(with_users(later[-1], 1000), split=BY_USER).values()) == folds


@pytest.mark.parametrize("name", only_first_is_quick(OTHER_VALUES))
def test_a_type_in_which_ids_or_groups_cannot_be_recognized_is_refused(assign, name):
    before, after = OTHER_VALUES[name]
    assign(with_users(before, 0), split=BY_USER)
    with pytest.raises(ReproError, match=r"the group 'user' was .* and is now .*lineage=2"):
        assign(with_users(after, 100), split=BY_USER)

    split = Split(train=0.5, test=0.5, lineage=2)
    assign(pl.DataFrame({"id": before}), split=split)
    with pytest.raises(ReproError, match=r"the key was .* and is now .*lineage=3"):
        assign(pl.DataFrame({"id": after}), split=split)


def test_a_group_that_was_trained_on_is_not_tested_on_in_another_type(assign):
    split = TimeSplit(time="day", test=date(2026, 1, 2), group="user")
    days = [date(2026, 1, 1), date(2026, 1, 2), date(2026, 1, 2)]
    assign(with_users([1, 2, 3], 0).with_columns(day=pl.Series(days)), split=split)
    later = assign(with_users([4.0, 1.0, 3.0], 10).with_columns(day=pl.Series(days)), split=split)
    assert list(later.values()) == ["train", "gap", "test"]


def test_imported_folds_match_ids_of_another_type(assign, tmp_path):
    (tmp_path / "old.csv").write_text("id,fold\n0,test\n1,train\n")
    split = Split(train=0.5, test=0.5, start_from=FileSource("old", tmp_path / "old.csv"))
    assert assign([0.0, 1.0], split=split) == {0.0: "test", 1.0: "train"}
    with pytest.raises(ReproError, match="Int64 and is now String"):
        assign(["0", "1"], split=Split(k=2, start_from=split.start_from, lineage=2))


def test_the_ids_that_a_model_has_seen_are_matched_in_another_type():
    rows = pl.DataFrame({"id": [1.0, 1.5, 2.0]})
    assert ids.without(rows, pl.DataFrame({"id": [1]}), ["id"])["id"].to_list() == [1.5, 2.0]
    with pytest.raises(ReproError, match=r"in which 1\.5 would not stay the same"):
        ids.without(pl.DataFrame({"id": [1]}), rows, ["id"])


@settings(max_examples=60)
@given(st.integers(-(10**18), 10**18), st.integers(0, 18))
def test_a_decimal_converts_only_to_the_number_that_python_gives(digits, scale):
    value = Decimal(digits).scaleb(-scale)
    column = pl.Series([value], dtype=pl.Decimal(38, 18))
    as_float = float(value) if Decimal(repr(float(value))) == value else None
    assert conversion.exactly(column, pl.Float64()).item() == as_float
    assert conversion.exactly(column, pl.Int64()).item() == (None if value % 1 else int(value))


def test_only_a_midnight_converts_to_a_date():
    times = pl.Series([datetime(2026, 1, 1), datetime(2026, 1, 1, 12)])
    assert conversion.exactly(times, pl.Date()).to_list() == [date(2026, 1, 1), None]


@pytest.mark.parametrize("key", [["fold_group"], ["Fold_Group", "fold_group_"]])
def test_a_key_may_have_the_name_of_the_stored_group_column(assign, key):
    def rows(count):
        return with_users(NUMBERS[:count], 0).with_columns(**dict.fromkeys(key, pl.col("id")))

    first = assign(rows(10), split=BY_USER, key=key)
    assert first.items() < assign(rows(20), split=BY_USER, key=key).items()
