"""Platt scaling: a sigmoid for each machine, fitted to scores on rows that it did not train on."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from widemargin.problems.formulations import Formulation, Machines, NuMargin, SoftMargin, Tasks
from widemargin.problems.training import Trainer
from widemargin.runtime.arrays import Array, Ragged
from widemargin.solvers.dual import Settings

FOLDS = 5
FEWEST_ROWS = 5  # of a class, to move the boundary
# Errors this small in the held-out scores are lost in the sigmoid's own sampling error.
INNER_TOL = 0.03
FLATTEST = 1e-6  # slope
MOST_NEWTON_STEPS = 100


def stratified_folds(classes: Array, shuffler: np.random.RandomState | None) -> Array:
    """A fold for each distinct row. They are sorted by class and already shuffled within it."""
    folds = np.arange(len(classes)) % FOLDS
    if shuffler is not None:
        folds = folds[np.lexsort((shuffler.random_sample(len(classes)), classes))]
    return folds


def inner_settings(settings: Settings) -> Settings:
    return replace(settings, tol=max(settings.tol, INNER_TOL), needs_proof=False)


def held_out_scores(
    trainer: Trainer, formulation: Formulation, tasks: Tasks, machines: Machines, folds: Array,
    settings: Settings,
) -> Array:  # fmt: skip
    """For each entry, the score of its machine when that is fitted without the entry's fold."""
    if isinstance(formulation, NuMargin):  # a fold may make nu infeasible; the same C never fails
        used = machines.usage > 0
        costs = np.abs(machines.coefficients[used]) / (machines.usage * tasks.weights)[used]
        support = tasks.rows.where(used)
        cost = support.total(costs) / np.maximum(support.sizes, 1)
        formulation, tasks = (
            SoftMargin(1.0),
            tasks._replace(weights=tasks.weights * tasks.rows.spread(cost)),
        )
    is_kept = folds[tasks.rows.items] != np.arange(FOLDS)[:, None]
    inner = Tasks.join([tasks.where(kept) for kept in is_kept])
    start = np.concatenate([machines.coefficients[kept] for kept in is_kept])
    settings = inner_settings(settings)
    fitted = trainer.fit(formulation, inner, settings, start)
    held_out = Ragged.chain([tasks.rows.where(~kept) for kept in is_kept])
    scores = np.empty(len(tasks.targets))
    scores[(~is_kept).nonzero()[1]] = trainer.scores(fitted, inner, held_out, settings)
    return scores


def calibrate(scores: Array, tasks: Tasks, copies: Array) -> Array:
    """A slope and an offset for each machine, which turn its score into log-odds.

    The targets are Platt's, pulled in from 0 and 1 as if by one more row of each class. The slope
    is always positive, so probabilities never reverse the order of the scores.
    """
    rows, is_positive = tasks.rows, tasks.targets > 0
    counts = copies[rows.items]
    positives, negatives = rows.total(counts * is_positive), rows.total(counts * ~is_positive)
    targets = np.where(
        is_positive,
        rows.spread((positives + 1) / (positives + 2)),
        rows.spread(1 / (negatives + 2)),
    )
    weights = tasks.weights / rows.spread(rows.total(tasks.weights))
    base_rate = rows.total(weights * targets).clip(1e-12, 1 - 1e-12)
    flat = np.stack([np.full(len(base_rate), FLATTEST), np.log(base_rate / (1 - base_rate))])
    fitted = _fit_sigmoids(
        rows, scores, targets, weights, np.stack([2 + 0 * base_rate, 0 * base_rate])
    )
    fitted = np.where(fitted[0] > FLATTEST, fitted, flat)
    # With too few rows, keep the boundary, and trust the margin as far as their number allows.
    fewest = np.minimum(rows.total(is_positive), rows.total(~is_positive))
    unfitted = np.stack([np.log1p(fewest.clip(min=1)), 0 * fewest])
    return np.where(fewest >= FEWEST_ROWS, fitted, unfitted)


def _fit_sigmoids(
    rows: Ragged, scores: Array, targets: Array, weights: Array, start: Array
) -> Array:
    """Newton's method on every machine's log loss at once. A step that fails is halved."""
    best, step, lowest = start, np.zeros(start.shape), np.full(start.shape[1], np.inf)
    for _ in range(MOST_NEWTON_STEPS):
        slope, offset = tried = best + step
        odds = rows.spread(slope) * scores + rows.spread(offset)
        loss = rows.total(
            weights * (np.log1p(np.exp(-np.abs(odds))) + odds.clip(min=0) - targets * odds)
        )
        chance = expit(odds)
        error, bend = weights * (targets - chance), weights * chance * (1 - chance)
        pull, push = rows.total(error * scores), rows.total(error)
        a, b, c = (rows.total(term) for term in (bend * scores * scores, bend * scores, bend))
        a, c = a * (1 + 1e-9) + 1e-15, c + 1e-15
        newton = np.stack([c * pull - b * push, a * push - b * pull]) / (a * c - b * b)
        is_better = loss <= lowest
        best, lowest = np.where(is_better, tried, best), np.minimum(loss, lowest)
        step = np.where(is_better, newton, step / 2)
        if np.abs(step).max() < 1e-3:
            break
    return best + step
