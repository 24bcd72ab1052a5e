import numpy as np
import pyarrow as pa
import pytest

from lmgnn.data.features import Features, read_columns
from lmgnn.errors import UserError
from lmgnn.io.tables.table import Table


def read(**columns):
    return Features.scale(
        read_columns(Table("t.csv", pa.table(columns)), list(columns), "data.node_features")
    )


def test_columns_are_standardised_and_indicators_kept():
    features = read(
        year=["2019", " 2020", "2.021e3"], same=[10**9] * 3, pair=[[0, 1e-9], [1, 2e-9], [1, 3e-9]]
    )
    expected = [[-1.2247, 0, 0, -1.2247], [0, 0, 1, 0], [1.2247, 0, 1, 1.2247]]
    np.testing.assert_allclose(features.values, expected, atol=1e-3)
    np.testing.assert_allclose(
        (features.values * features.scaling[1] + features.scaling[0])[:, 0], [2019, 2020, 2021], atol=0.01
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "1,5"], "row 2: x is '1,5', not a number"),
        (["1", ""], "row 2: x is empty"),
        ([1.0, float("inf")], "row 2: x is inf"),
        ([[1, 2], [3]], "row 2: x does not have 2 numbers"),
        ([[1, 2], [3, None]], "row 2"),
    ],
)
def test_a_cell_that_is_no_number_is_named(cells, message):
    with pytest.raises(UserError, match=message):
        read(x=cells)


@pytest.mark.parametrize(
    "form",
    ["{}, {}, {}", "[{}, {}, {}]", "[ {}  {}\n {}]", "{} {} {}", "{};{};{}", "{},{},{}", "({}, {}, {})"],
)
def test_a_vector_in_a_cell(form):
    rows = [[0.5, 0, 2], [1.5, -1, 3e-5]]
    assert read(x=[form.format(*row) for row in rows]).values.tolist() == read(x=rows).values.tolist()


@pytest.mark.parametrize("cells", [["1,5", "2,25"], ["1,234.5", "2,000.0"], ["1 234", "12 000"]])
def test_a_number_with_a_comma_or_a_space_is_no_vector(cells):
    with pytest.raises(UserError, match="not a number written like"):
        read(x=cells)


USUAL = {
    "ages": np.arange(500) % 60 + 18.0,
    "few": np.arange(20.0),
    "flags": np.arange(500) % 2.0,
    "mostly zero": np.r_[np.zeros(480), np.arange(20) % 5],
}


@pytest.mark.parametrize("outliers", [[999_999], [-1e30], [9999, 999_999], [999_999] * 5])
@pytest.mark.parametrize("name", ["ages", "few", "mostly zero"])
def test_outliers_do_not_erase_a_column(name, outliers):
    values = read(x=np.r_[USUAL[name], outliers]).values[:, 0].astype(float)
    assert np.ptp(values[: -len(outliers)]) > 0.2
    assert len(np.unique(values)) == len({*USUAL[name], *outliers})


def test_an_outlier_does_not_erase_flags():
    assert np.ptp(read(x=np.r_[USUAL["flags"], 999_999]).values[:-1]) > 0.5


def test_a_column_without_dominant_outliers_stays_linear():
    random = np.random.default_rng(0)
    for x in (random.lognormal(size=2000), np.r_[random.normal(0, 0.01, 600), random.normal(100, 10, 400)]):
        np.testing.assert_allclose(read(x=x).values[:, 0], (x - x.mean()) / x.std(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("usual", "outliers"),
    [
        (np.arange(400) % 62 + 18, 1000 * np.arange(30, 54)),
        (np.arange(400) % 2, [9999, 88_888, 99_999, 999_999]),
        (np.arange(400) % 5 + 1, [9999, 88_888, 99_999, 999_999]),
        (np.arange(39_999) % 2, [999_999]),
    ],
)
def test_outliers_that_are_many_among_the_distinct_values(usual, outliers):
    assert np.ptp(read(x=np.r_[usual, outliers]).values[: len(usual)].astype(float)) > 0.3
