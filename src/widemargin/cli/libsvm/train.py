"""`widemargin-svm-train`."""

import os
import sys

import numpy as np

from widemargin.cli.libsvm import fitting, shared
from widemargin.cli.libsvm.options import Options, parse
from widemargin.cli.messages import as_command, check_outputs, say
from widemargin.formats.libsvm_file import LARGEST_WHOLE
from widemargin.formats.sparse_text import BadLine, SparseRows


def main(arguments: list[str] | None = None) -> None:
    with as_command(prefix=""):
        options, (data, *outputs) = parse(arguments)
        output = outputs[0] if outputs else os.path.basename(data) + ".model"
        if len(outputs) > 1:
            raise ValueError(f"ERROR: {outputs[1]} is one file too many. Options come first.")
        if not options.folds:
            check_outputs([output], spared=[data])
        rows = SparseRows.join(shared.chunks_of(data))
        if not len(rows.lines):
            raise ValueError(f"ERROR: {data} has no rows")
        options.gamma = options.gamma or 1 / max(rows.X.shape[1] - 1, 1)
        if options.is_classifier:
            _check_classes(options, rows)
        lines: list[str] = []
        report = (lambda _: None) if options.is_quiet else lines.append
        if options.folds:
            lines += _cross_validate(options, rows, options.folds, report)
        else:
            file = fitting.fit(options, rows, report)
            with shared.failing_as("save model to file", output):
                file.write(output)
        sys.stdout.writelines(line + "\n" for line in lines)


def _check_classes(options: Options, rows: SparseRows) -> None:
    if (is_huge := np.abs(rows.labels[:, 0]) > LARGEST_WHOLE).any():
        raise BadLine(rows.lines[is_huge.argmax()], "a class label must fit in 32 bits")
    labels, sizes = np.unique(rows.labels.astype(np.int64), return_counts=True)
    for label in sorted(set(options.weights) - set(labels.tolist())):
        say(f"WARNING: class label {label} specified in weight is not found")
    if options.svm_type == "nu_svc" and options.nu > fitting.largest_nu(sizes):
        raise ValueError("ERROR: specified nu is infeasible")


def _cross_validate(
    options: Options, rows: SparseRows, folds: int, report: fitting.Report
) -> list[str]:
    if folds > len(rows.lines):
        say(
            f"WARNING: # folds ({folds}) > # data ({len(rows.lines)}). Will use # folds = # data "
            "instead (i.e., leave-one-out cross validation)"
        )
    scores = shared.Scores()
    scores.add(fitting.held_out_answers(options, rows, folds, report), rows.labels[:, 0])
    if not options.is_regression:
        return [f"Cross Validation Accuracy = {scores.percent_correct:g}%"]
    return [
        f"Cross Validation Mean squared error = {scores.mean_squared_error:g}",
        f"Cross Validation Squared correlation coefficient = {scores.squared_correlation:g}",
    ]
