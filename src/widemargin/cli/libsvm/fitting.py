"""From a data file's rows to a model file.

It calls the problems that the estimators call. Importing those would bring in scikit-learn, which
takes longer than all the rest of a small job.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from widemargin.backends.statistics import check_symmetric
from widemargin.cli.libsvm.answers import Predictor, kernel_values
from widemargin.cli.libsvm.options import Options
from widemargin.cli.libsvm.shared import LAPLACE
from widemargin.cli.messages import say
from widemargin.formats.libsvm_file import DENSITY_MARKS, LibsvmFile
from widemargin.formats.sparse_text import SparseRows, narrowed
from widemargin.problems import formulations
from widemargin.problems.calibration import FOLDS, calibrate, held_out_scores, stratified_folds
from widemargin.problems.formulations import Formulation, Machines, Tasks
from widemargin.problems.multiclass import OneAgainstOne
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array, Rows, bounds_of
from widemargin.runtime.memory import memory_budget
from widemargin.runtime.threads import Team, thread_count
from widemargin.solvers.dual import Settings

Report = Callable[[str], None]
OUTLIER_DEVIATIONS = 5  # a held-out error beyond this many does not count in the Laplace scale


def fit(options: Options, rows: SparseRows, report: Report) -> LibsvmFile:
    """`report` gets LIBSVM's lines about the fit."""
    file = _fit_machines(options, rows, report)
    if options.is_classifier:
        report(f"Total nSV = {len(file.coefficients)}")
    elif options.probability and options.is_regression:
        file = replace(file, probA=np.array([_laplace_scale(options, rows, report)]))
    elif options.probability:
        file = replace(file, prob_density_marks=_density_marks(Predictor(file).scores(rows)))
    return file


def held_out_answers(options: Options, rows: SparseRows, folds: int, report: Report) -> Array:
    """Each row's answer from a model that was fitted without its fold."""
    if len(rows.lines) < 2:
        raise ValueError("ERROR: cross validation needs two rows")
    options = replace(options, probability=options.probability and options.is_classifier)
    order = np.random.default_rng(0).permutation(len(rows.lines))
    if options.is_classifier:  # every fold then has the file's order of labels, which breaks ties
        order = order[_classes(rows.labels[:, 0])[1][order].argsort(kind="stable")]
    answers, folds = np.empty(len(order)), min(folds, len(order))
    for fold in range(folds):
        is_held = np.arange(len(order)) % folds == fold
        model = Predictor(fit(options, rows.take(order[~is_held]), report))
        test = rows.take(order[is_held])
        own = model.answers_and_chances(test)[0] if options.probability else model.answers(test)
        answers[order[is_held]] = own
    return answers


def largest_nu(sizes: Array) -> float:
    """For nu-SVC on classes of these sizes."""
    return float(2 * sizes.min() / (sizes.min() + sizes.max()))


def _fit_machines(options: Options, rows: SparseRows, report: Report) -> LibsvmFile:
    labels, classes = _classes(rows.labels[:, 0] * options.is_classifier)
    sizes, (X, vectors) = np.bincount(classes), _inputs(options, rows)
    file = LibsvmFile(
        options.svm_type, options.kernel_type, np.empty(0), np.empty((0, 0)), vectors[:0],
        options.degree, options.gamma, options.coef0,
    )  # fmt: skip
    if options.is_classifier and len(labels) == 1:
        report("WARNING: training data in only one class.")
        empty = np.empty(0) if options.probability else None
        return replace(file, label=labels, nr_sv=np.array([0]), probA=empty, probB=empty)
    weights = options.weights if options.svm_type == "c_svc" else {}
    factors = np.array([weights.get(label, 1.0) for label in labels.tolist()])
    team = Team(thread_count(None))
    settings = Settings(
        options.tol, memory_budget(options.cache), shrinking=bool(options.shrinking), team=team
    )
    targets = rows.labels if options.is_regression else np.ones((len(classes), 1))
    training = TrainingSet(
        X, file.kernel, np.ones(len(classes)), team, classes=classes, targets=targets,
        class_weights=factors,
    )  # fmt: skip
    if options.is_classifier:  # the first of a pair is positive, as in the file, even of two
        tasks, columns = OneAgainstOne(len(labels)).tasks(training.classes, training.weights)
    else:
        tasks, columns = Tasks.for_columns(training.targets, training.weights)
    formulation = _formulation(options, sizes)
    has_sigmoids = options.is_classifier and options.probability
    machines, trainer = training.fit(
        formulation, tasks, settings, fits=FOLDS + 3 if has_sigmoids else 1
    )
    if machines.status.any():
        say(
            f"WARNING: the solver stalled with a KKT violation of {machines.violations.max():.2g}. "
            "Scaling the features or a lower C usually cures that."
        )
    support, coefficients, owners = training.support(tasks, columns, machines, columns.max() + 1)
    file = replace(
        file, rho=0.0 - machines.intercepts, coefficients=coefficients, vectors=vectors[support]
    )
    if options.is_classifier:
        file = replace(file, label=labels, nr_sv=np.bincount(owners, minlength=len(labels)))
    if has_sigmoids:
        folds = stratified_folds(training.classes, None)
        scores = held_out_scores(trainer, formulation, tasks, machines, folds, settings)
        slopes, offsets = calibrate(scores, tasks, training.copies.groups.sizes)
        file = replace(file, probA=-slopes, probB=-offsets)
    report("\n".join(_summary(options, file, machines, sizes, options.C * factors)))
    return file


def _classes(targets: Array) -> tuple[Array, Array]:
    """The labels as they first appear, except that +1 leads -1; and each row's number."""
    labels, firsts, classes = np.unique(
        targets.astype(np.int64), return_index=True, return_inverse=True
    )
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else firsts.argsort()
    return labels[order], order.argsort()[classes]


def _inputs(options: Options, rows: SparseRows) -> tuple[Rows, Rows]:
    """The rows as the solver takes them, and as a model file has them."""
    if options.kernel_type != "precomputed":
        return narrowed(rows.X, np.unique(rows.X.indices)), rows.X
    serials = _serials(rows)
    check_symmetric(matrix := kernel_values(rows, serials))
    return matrix, sparse.csr_array(1.0 * serials[:, None])


def _serials(rows: SparseRows) -> Array:
    def refuse(faults: Array, reason: str) -> None:
        if faults.any():
            raise ValueError(f"Wrong input format: {reason} (line {rows.lines[faults.argmax()]})")

    X, firsts = rows.X, rows.X.indptr[:-1]
    has_none = (np.diff(X.indptr) == 0) | (np.append(X.indices, 0)[firsts] != 0)
    refuse(has_none, "first column must be 0:sample_serial_number")
    serials = X.data[firsts]
    refuse((serials < 1) | (serials >= X.shape[1]), "sample_serial_number out of range")
    return serials.astype(np.int64)


def _formulation(options: Options, sizes: Array) -> Formulation:
    return {
        "c_svc": formulations.SoftMargin(options.C),
        # A nu that suits the whole file may be just too large for a fold of it.
        "nu_svc": formulations.NuMargin(min(options.nu, largest_nu(sizes))),
        "one_class": formulations.OneClass(options.nu, options.tol),
        "epsilon_svr": formulations.Tube(options.C, options.epsilon),
        "nu_svr": formulations.NuTube(options.C, options.nu),
    }[options.svm_type]


def _laplace_scale(options: Options, rows: SparseRows, report: Report) -> float:
    errors = np.abs(rows.labels[:, 0] - held_out_answers(options, rows, FOLDS, lambda _: None))
    scale = errors[errors <= OUTLIER_DEVIATIONS * np.sqrt(2) * errors.mean()].mean()
    report(f"{LAPLACE} {scale:g}")
    return float(scale)


def _density_marks(scores: Array) -> Array | None:
    """The middles of the scores' fifths below zero, and of those above it."""
    scores, half = np.sort(scores), DENSITY_MARKS // 2
    below, steps = np.count_nonzero(scores < 0), np.arange(half)
    if min(below, len(scores) - below) < half:
        say(f"WARNING: fewer than {half} rows lie on one side, so there are no probabilities.")
        return None
    above = below - 1 + (steps + 1) * (len(scores) - below) // half
    edges = np.concatenate([scores[steps * below // half], [0], scores[above]])
    return (edges[1:] + edges[:-1]) / 2


def _summary(
    options: Options, file: LibsvmFile, machines: Machines, sizes: Array, costs: Array
) -> Iterator[str]:
    """LIBSVM's lines for each machine. `sizes` and `costs` go by class."""
    for number, (classes, alphas) in enumerate(_multipliers(file)):
        bounds, mean = costs[classes], sum(own.sum() for own in alphas) / sizes[classes].sum()
        objective = machines.gaps[number] - machines.objectives[number]
        yield f"*\noptimization finished, #iter = {machines.steps[number]}"
        if file.svm_type == "nu_svc":
            bounds[:], objective = mean / options.nu, machines.norms[number] ** 2 / 2
            yield f"C = {bounds[0]:f}"
        elif file.svm_type == "nu_svr":
            yield f"epsilon = {machines.reach[number]:f}"
        elif file.svm_type == "one_class":
            bounds[:] = 1
        elif bounds[0] == bounds[-1]:
            yield f"nu = {mean / bounds[0]:f}"
        yield f"obj = {objective:f}, rho = {file.rho[number]:f}"
        shares = np.concatenate([own / bound for own, bound in zip(alphas, bounds, strict=True)])
        yield f"nSV = {np.count_nonzero(shares)}, nBSV = {np.count_nonzero(shares > 1 - 1e-9)}"


def _multipliers(file: LibsvmFile) -> Iterator[tuple[list[int], list[Array]]]:
    """For each machine, its classes and the sizes of their coefficients in it."""
    if not file.is_classifier:
        yield [0], [np.abs(file.coefficients[:, 0])]
        return
    by_class = np.split(np.abs(file.coefficients), bounds_of(file.nr_sv)[1:-1])
    for i, j in combinations(range(len(file.label)), 2):
        yield [i, j], [by_class[i][:, j - 1], by_class[j][:, i]]
