"""Find calm and turbulent regimes in a CSV file of returns, and plot when each could be known.

Smoothed probabilities use later returns, so a backtest must use the filtered ones. The parameters
are fitted to the first part of the file alone for the same reason.
Needs `pip install pandas matplotlib`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hmmfast.hmm import GaussianHMM

SUMMARY = r"\s*((grand |sub)?totals?|sum|average|mean)\b"


def read_returns(path: Path, column: str | None) -> pd.Series:
    """The column, or the only numeric one. An empty cell is a missing return; a total is none."""
    header = path.read_text(errors="replace").strip().partition("\n")[0]
    table = pd.read_csv(path, sep=max(",;\t", key=header.count))
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError("its rows have more cells than its first line, which must be the header")
    table = table.dropna(how="all")
    for _, cells in table.astype(str).items():  # a label that recurs is a name, such as a ticker
        is_summary = cells.str.match(SUMMARY, case=False, na=False) & ~cells.duplicated(keep=False)
        table = table.drop(cells.index[is_summary], errors="ignore")
    numeric = list(table.select_dtypes("number").dropna(axis=1, how="all"))
    if column is None and len(numeric) == 1:
        column = numeric[0]
    if column not in numeric:
        raise ValueError(
            f"of its columns {list(table)}, those with nothing but plain numbers such as -1.5 "
            f"are {numeric}; --column must name one of them"
        )
    if not pd.isna(pd.to_numeric(column, errors="coerce")):
        raise ValueError(f"its first line must be a header, but has the number {column}")
    if table[column].count() < 20:
        raise ValueError("it has fewer than 20 returns")
    *others, last = table[column].dropna()
    if last != 0 and np.isclose(last, sum(others), rtol=1e-6, atol=0):
        raise ValueError("its last row is the sum of the others; remove it, or label it 'total'")
    return table[column]


def plot(returns: pd.Series, filtered: np.ndarray, smoothed: np.ndarray, n_fitted: int) -> Figure:
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    above.plot(returns.to_numpy(), color="black", linewidth=0.5)
    above.set_ylabel(returns.name, parse_math=False)
    below.fill_between(range(len(smoothed)), smoothed, alpha=0.3, label="smoothed: with hindsight")
    below.plot(filtered, color="tab:red", linewidth=0.6, label="filtered: known at the time")
    for axes in above, below:
        boundary = axes.axvline(n_fitted, color="grey", linestyle="--")
    boundary.set_label("end of the training data")
    below.set(xlabel="row", ylabel="P(turbulent)", xlim=(0, len(returns)))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "csv", type=Path, help="with a header, and one row per period, oldest first"
    )
    parser.add_argument("--column", help="the returns, if several columns hold numbers")
    parser.add_argument("--plot", type=Path, default="regimes.png", help="default: %(default)s")
    options = parser.parse_args()
    try:
        returns = read_returns(options.csv, options.column)
        X, n_fitted = returns.to_numpy()[:, None], len(returns) * 3 // 4
        model = GaussianHMM(2, missing="marginalize", random_state=0)
        model.fit(X[:n_fitted])
        deviations = np.sqrt(model.covars_.ravel())
        calm, turbulent = deviations.argsort()
        filtered, smoothed = (f(X)[:, turbulent] for f in (model.filter_proba, model.predict_proba))
    except (OSError, ValueError) as error:
        sys.exit(f"Can't use {options.csv}: {error}")

    for name, k in ("calm", calm), ("turbulent", turbulent):
        print(
            f"{name}: mean {model.means_[k, 0]:.3g}, deviation {deviations[k]:.3g}, "
            f"self-transition {model.transmat_[k, k]:.3f}"
        )
    changed = np.mean((filtered > 0.5) != (smoothed > 0.5))
    print(f"hindsight changes the likelier regime in {changed:.1%} of the periods")
    print(f"P(turbulent) in the next period: {model.forecast(X).probs[0, turbulent]:.2f}")
    plot(returns, filtered, smoothed, n_fitted).savefig(options.plot)


if __name__ == "__main__":
    main()
