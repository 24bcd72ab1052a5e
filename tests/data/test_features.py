import numpy as np
import pyarrow as pa
import pytest

from lmgnn.data.features import Features, read_columns
from lmgnn.data.table import Table
from lmgnn.errors import UserError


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
