"""`widemargin-svm-train`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

import widemargin
from widemargin.cli.libsvm import shared
from widemargin.cli.libsvm.shared import whole
from widemargin.cli.messages import as_command, check_outputs, say
from widemargin.formats.libsvm_file import DENSITY_MARKS, KERNELS, MACHINES, LibsvmFile
from widemargin.formats.sparse_text import BadLine, SparseRows, narrowed
from widemargin.runtime.arrays import Array, bounds_of

USAGE = """\
Usage: widemargin-svm-train [options] training_set_file [model_file]
options:
-s N : the machine (default 0)
    0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t N : the kernel (default 2)
    0 u.v, 1 (gamma u.v + coef0)^degree, 2 exp(-gamma |u-v|^2), 3 tanh(gamma u.v + coef0),
    4 precomputed
-d degree (default 3)
-g gamma (default 1 / the largest feature index)
-r coef0 (default 0)
-c C, for machines 0, 3 and 4 (default 1)
-n nu, for machines 1, 2 and 4 (default 0.5)
-p epsilon, for machine 3 (default 0.1)
-m the kernel cache in MB (default a quarter of the memory)
-e the stopping tolerance (default 0.001)
-h 0|1 : shrinking (default 1)
-b 0|1 : also fit probabilities (default 0)
-wLABEL weight : multiplies C for that label, in machine 0
-v n : n-fold cross-validation, which writes no model
-q : print nothing but the cross-validation's result
"""
KINDS = dict.fromkeys("stdhbv", (whole,)) | dict.fromkeys("grcnpmew", (float,)) | {"q": ()}
INNER_FOLDS = 5


@dataclass
class Options:
    """Named by their flags."""

    s: int = 0
    t: int = 2
    d: int = 3
    g: float = 0.0
    r: float = 0.0
    c: float = 1.0
    n: float = 0.5
    p: float = 0.1
    m: float | None = None
    e: float = 0.001
    h: int = 1
    b: int = 0
    v: int | None = None
    q: bool = False
    weights: dict[int, float] = field(default_factory=dict)

    def check(self) -> None:
        faults = {
            "unknown svm type": self.s not in range(len(MACHINES)),
            "unknown kernel type": self.t not in range(len(KERNELS)),
            "gamma < 0": self.t in (1, 2, 3) and not self.g >= 0,
            "degree of polynomial kernel < 0": self.t == 1 and self.d < 0,
            "cache_size <= 0": self.m is not None and not self.m > 0,
            "eps <= 0": not self.e > 0,
            "C <= 0": self.s in (0, 3, 4) and not self.c > 0,
            "nu <= 0 or nu > 1": self.s in (1, 2, 4) and not 0 < self.n <= 1,
            "p < 0": self.s == 3 and not self.p >= 0,
            "shrinking != 0 and shrinking != 1": self.h not in (0, 1),
            "probability != 0 and probability != 1": self.b not in (0, 1),
        }
        for fault in filter(faults.__getitem__, faults):
            raise ValueError(f"ERROR: {fault}")


def main(arguments: list[str] | None = None) -> None:
    with as_command(prefix=""):
        flags, paths = shared.parse_flags(arguments, KINDS, USAGE)  # type: ignore[arg-type]
        options = Options()
        for flag, values in flags:
            if flag[0] != "w":
                setattr(options, flag[0], values[0] if values else True)
            elif not flag[1:].lstrip("+-").isdecimal():
                shared.usage_exit(USAGE, f"-{flag} needs a whole number after the w")
            else:
                options.weights[int(flag[1:])] = options.weights.get(int(flag[1:]), 1) * values[0]
        if not paths:
            shared.usage_exit(USAGE)
        if options.v is not None and options.v < 2:
            shared.usage_exit(USAGE, "n-fold cross validation: n must >= 2")
        options.check()
        _run(
            options, paths[0], paths[1] if len(paths) > 1 else os.path.basename(paths[0]) + ".model"
        )


def _run(options: Options, data: str, output: str) -> None:
    if not options.v:
        check_outputs([output], spared=[data])
    rows = SparseRows.join(shared.chunks_of(data))
    if not len(rows.lines):
        raise ValueError(f"ERROR: {data} has no rows")
    options.g = options.g or 1 / max(rows.X.shape[1] - 1, 1)
    if options.s < 2:
        if (is_huge := np.abs(rows.labels[:, 0]) >= 2**31).any():
            raise BadLine(rows.lines[is_huge.argmax()], "a class label must fit in 32 bits")
        labels, counts = np.unique(rows.labels.astype(np.int64), return_counts=True)
        for label in set(options.weights) - set(labels.tolist()):
            say(f"WARNING: class label {label} specified in weight is not found")
        if options.s == 1 and options.n * (counts.min() + counts.max()) / 2 > counts.min():
            raise ValueError("ERROR: specified nu is infeasible")
    if not options.v:
        file, lines = _fit(options, rows)
        print(*lines * (not options.q), sep="\n", end="\n" * (not options.q))
        with shared.failing_as("save model to file", output):
            file.write(output)
        return
    if options.v > len(rows.lines):
        say(
            f"WARNING: # folds ({options.v}) > # data ({len(rows.lines)}). Will use # folds = # data instead (i.e., leave-one-out cross validation)"
        )
    scores = shared.Scores()
    scores.add(_held_out_answers(options, rows, options.v), rows.labels[:, 0])
    if options.s < 3:
        print(f"Cross Validation Accuracy = {scores.percent_correct:g}%")
    else:
        print(f"Cross Validation Mean squared error = {scores.mean_squared_error:g}")
        print(f"Cross Validation Squared correlation coefficient = {scores.squared_correlation:g}")


def _held_out_answers(options: Options, rows: SparseRows, count: int) -> Array:
    if len(rows.lines) < 2:
        raise ValueError("ERROR: cross validation needs two rows")
    options = replace(options, b=options.b * (options.s < 2))
    order = np.random.default_rng(0).permutation(len(rows.lines))
    if options.s < 2:
        order = order[rows.labels[order, 0].argsort(kind="stable")]
    answers = np.empty(len(order))
    for fold in range(min(count, len(order))):
        held = order[fold::count]
        file, _ = _fit(options, rows.take(np.delete(np.arange(len(order)), held)))
        answers[held] = shared.Predictor(file, bool(options.b))(rows.take(held))[0]
    return answers


def _fit(options: Options, rows: SparseRows) -> tuple[LibsvmFile, list[str]]:
    """The model, and the lines that describe its fit."""
    from widemargin.formats.libsvm_model import to_file

    if options.t == 4:
        indices = _serials(rows)
        columns, places = np.unique(indices, return_inverse=True)
        X = shared.kernel_values(rows, columns)[:, places]
    else:
        used = np.unique(rows.X.indices)
        X, indices = narrowed(rows.X, used), np.append(used, 0)  # the last column is empty
    y, model = rows.labels[:, 0], _estimator(options)
    if options.s >= 2:
        file = to_file(model.fit(X, y), indices)
        file, lines = _with_density(options, file, model, X, rows) if options.b else (file, [])
        return file, lines + list(_summary(options, file, model, np.array([len(y)])))
    labels = y.astype(np.int64)[np.sort(np.unique(y.astype(np.int64), return_index=True)[1])]
    labels = labels[::-1] if labels.tolist() == [-1, 1] else labels
    if len(labels) == 1:
        kernel = {"kernel_type": list(KERNELS)[options.t], "degree": options.d, "gamma": options.g}
        nothing = {"rho": np.empty(0), "coefficients": np.empty((0, 0)), "vectors": rows.X[:0]}
        file = LibsvmFile(
            MACHINES[options.s], label=labels, nr_sv=np.array([0]), **kernel, **nothing
        )  # type: ignore[arg-type]
        return file, ["WARNING: training data in only one class.", "Total nSV = 0"]
    if options.s == 0:
        model.class_weight = {label: options.weights.get(label, 1.0) for label in labels.tolist()}
    file = to_file(model.fit(X, y.astype(np.int64)), indices)
    file = file.reordered((labels[:, None] == file.label).argmax(axis=1))
    sizes = np.array([np.count_nonzero(y.astype(np.int64) == label) for label in labels])
    return file, [*_summary(options, file, model, sizes), f"Total nSV = {len(file.coefficients)}"]


def _estimator(options: Options) -> Any:
    from widemargin.formats.libsvm_model import ESTIMATORS, kernel_name

    model = getattr(widemargin, ESTIMATORS[MACHINES[options.s]])()
    given = {
        "kernel": kernel_name(list(KERNELS)[options.t]), "degree": max(options.d, 0),
        "gamma": max(options.g, 0), "coef0": options.r, "C": options.c, "nu": options.n,
        "epsilon": options.p, "cache_size": options.m, "tol": options.e,
        "shrinking": bool(options.h), "probability": bool(options.b),
    }  # fmt: skip
    return model.set_params(**{name: given[name] for name in given.keys() & vars(model).keys()})


def _serials(rows: SparseRows) -> Array:
    X = rows.X
    firsts = X.indptr[:-1].clip(max=X.nnz - 1)
    if not X.nnz or (is_bad := (np.diff(X.indptr) == 0) | (X.indices[firsts] != 0)).any():
        line = rows.lines[is_bad.argmax() if X.nnz else 0]
        raise ValueError(
            f"Wrong input format: first column must be 0:sample_serial_number (line {line})"
        )
    if (is_bad := (X.data[firsts] < 1) | (X.data[firsts] >= X.shape[1])).any():
        line = rows.lines[is_bad.argmax()]
        raise ValueError(f"Wrong input format: sample_serial_number out of range (line {line})")
    return X.data[firsts].astype(np.int64)


def _with_density(
    options: Options, file: LibsvmFile, model: Any, X: Any, rows: SparseRows
) -> tuple[LibsvmFile, list[str]]:
    """Regression gets the scale of its held-out errors; one class, the deciles of its scores."""
    if options.s > 2:
        errors = np.abs(rows.labels[:, 0] - _held_out_answers(options, rows, INNER_FOLDS))
        sigma = errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean()  # within five deviations
        return replace(file, probA=np.array([sigma])), [f"{shared.LAPLACE} {sigma:g}"]
    scores, half = np.sort(model.decision_function(X)), DENSITY_MARKS // 2
    below, steps = np.count_nonzero(scores < 0), np.arange(half)
    if min(below, len(scores) - below) < half:
        say(f"WARNING: fewer than {half} rows lie on one side, so there are no probabilities.")
        return file, []
    upper = below - 1 + (steps + 1) * (len(scores) - below) // half
    edges = np.concatenate([scores[steps * below // half], [0], scores[upper]])
    return replace(file, prob_density_marks=(edges[1:] + edges[:-1]) / 2), []


def _summary(options: Options, file: LibsvmFile, model: Any, sizes: Array) -> Iterator[str]:
    """LIBSVM's lines for each machine. `sizes` counts the training rows of each label."""
    if not file.is_classifier:
        beta = np.abs(file.coefficients[:, 0])
        extra = {
            3: f"nu = {beta.sum() / (options.c * sizes[0]):f}",
            4: f"epsilon = {model.margin_width_[0] / 2:f}",
        }
        bound, objective = (
            1.0 if options.s == 2 else options.c,
            model.duality_gap_ - model.objective_,
        )
        yield from _machine_lines(
            model.n_iter_, extra.get(options.s), objective, file.rho[0], beta, bound
        )
        return
    edges, costs = (
        bounds_of(file.nr_sv),
        [options.c * options.weights.get(k, 1) for k in file.label],
    )
    ours = {frozenset(pair): k for k, pair in enumerate(combinations(model.classes_.tolist(), 2))}
    for rho, (i, j) in zip(file.rho, combinations(range(len(sizes)), 2), strict=True):
        own = ours[frozenset(file.label[[i, j]].tolist())]
        sides = (
            file.coefficients[edges[i] : edges[i + 1], j - 1],
            file.coefficients[edges[j] : edges[j + 1], i],
        )
        beta, objective = np.abs(np.concatenate(sides)), 2 / model.margin_width_[own] ** 2
        mean, bounds = (
            beta.sum() / (sizes[i] + sizes[j]),
            np.repeat([costs[i], costs[j]], file.nr_sv[[i, j]]),
        )
        if options.s == 1:
            line, bounds = f"C = {mean / options.n:f}", np.full(len(beta), mean / options.n)
        else:
            line = f"nu = {mean / costs[i]:f}" if costs[i] == costs[j] > 0 else ""
        objective -= beta.sum() * (options.s == 0)
        yield from _machine_lines(model.n_iter_[own], line, objective, rho, beta, bounds)


def _machine_lines(
    steps: int, extra: str | None, objective: float, rho: float, beta: Array, bounds: Any
) -> Iterator[str]:
    yield f"*\noptimization finished, #iter = {steps}"
    yield from filter(None, [extra])
    yield f"obj = {objective:f}, rho = {rho:f}"
    is_bounded = (beta > 0) & (beta >= bounds * (1 - 1e-9))
    yield f"nSV = {np.count_nonzero(beta)}, nBSV = {np.count_nonzero(is_bounded)}"
