"""Each machine as vectors and bounds for a solver, and the fitted model that comes back.

Class pairs, folds, paths along C, calibration and kernel weights are set up here. Classes are
numbers from zero; nothing here imports scikit-learn.
"""
