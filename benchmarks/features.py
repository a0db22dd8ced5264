"""Each feature beside a peer or a baseline. Rows: job, ours, theirs, ratio, check."""

import time
import warnings
from importlib.util import find_spec

import numpy as np
from common import Unavailable, best_time, load, main, row
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, pairwise
from sklearn.model_selection import KFold, ParameterGrid
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.kernels import RBF, Laplacian, Linear, Perceptron

MFEAT_VIEWS = [(0, 76), (76, 292), (292, 356), (356, 596), (596, 643), (643, 649)]


def report(job, ours, theirs, check=""):
    row(job, ours, theirs, f"{theirs / ours:.2f}×", check)


def fit_time(model, X, y, fewest=2):
    return best_time(lambda: model.fit(X, y), fewest, 0.5)[0]


def vendor():
    if not find_spec("aoclda"):
        raise Unavailable("needs aoclda")
    import aoclda.svm

    return aoclda.svm


def fortran(array):
    return np.asfortranarray(array, np.float32)


def linear_losses():
    """Each peer tightens its tolerance until it is within 1e-4 of our objective, or gives up."""
    from liblinear.liblinearutil import problem, train

    def objective(job, W, b, X, y):
        scores, penalty = X @ W.T + b, ((W**2).sum() + (b**2).sum()) / 2
        if job == "tube":
            return penalty + np.maximum(np.abs(y - scores[:, 0]) - 0.1, 0).sum()
        if job == "logistic":
            return penalty + np.logaddexp(0, -(2 * y - 1) * scores[:, 0]).sum()
        own = np.eye(len(W))[y]
        return penalty + ((scores + 1 - own).max(axis=1) - (scores * own).sum(axis=1)).sum()

    def by_liblinear(job, X, y):
        data = problem(y.astype(float), sparse.csr_matrix(X), 1)
        solver = {"tube": "13 -p 0.1", "logistic": "0 -m 2", "joint": "4"}[job]

        def fit(tol):
            model = train(data, f"-s {solver} -e {tol} -B 1 -q")
            labels = np.array(model.get_labels()) if job != "tube" else np.array([1])
            W = np.ctypeslib.as_array(
                model.w, (X.shape[1] + 1, len(labels) if job == "joint" else 1)
            ).T.copy()
            W = W[labels.argsort()] if job == "joint" else W * (1 if labels[0] == 1 else -1)
            return W[:, :-1], W[:, -1]

        return fit

    def by_sklearn(job, X, y):
        model = {
            "tube": svm.LinearSVR(epsilon=0.1, max_iter=20_000),
            "logistic": LogisticRegression(solver="liblinear"),
            "joint": svm.LinearSVC(multi_class="crammer_singer"),
        }[job]
        return lambda tol: (
            np.atleast_2d(model.set_params(tol=tol).fit(X, y).coef_),
            model.intercept_,
        )

    options = {"intercept_scaling": 1}  # the peers can only penalise the intercept
    for job, data, model in (
        ("tube", ("casp", 35_000), wm.LinearSVR(epsilon=0.1, **options)),
        ("tube", ("cpusmall", 2000), wm.LinearSVR(epsilon=0.1, **options)),
        ("logistic", ("covtype_100k", 90_000, 2), wm.LinearSVC(loss="logistic", **options)),
        ("logistic", ("reuters", 9600), wm.LinearSVC(loss="logistic", **options)),
        ("joint", ("letter", 16_000), wm.LinearSVC(multi_class="crammer_singer", **options)),
        ("joint", ("sector", 6400), wm.LinearSVC(multi_class="crammer_singer", **options)),
    ):
        X, y, _, _ = load(*data)
        ours, times = fit_time(model, X, y), []
        for fit in (by_liblinear(job, X, y), by_sklearn(job, X, y)):
            for tol in (1e-1, 1e-2, 1e-3, 1e-4, 1e-5):
                seconds, weights = best_time(lambda: fit(tol), 1, 0.1)  # noqa: B023
                excess = objective(job, *weights, X, y) / model.objective_ - 1
                if excess <= 1e-4 or seconds > max(2, ours):
                    break
            times.append((excess > 1e-4, seconds, excess))
        report(f"{job}, {data[0]}", ours, min(times)[1], f"peer's objective {min(times)[2]:+.0e}")


def kernels():
    """Beside scikit-learn on the matrix, with the time to compute it."""
    for name, rows in (("spambase", 1000), ("magic", 10_000)):
        X, y, _, _ = load(name, rows)
        for kernel, matrix in (
            (Laplacian(0.05), lambda X: pairwise.laplacian_kernel(X, gamma=0.05)),
            (Perceptron(), lambda X: -pairwise.euclidean_distances(X)),
            (
                2 * RBF(0.1) + Laplacian(0.05) * Linear(),
                lambda X: (
                    2 * pairwise.rbf_kernel(X, gamma=0.1)
                    + pairwise.laplacian_kernel(X, gamma=0.05) * (X @ X.T)
                ),
            ),
        ):
            theirs, _ = best_time(lambda: svm.SVC(kernel="precomputed").fit(matrix(X), y), 1, 0.3)  # noqa: B023
            report(f"`{kernel}`, {rows:,} of {name}", fit_time(wm.SVC(kernel=kernel), X, y), theirs)


def multiclass():
    options = {"C": 10, "gamma": 0.2}
    for rows in (2000, 16_000):
        X, y, X_test, y_test = load("letter", rows)
        rest, joint = (wm.SVC(multi_class=kind, **options) for kind in ("ovr", "crammer_singer"))
        ours = fit_time(rest, X, y)
        A, peer = fortran(X), vendor().SVC(cache_size=4000, **options)
        theirs, _ = best_time(lambda: [peer.fit(A, fortran(y == c)) for c in range(26)], 1)  # noqa: B023
        report(
            f"ovr, {rows:,} of letter; AOCL-DA for each class",
            ours,
            theirs,
            f"{rest.score(X_test, y_test):.4f}",
        )
        report(
            "Crammer-Singer; our ovr",
            fit_time(joint, X, y),
            ours,
            f"{joint.score(X_test, y_test):.4f}",
        )


def kernel_weights():
    """Beside our fit of the plain sum."""
    X, y, X_test, y_test = load("mfeat", 1400)
    noise = np.random.default_rng(0).normal(size=(2000, 120))
    X, X_test = np.c_[X, noise[:1400]], np.c_[X_test, noise[1400:]]
    views = [RBF(columns=slice(*span)) for span in MFEAT_VIEWS]
    parts = views + [RBF(columns=slice(k, k + 20)) for k in range(649, 769, 20)]
    single = max(wm.SVC(kernel=view, C=10).fit(X, y).score(X_test, y_test) for view in views)
    plain = fit_time(wm.SVC(kernel=sum(parts), C=10), X, y)
    for p in (1, 2):
        model = wm.MultipleKernelSVC(parts, p=p, C=10)
        seconds, weights = fit_time(model, X, y), model.kernel_weights_
        share, score = weights[6:].sum() / weights.sum(), model.score(X_test, y_test)
        check = f"noise {share:.1%}; {score:.4f}, best view {single:.4f}"
        report(f"p={p}, 12 kernels on mfeat", seconds, plain, check)
    X, y, _, _ = load("magic", 10_000)
    parts = [RBF(0.03), RBF(0.3), Laplacian(0.1), 0.1 * Linear()]
    plain = fit_time(wm.SVC(kernel=sum(parts)), X, y)
    for p in (1, 2):
        report(
            f"p={p}, 4 kernels on 10,000 of magic",
            fit_time(wm.MultipleKernelSVC(parts, p=p), X, y),
            plain,
        )


def probabilities():
    """Beside our plain fit; the log loss beside `CalibratedClassifierCV`'s."""
    for name, rows, gamma in (
        ("spambase", 1000, 0.02),
        ("magic", 10_000, 0.1),
        ("usps", 4000, 0.004),
    ):
        X, y, X_test, y_test = load(name, rows)
        model, options = wm.SVC(C=10, gamma=gamma, probability=True), {"C": 10, "gamma": gamma}
        seconds = fit_time(model, X, y)
        theirs = CalibratedClassifierCV(svm.SVC(**options), ensemble=False, n_jobs=-1).fit(X, y)
        losses = (f"{log_loss(y_test, m.predict_proba(X_test)):.4f}" for m in (model, theirs))
        report(
            f"probabilities, {rows:,} of {name}",
            seconds,
            fit_time(wm.SVC(**options), X, y),
            " against ".join(losses),
        )


def regression_search():
    """Beside AOCL-DA at every point and fold, with a refit."""
    X, y, _, _ = load("cadata", 3000)
    grid = {"C": [0.1, 1, 10, 100], "gamma": [0.03, 0.1, 0.3], "epsilon": [0.05, 0.2]}
    search = wm.SVRCV(Cs=grid["C"], gammas=grid["gamma"], epsilons=grid["epsilon"])
    folds = [[fortran(a[rows]) for rows in split for a in (X, y)] for split in KFold(5).split(X)]

    def score(point, A, a, B, b):
        model = vendor().SVR(cache_size=4000, **point)
        model.fit(A, a)
        return 1 - ((model.predict(B) - b) ** 2).mean() / b.var()

    def by_vendor():
        scores = [np.mean([score(point, *fold) for fold in folds]) for point in ParameterGrid(grid)]
        vendor().SVR(**ParameterGrid(grid)[np.argmax(scores)]).fit(fortran(X), fortran(y))
        return scores

    ours, (theirs, scores) = fit_time(search, X, y), best_time(by_vendor, 1)
    apart = np.abs(search.cv_results_["mean_test_score"] - scores).max()
    report("SVRCV, 3,000 of cadata", ours, theirs, f"scores within {apart:.0e}")


def open_search():
    """With no grid, beside our search of LIBSVM's 110 points."""
    grid = {"Cs": 2.0 ** np.arange(-5, 16, 2), "gammas": 2.0 ** np.arange(-15, 4, 2)}
    for name, rows in (
        ("spambase", 2000),
        ("magic", 2000),
        ("dna", 1500),
        ("ijcnn1", 3000),
        ("usps", 1500),
    ):
        X, y, X_test, y_test = load(name, rows)
        searches = wm.SVCCV(), wm.SVCCV(**grid)
        times = [
            fit_time(search, X, y, count) for search, count in zip(searches, (2, 1), strict=True)
        ]
        scores = (f"{search.score(X_test, y_test):.4f}" for search in searches)
        report(f"no grid, {rows:,} of {name}", *times, " against ".join(scores))


def landmarks():
    """Beside `Nystroem` with `LinearSVC`, on the same 500 landmarks."""
    for name, rows, gamma in (("skin", 200_000, 1.0), ("covtype_100k", 90_000, 0.03)):
        X, y, X_test, y_test = load(name, rows)
        theirs = make_pipeline(
            Nystroem(gamma=gamma, n_components=500, random_state=0), svm.LinearSVC()
        )
        start = time.perf_counter()
        theirs.fit(X, y)
        seconds = time.perf_counter() - start
        ours = wm.LandmarkSVC(landmarks=theirs[0].components_, gamma=gamma)
        own = fit_time(ours, X, y)
        scores = (f"{model.score(X_test, y_test):.4f}" for model in (ours, theirs))
        report(f"landmarks, {rows:,} of {name}", own, seconds, " against ".join(scores))


def one_row():
    """Predicting one row, beside scikit-learn."""
    for name, data in (
        ("SVC", ("spambase", 200)),
        ("SVC", ("magic", 5000)),
        ("SVC", ("a9a", 3000)),
        ("LinearSVC", ("spambase", 2000)),
    ):
        X, y, X_test, _ = load(*data)
        models, one = [getattr(module, name)().fit(X, y) for module in (wm, svm)], X_test[:1]
        times = [best_time(lambda m=m: m.predict(one))[0] for m in models]  # noqa: B023
        report(f"{name}, one row of {data[0]}", *times)


def linear_prediction():
    """10,000 rows at most, beside scikit-learn."""
    for data in (("a9a", 5000), ("covtype_100k", 5000, 2), ("mnist", 1000), ("sector", 3000)):
        X, y, X_test, _ = load(*data)
        models = [module.LinearSVC(C=0.1).fit(X, y) for module in (wm, svm)]
        times = [best_time(lambda m=m: m.predict(X_test))[0] for m in models]  # noqa: B023
        report(f"LinearSVC.predict, {data[0]}", *times)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    jobs = [
        linear_losses,
        linear_prediction,
        one_row,
        kernels,
        multiclass,
        kernel_weights,
        probabilities,
    ]
    jobs += [regression_search, open_search, landmarks]
    main({job.__name__: job for job in jobs}, __doc__)
