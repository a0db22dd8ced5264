"""`widemargin train`: from a file to a tuned model, its score and its report."""

import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.cli import machines
from widemargin.cli.dataset import FEWEST_ROWS, Dataset, Note, dataset_of, read_whole
from widemargin.cli.describe import show
from widemargin.cli.messages import check_outputs, say
from widemargin.cli.options import Choices, Roles
from widemargin.cli.scores import Tally, in_words
from widemargin.cli.tuning import Tuning, fold_count, spread_order
from widemargin.estimators.preparation import Preparation
from widemargin.formats.reading import Reading
from widemargin.formats.saved import save
from widemargin.formats.table_model import TableModel
from widemargin.problems.diagnosis import diagnose
from widemargin.runtime.arrays import Array
from widemargin.runtime.extras import require

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 20_000
REFIT_ABOVE = 0.05  # a smaller share of the rows is not worth a second fit
ALREADY_TUNED = " Tuning found no better setting, so better data is the likelier gain."


def run(
    path: str, roles: Roles, choices: Choices, reading: Reading, *,
    output: str | None, report: str | None, as_json: bool, scheduler: str | None,
) -> None:  # fmt: skip
    check_outputs([output, report], spared=[path])
    if "-" in (output, report):
        raise ValueError("--output and --report each need a file's name.")
    if report:
        require("matplotlib", "plot")
    if choices.tuning_rows < FEWEST_ROWS:
        raise ValueError(f"--tuning-rows must be at least {FEWEST_ROWS}.")
    has_target = choices.machine != "one-class"
    if not has_target and (roles.target or roles.task or report):
        raise ValueError("A one-class machine has no --target, --task or --report.")
    notes: list[str] = []

    def note(text: str) -> None:
        notes.append(text)
        say(text)

    data: Dataset
    with ExitStack() as stack:
        if scheduler:
            from widemargin.cli import cluster

            stack.enter_context(cluster.connected(scheduler))
            data = cluster.dataset_on_workers(path, roles, reading, has_target, note)
        else:
            data = dataset_of(
                read_whole(path, roles, reading, note), roles, reading, has_target, note
            )
        training = Training(data, choices, note)
        model = training.final_model()
    model = replace(model, summary=training.summary | {"notes": notes}, missing=reading.missing)
    if output:
        save(model, output)
    lines = in_words(model.summary["held_out"], "held-out rows")
    show(model.summary, lines + [model.summary["advice"]] * has_target, as_json)
    say(f"Saved the model as {output}." if output else "Nothing is saved without --output.")
    if report:
        from widemargin.cli.report import write_report

        write_report(report, model, training)
        say(f"Wrote the report to {report}.")


class Training:
    """Tunes and fits on some of the rows, and scores on the `held_out` rest."""

    def __init__(self, data: Dataset, choices: Choices, note: Note) -> None:
        self.data, self._note, self._is_shown = data, note, sys.stderr.isatty()
        order = spread_order(data, np.arange(len(data.y)))
        count = min(int(HELD_OUT_SHARE * len(order)), MOST_HELD_OUT)
        self.rows, self.held_out = order[:-count], np.sort(order[-count:])
        self.sample = self.rows[: choices.tuning_rows]
        features = Preparation(data.inputs.kinds).fit(data.X[self.sample]).transform(data.X[:1])
        name = machines.choose(choices, data.rows, features.shape[1], note)
        self.estimator, fixed = machines.build(name, choices, data)
        self.summary: dict[str, Any] = {"rows": data.rows, "machine": name}
        if name == "one-class":
            self.model = self._fit(self.held_out)
            flagged = self.answers(self.held_out) < 0
            self.summary |= {"task": "outliers", "advice": ""}
            self.summary["held_out"] = {"rows": count, "flagged": float(flagged.mean())}
            return
        folds = fold_count(choices, len(self.sample))
        note(f"Tuning on {len(self.sample):,} rows, in {folds} folds.")
        self.tuning = Tuning(self.estimator, fixed, choices, data, self.sample, self._is_shown)
        self.estimator, best = self.tuning.best, self.tuning.best_params_
        chosen = ", ".join(
            f"{k}={v if isinstance(v, str) else format(v, '.4g')}" for k, v in best.items()
        )
        note(
            f"Best: {chosen} (cross-validated {self.tuning.scoring} {self.tuning.best_score_:.4f})."
        )
        self.model = self._fit(self.held_out)
        self.summary["task"] = "classification" if data.is_classification else "regression"
        self.summary["parameters"] = {
            k: v if isinstance(v, str) else float(v) for k, v in best.items()
        }
        self.summary["cross_validation"] = {self.tuning.scoring: self.tuning.best_score_}
        self._judge(fixed)

    def _fit(self, left_out: Array) -> TableModel:
        data = self.data
        preparation = Preparation(data.inputs.kinds).fit(
            data.X[np.delete(np.arange(len(data.y)), left_out)]
        )
        machine = clone(self.estimator).set_params(verbose=self._is_shown)
        machine.fit(*data.for_fit(preparation, left_out)).set_params(verbose=False)
        return TableModel(data.inputs, data.target, preparation, machine)

    def answers(self, rows: Array) -> Array:
        return self.model.answers(self.model.prepared(self.data.X[rows]))

    def _judge(self, fixed: set[str]) -> None:
        y, is_classification = self.data.y, self.data.is_classification
        guess = float(
            np.bincount(y[self.rows]).argmax() if is_classification else y[self.rows].mean()
        )
        scores = []
        for rows in (self.sample, self.held_out):
            tally = Tally(self.data.target, guess)
            tally.add(y[rows], self.answers(rows))
            scores.append(tally.scores())
        own, held = (s["accuracy" if is_classification else "r2"] for s in scores)
        baseline = scores[0].get("baseline_accuracy", 0.0)
        diagnosis = diagnose(own, held, baseline, machines.has_gamma(self.estimator))
        is_tuned = len(self.tuning.cv_results_["params"]) > 1 and not fixed & {"C", "gamma", "nu"}
        advice = str(diagnosis) + ALREADY_TUNED * (is_tuned and diagnosis.verdict != "neither")
        self.summary |= {"baseline_guess": guess, "held_out": scores[1]}
        self.summary |= {"diagnosis": asdict(diagnosis), "advice": advice}

    def final_model(self) -> TableModel:
        if len(self.held_out) <= REFIT_ABOVE * self.data.rows:
            return self.model
        self._note(f"The final model is fitted again on all {self.data.rows:,} rows.")
        return self._fit(self.held_out[:0])
