"""Scoring, decoding and training on Dask: on a cluster if there is a client, and else locally.

The data are a bag of (T, D) arrays, or a DataFrame with one row per step.
"""

try:
    import dask.dataframe  # noqa: F401
except ImportError as error:
    raise ImportError('hmmfast.dask needs Dask: pip install "hmmfast[dask]"') from error

from hmmfast.dask._jobs import fit, predict, score_sequences

__all__ = ["fit", "predict", "score_sequences"]
