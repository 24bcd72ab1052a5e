"""Label columns as people have them."""

import re

import numpy as np
import pyarrow as pa
import pytest

from lmgnn.errors import UserError
from tests.support import dataset_of

RANDOM = np.random.default_rng(0)


def read(labels, split=None, **data):
    nodes = {"id": np.arange(len(labels)), "label": list(labels)} | (
        {} if split is None else {"split": split}
    )
    return dataset_of(nodes, {"src": [0], "dst": [1]}, **data)


def labelled(data):
    return len(data.train) + len(data.valid) + len(data.test)


def refused(message, labels, **data):
    with pytest.raises(UserError, match=re.escape(message)):
        read(labels, **data)


@pytest.mark.parametrize("cell", ["NaN", "nan", "NULL", "null", "\\N", "#N/A", "<NA>", " NULL "])
def test_cells_that_can_only_be_missing(cell):
    data = read(["a", "b", cell] * 20)
    assert (sorted(data.classes.to_pylist()), labelled(data)) == (["a", "b"], 40)
    assert len(read(["a", "b", cell] * 20, unlabelled=[]).classes) == 3


@pytest.mark.parametrize(
    ("classes", "cell"),
    [
        ("ab", "NA"),
        ("ab", "Unknown"),
        ("ab", "?"),
        ("ab", "none"),
        ("01", "n/a"),
        ("012", "-1"),
        ([0, 1], -1),
        ([0.0, 1.0], -1.0),
        ([1, 2], -999),
    ],
)
def test_cells_that_might_be_names_stop_the_run_until_a_setting_decides(classes, cell):
    labels = [*classes, cell] * 20
    refused("data.unlabelled=", labels)
    refused("data.unlabelled=", labels, unlabelled="mistyped")
    assert labelled(read(labels, unlabelled=cell)) == 20 * len(classes)
    assert len(read(labels, unlabelled=[]).classes) == len(classes) + 1


def test_na_can_be_a_name_while_null_is_missing():
    refused("If it is a label, set data.unlabelled=NULL.", labels := ["EU", "NA", "NULL"] * 20)
    assert sorted(read(labels, unlabelled="NULL").classes.to_pylist()) == ["EU", "NA"]


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0, 1, 2]])
def test_minus_one_is_a_class_where_it_has_a_counterpart(labels):
    assert read(labels * 20).classes.to_pylist() == labels


def test_hidden_test_labels():
    labels, split = [0, 1] * 15 + [-1] * 10, ["train"] * 20 + ["valid"] * 10 + ["test"] * 10
    refused("data.unlabelled=-1", labels, split=split)
    assert len(read(labels, split, unlabelled=-1).test) == 0
    assert len(read(labels, split[:30] + ["none"] * 10).classes) == 2  # outside the split they decide nothing


def test_missing_measurements():
    values = [f"{each:.2f}" for each in RANDOM.uniform(1, 9, 60)]
    data = read([*values, *["NA", "?", "NULL"] * 50])
    assert data.regression and labelled(data) == 60
    refused("data.unlabelled=-999", [*values, *["-999"] * 9])
    assert labelled(read([*values, *["-999"] * 9], unlabelled=-999)) == 60


def test_a_missing_cell_among_several_labels_is_not_all_negative():
    split = ["train"] * 8 + ["valid"] * 4
    data = read(["a;b", "b", "", "NULL"] * 3, split, label_separator=";")
    assert data.train.rows.tolist() == [0, 1, 2, 4, 5, 6]


def test_one_and_one_point_zero_are_one_class():
    assert read(["0", "1", "0.0", "1.0", "2.00"] * 10).classes.to_pylist() == ["0", "1", "2"]
    assert read(["01", "1", "1.1", "1.10"] * 10).classes.to_pylist() == ["01", "1", "1.1", "1.10"]


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.normal(5000, 1000, 600).round(),
        37 * np.arange(1, 21) ** 2,
        RANDOM.integers(18, 90, 3000),
        RANDOM.normal(40, 6, 3000).round(),
        RANDOM.lognormal(2, 1.5, 3000).round(),
        RANDOM.lognormal(5, 0.5, 3000).round() * 1000,
        RANDOM.integers(10, 50, 3000) / 10,
    ],
    ids=["prices", "few rows", "ages", "bell", "counts", "thousands", "tenths"],
)
@pytest.mark.parametrize("form", [float, "{:g}".format])
def test_measurements_are_regression_even_as_whole_numbers(values, form):
    assert read(map_list(form, values)).regression


def map_list(form, values):
    return [form(each) for each in values]


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.integers(1, 6, 500),
        RANDOM.integers(172, size=5000),
        RANDOM.choice(47, 5000, p=RANDOM.dirichlet(np.ones(47) / 2)),
        RANDOM.choice(RANDOM.choice(np.arange(1000, 9999), 30), 2000),
        [f"{each:05}" for each in RANDOM.integers(100, 200, 2000)],
        np.arange(40).repeat(np.arange(200, 0, -5)),
    ],
    ids=["stars", "many", "uneven", "codes", "zeros first", "by frequency"],
)
def test_numbered_classes_stay_classes(values):
    assert not read(values).regression


def test_whole_numbers_that_could_be_either_stop_the_run():
    refused("data.regression=true", values := RANDOM.integers(1990, 2020, 2000))
    assert read(values, regression=True).regression and len(read(values, regression=False).classes) == 30


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"kettle{n}" for n in range(20)], "looks like names or ids"),
        (list(range(200)), "looks like names or ids"),
        ([f"{n % 70},{n % 7}5" for n in range(300)], "write them like 1234.5"),
        *(
            (
                [
                    sep.join(RANDOM.choice(list("abcde"), RANDOM.integers(1, 4), replace=False))
                    for _ in range(200)
                ],
                f"data.label_separator='{sep}'",
            )
            for sep in (";", "|", ",", " ")
        ),
        (["a", "b", "c", "a; b"] * 10, "data.label_separator=';'"),
    ],
)
def test_classes_that_are_something_else_stop_the_run(labels, message):
    refused(message, labels)
    assert len(read(labels, exact_labels=True).classes) > 3


@pytest.mark.parametrize(
    "classes",
    [
        ["very good", "good", "neutral", "bad", "very bad"],
        ["Books|Crime", "Books|Travel", "Music|Jazz", "Music|Rock"],
        ["Toys, Games", "Home, Garden", "Tools"],
        ["[removed]", "[deleted]", "[kept]"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
    ],
)
def test_names_with_separators_or_brackets_stay_names(classes):
    data = read(classes * 20)
    assert sorted(data.classes.to_pylist()) == sorted(classes) and not data.multilabel


def test_held_out_labels_that_training_never_has_stop_the_run():
    split = ["train"] * 20 + ["valid"] * 6 + ["test"] * 6
    refused(
        "6 of the 6 test labels, such as 'cats', never",
        ["cat", "dog"] * 13 + ["cats", "dogs"] * 3,
        split=split,
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["['metal']", "['metal', 'sharp, very']", "['wood']"],
        ['["metal"]', '["metal","sharp, very"]', '["wood"]'],
        ["['metal']", "['metal' 'sharp, very']", "['wood']"],
        ["{metal}", '{metal,"sharp, very"}', "{wood}"],
        ["('metal',)", "('metal', 'sharp, very')", "('wood',)"],
    ],
)
@pytest.mark.parametrize("separator", [None, ","])
def test_a_list_in_a_text_cell(cells, separator):
    data = read([*cells, ""] * 10, label_separator=separator)
    assert data.classes.to_pylist() == ["metal", "sharp, very", "wood"]
    assert {tuple(row) for row in data.train.labels.tolist()} == {(1, 0, 0), (1, 1, 0), (0, 0, 1)}


@pytest.mark.parametrize(
    ("common", "rare", "chosen", "positive"),
    [
        ("legit", "fraud", None, "fraud"),
        ("ham", "spam", None, "spam"),
        ("1", "0", None, "1"),
        (1, -1, None, 1),
        (True, False, None, True),
        ("Yes", "No", None, "Yes"),
        ("TRUE", "unsure", None, "TRUE"),
        ("legit", "fraud", "legit", "legit"),
        (1.0, 0.0, 0, 0.0),
        (True, False, False, False),
    ],
)
def test_the_positive_class(common, rare, chosen, positive):
    data = read([common] * 45 + [rare] * 15, positive=chosen)
    assert data.classes[1].as_py() == positive
    assert any(f"The positive class is {positive!r}" in note for note in data.describe())


def test_a_positive_class_that_is_none_is_refused():
    refused("data.positive is 'c', but the classes are 'a' and 'b'", list("ab" * 20), positive="c")
    refused("one of two classes", list("abc" * 20), positive="c")


@pytest.mark.parametrize(
    "cells",
    [
        ['c("a", "b")', "a", "character(0)"],
        ["{'a', 'b'}", "{'a'}", "set()"],
        ["<a><b>", "<a>", ""],
    ],
)
def test_lists_as_r_python_and_stack_exchange_print_them(cells):
    data = read(cells * 6, ["train"] * 12 + ["valid"] * 6)
    assert data.train.labels.tolist() == [[1, 1], [1, 0], [0, 0]] * 4


def test_bins_are_classes():
    assert len(read(["[0, 9]", "[10, 19]", "[20,29]"] * 20).classes) == 3


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["[1.0, 0.0]", "[0.0, 1.0]"] * 20, "rows of 0 and 1"),
        (["[1. 0. 0.]", "[0. 1. 0.]"] * 20, "rows of 0 and 1"),
        (["[True, False]", "[False, True]"] * 20, "rows of 0 and 1"),
        (RANDOM.random((60, 2)).tolist(), "rows of measurements"),
        ([":Person", ":Person:Actor", ":Actor"] * 20, "data.label_separator=':'"),
        (["True", "False", "1", "0"] * 20, "spell them alike"),
        ([*RANDOM.normal(size=80), *[-999] * 20], "data.unlabelled=-999"),
        ([*RANDOM.normal(50, 5, size=80), 999_999], "data.unlabelled=999999"),
        (RANDOM.integers(1, 301, 2000), "data.regression=true"),
        (RANDOM.integers(101, size=600), "data.regression=true"),
    ],
)
def test_labels_that_would_be_misread(labels, message):
    refused(message, labels)


def test_codes_are_not_measurements():
    nodes, edges = {"id": range(3000)}, {"src": [0], "dst": [1]}
    codes = RANDOM.integers(100, 160, 3000)
    assert len(dataset_of(nodes | {"label": pa.array(codes).dictionary_encode()}, edges).classes) == 60
    with pytest.raises(UserError, match="measurements or classes"):
        dataset_of(nodes | {"statusId": codes}, edges, label="statusId")
