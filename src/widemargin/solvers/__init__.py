"""Optimisation: arrays in; a solution and its certificate out. No labels, no scikit-learn."""
