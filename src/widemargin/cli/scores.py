"""A model's scores beside a trivial baseline's, added up a chunk at a time."""

from typing import Any

import numpy as np

from widemargin.formats.schema import Column
from widemargin.runtime.arrays import Array


class Tally:
    """`guess` is the baseline's one answer: a class's code or a value; by default the best."""

    def __init__(self, target: Column, guess: float | None = None) -> None:
        self._labels, self._guess = target.labels, guess
        # The last row is for labels that training never saw, whose code is -1.
        self._confusion = np.zeros((len(self._labels) + 1, len(self._labels)), np.int64)
        self._origin: float | None = None
        self._sums = np.zeros(4)
        self.rows = 0

    def add(self, truth: Array, answers: Array) -> None:
        self.rows += len(truth)
        if self._labels:
            np.add.at(self._confusion, (truth.astype(np.int64), answers), 1)
        elif len(truth):
            self._origin = float(truth[0]) if self._origin is None else self._origin
            errors, shifted = truth - answers, truth - self._origin  # so that no offset cancels
            self._sums += errors @ errors, np.abs(errors).sum(), shifted.sum(), shifted @ shifted

    def scores(self) -> dict[str, Any]:
        return {"rows": self.rows} | (self._of_classes() if self._labels else self._of_values())

    def _of_classes(self) -> dict[str, Any]:
        right, totals = self._confusion.diagonal(), self._confusion.sum(axis=1)
        guess = int(totals[:-1].argmax() if self._guess is None else self._guess)
        seen = totals[:-1] > 0
        return {
            "accuracy": float(right.sum() / self.rows),
            "balanced_accuracy": float(
                (right[seen] / totals[:-1][seen]).sum() / max(seen.sum(), 1)
            ),
            "baseline_accuracy": float(totals[guess] / self.rows),
            "baseline_answer": self._labels[guess],
            "labels": self._labels,
            "confusion": self._confusion[:-1].tolist(),
            "unknown_labels": int(totals[-1]),
        }

    def _of_values(self) -> dict[str, Any]:
        squared, absolute, mean, square = (self._sums / self.rows).tolist()
        variance, mean = max(square - mean * mean, 0.0), mean + (self._origin or 0.0)
        guess = mean if self._guess is None else self._guess
        return {
            "r2": 1 - squared / variance if variance else float(not squared),
            "rmse": squared**0.5,
            "mean_absolute_error": absolute,
            "baseline_rmse": (variance + (mean - guess) ** 2) ** 0.5,
            "baseline_answer": guess,
        }


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def in_words(scores: dict[str, Any], rows: str) -> list[str]:
    if "flagged" in scores:
        return [f"Outliers: {scores['flagged']:.1%} of {scores['rows']:,} {rows}."]
    if "r2" in scores:
        return [
            f"R² {scores['r2']:.4f} on {scores['rows']:,} {rows}: root mean squared error "
            f"{_amount(scores['rmse'])}, "
            f"mean absolute error {_amount(scores['mean_absolute_error'])}.",
            f"Baseline: always answering {_amount(scores['baseline_answer'])} has a root mean "
            f"squared error of {_amount(scores['baseline_rmse'])}.",
        ]
    unknown = f"{scores['unknown_labels']:,} rows have a label that the model does not know."
    return [
        f"Accuracy {scores['accuracy']:.2%} on {scores['rows']:,} {rows}; "
        f"balanced accuracy {scores['balanced_accuracy']:.2%}.",
        f"Baseline: always answering {scores['baseline_answer']!r} gives "
        f"{scores['baseline_accuracy']:.2%}.",
        *[unknown] * bool(scores["unknown_labels"]),
    ]
