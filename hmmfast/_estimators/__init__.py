"""The estimators behind `hmmfast.base`, `hmm` and `vhmm`: the only users of scikit-learn."""
