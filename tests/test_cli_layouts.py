"""Separators and headers of CSV files: the right values, a note or a question."""

import io

import numpy as np
import pytest
from command import categorical, expected, gaussian, write

import hmmfast

X = [[20.5, 60.5], [-1.25, 3], [2, 7.5]]


def rows(form, separator="\n"):
    return "".join(form.format(*row, n=n) + separator for n, row in enumerate(X, 1))


def savetxt(fmt, **settings):
    np.savetxt(text := io.StringIO(), X, fmt, **settings)
    return text.getvalue()


YFINANCE = "Price,Close,Open\nTicker,AAPL,AAPL\nDate,,\n" + rows("2024-01-0{n},{},{}")
#: The content, and the columns that a model fitted on it remembers.
LAYOUTS = {
    "a trailing separator": ("x;y\n" + rows("{};{};"), ["x", "y"]),
    "two trailing tabs": ("x\ty\n" + rows("{}\t{}\t\t"), ["x", "y"]),
    "trailing after a counter": ("index;x;y\n" + rows("{n};{};{};"), ["x", "y"]),
    "trailing with no header": (rows("{},{},"), None),
    "R's row names": ('"x" "y"\n' + rows('"{n}" {} {}'), ["x", "y"]),
    "R's row names, unquoted": ("x\ty\n" + rows("r{n}\t{}\t{}"), ["x", "y"]),
    "R's row names and an empty column": ('"x";"y";"z"\n' + rows('"{n}";{};{};'), ["x", "y"]),
    "aligned": (savetxt("%10.4f"), None),
    "aligned on the left": (savetxt("%-10.4f"), None),
    "aligned under a comment": (savetxt("%10.4f", header="x y"), ["x", "y"]),
    "a comment as the header": (savetxt("%.3f", header="x,y", delimiter=","), ["x", "y"]),
    "a space after each comma": ("My own title\nx, y\n" + rows("{}, {}"), ["x", "y"]),
    "wavelengths": ("date,450,550\n" + rows("2024-01-0{n},{},{}"), ["450", "550"]),
    "dates with no header": (rows("2024-01-0{n},{},{}"), ["2", "3"]),
    "bars in cells": ("protein,x,y\n" + rows("sp|P6990{n}|HBA,{},{}"), ["x", "y"]),
    "bars in cells, no header": (rows("sp|P6990{n}|HBA,{},{}"), ["2", "3"]),
    "semicolons in cells": ("x,y,note\n" + rows('{},{},"ok; checked"'), ["x", "y"]),
    "tabs around an empty column": (rows("{}\t\t{}"), ["1", "3"]),
    "spaces in cells between tabs": (rows("trial 7\t{}\t{}"), ["2", "3"]),
    "decimal commas after text": (rows("a;b;c;d;{};{:.1f}").replace(".", ","), ["5", "6"]),
    "aligned decimal commas": (savetxt("%10.4f").replace(".", ","), None),
    "commas in cells": ("x;y;note\n" + rows("{};{};a, b, c, d"), ["x", "y"]),
    "yfinance": (YFINANCE, ["Close", "Open"]),
    "yfinance, two tickers": (
        YFINANCE.replace("Open", "Close").replace("AAPL\n", "MSFT\n"),
        ["AAPL", "MSFT"],
    ),
}


@pytest.mark.parametrize("form", LAYOUTS)
def test_fit_and_score_read_the_same_values(run, form):
    content, columns = LAYOUTS[form]
    write("d.txt", content)
    run("fit d.txt --states 1 -o new.json")
    fitted = hmmfast.load("new.json")
    assert getattr(fitted, "columns_", None) == columns
    assert fitted.means_[0] == pytest.approx(np.mean(X, axis=0))
    model = gaussian(columns=columns)
    assert run("score d.txt -m m.json").scores == expected(model, d=X)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (LAYOUTS["R's row names"][0], "R's row names"),
        (LAYOUTS["wavelengths"][0], "row 1 is taken as the header"),
        (YFINANCE, "rows 1 to 3 are taken as one header"),
        ("x\n1.50%\n2.25%\n", "1.50% is 1.50"),
        ("T\nH\nH\nH\n", "row 1 is taken as the header; if it is data, pass --header 0"),
    ],
)
def test_a_guess_that_changes_the_meaning_is_said(run, content, note):
    write("d.csv", content)
    assert note in run("fit d.csv --states 1 -o m.json").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("10,25\n11,5\n12\n", "'10,25' could be one number or two; pass --decimal"),
        ("450,550\n" + rows("{},{}"), "row 1: this could be a header or data"),
        ("sample,450,550\n" + rows("s{n},{},{}"), "row 1: this could be a header or data"),
        ("x,y\n#DIV/0!,1\n" + rows("{},{}"), "row 2, column 'x': '#DIV/0!' is not a number"),
        ("x\n#REF!\n1.5\n2.5\n", "row 2, column 'x': '#REF!' is not a number"),
        ("#DIV/0!,1\n" + rows("{},{}"), "row 1, column '1': '#DIV/0!' is not a number"),
        ("x,y\n(1.5),(2)\n" + rows("{},{}"), "row 2, column 'x': '(1.5)' is not a number"),
        ("x,y\n1.5,oops\n" + rows("{},{}"), "row 2, column 'y': 'oops' is not a number"),
    ],
)
def test_fit_stops_and_names_the_cause(run, content, message):
    write("d.csv", content)
    assert message in run.error("fit d.csv --states 1 -o m.json")


def test_a_model_or_an_option_settles_the_decimal_mark(run):
    write("d.csv", "10,25\n11,5\n")
    two, one = gaussian(columns=None), gaussian("x.json", columns=["x"])
    assert run("score d.csv -m m.json").scores == expected(two, d=[[10, 25], [11, 5]])
    assert run("score d.csv -m x.json --decimal comma").scores == expected(one, d=[10.25, 11.5])
    for option in "--decimal point", "--separator ,":
        assert "2 steps of 1, 2" in run(f"fit d.csv --states 1 -o new.json {option}").err


@pytest.mark.parametrize("columns", [None, ["toss"], ["T"]])
@pytest.mark.parametrize("header", ["", "toss\n"])
def test_the_model_s_symbols_are_no_header(run, header, columns):
    model = categorical(alphabet="HT", columns_=["toss"] if header and columns else columns)
    write("d.csv", header + "T\nH\nH\nH\n")
    assert run("score d.csv -m m.json").scores == expected(model, d=[1, 0, 0, 0])


def test_a_lone_column_may_hold_a_separator(run):
    model = categorical(alphabet=["a|b", "a|c"], columns_=["pair"])
    write("d.csv", "pair\na|b\na|c\n")
    assert run("score d.csv -m m.json").scores == expected(model, d=[0, 1])


def test_an_empty_cell_between_single_spaces(run):
    model = gaussian()
    write("d.txt", "x y z\n2.5 1 3\n0.5 2 3\n1.5  3\n")
    assert run("score d.txt -m m.json").scores == expected(
        model, d=[[2.5, 1], [0.5, 2], [1.5, np.nan]]
    )


def test_aligned_columns_across_blocks(run, tiny_blocks):
    model, values = gaussian(), np.random.default_rng(0).normal(0, 9, (30_000, 2)).round(4)
    np.savetxt("d.txt", values, "%10.4f")
    assert run("score d.txt -m m.json").scores == expected(model, d=values)


@pytest.mark.parametrize(
    ("name", "separator"), [("tab", "\t"), (r"\t", "\t"), ("space", "   "), (":", ":")]
)
def test_the_separator_can_be_named(run, name, separator):
    model = gaussian()
    write("d.csv", ("x_y_a;b\n" + rows("{}_{}_c;d")).replace("_", separator))
    assert run(f"score d.csv -m m.json --separator {name}").scores == expected(model, d=X)
    assert "--separator takes one" in run.error("score d.csv -m m.json --separator tabs")
