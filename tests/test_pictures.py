"""Each picture shows the model's own numbers."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from reference import blobs, waves
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin import plot
from widemargin.kernels import RBF, Linear
from widemargin.plot.axes import ALARM


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png", dpi=20)  # some faults show only when drawn


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_boundary_margins_support_vectors_and_slacks(ax):
    X, y = blobs(columns=2)
    model = wm.SVC(kernel="linear").fit(X, y)
    assert plot.boundary(model, X, y, ax=ax) is ax
    assert legend(ax) == ["0", "1", "boundary", "margins", "slack", "support vectors"]
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X[np.sort(model.support_)])
    contours = [c for c in ax.collections if hasattr(c, "levels") and not c.filled]
    assert [list(c.levels) for c in contours] == [[0], [-1, 1]]
    for contour in contours:
        for level, path in zip(contour.levels, contour.get_paths(), strict=True):
            np.testing.assert_allclose(model.margins(path.vertices), level, atol=1e-6)
    slacks = np.array([line.get_xydata() for line in ax.lines if line.get_color() == ALARM])
    signs = 2 * y - 1
    short = signs * model.margins(X) < 0.99
    np.testing.assert_array_equal(slacks[:, 0], X[short])
    np.testing.assert_allclose(model.margins(slacks[:, 1]), signs[short], atol=0.06)


@pytest.mark.parametrize(
    "model",
    [
        wm.SVCCV(Cs=[1], gammas=[1], scale=True),
        make_pipeline(StandardScaler(), wm.SVC(probability=True)),
    ],
)
def test_boundary_through_a_scaler(ax, model):
    X, y = blobs(columns=2)
    X = pd.DataFrame(X * [1, 1000] + 50, columns=["a", "b"])
    plot.boundary(model.fit(X, y), X, y, ax=ax)
    assert legend(ax)[2:] == ["boundary", "margins", "slack", "support vectors"]
    machine = getattr(model, "best_estimator_", model)[-1]
    np.testing.assert_array_equal(
        ax.collections[-1].get_offsets(), X.iloc[np.sort(machine.support_)]
    )
    ends = np.array([line.get_xydata()[1] for line in ax.lines if line.get_color() == ALARM])
    scores = getattr(model, "best_estimator_", model)[0].transform(
        pd.DataFrame(ends, columns=X.columns)
    )
    assert np.median(np.abs(machine.margins(scores))) == pytest.approx(1, abs=0.06)


def test_labels_are_not_read_as_mathematics(ax):
    X, y = blobs(columns=2, classes=3)
    labels = np.array(["$\\frac$", "_hidden", "a$b$"])
    X = pd.DataFrame(X, columns=["$\\oops$", "cost"])
    plot.boundary(wm.LinearSVC().fit(X, labels[y]), X, labels[y], ax=ax)
    assert legend(ax) == labels.tolist()
    assert ax.get_xlabel() == "$\\oops$"


def test_boundary_of_one_class_and_of_too_many_features(ax):
    X, _ = blobs(columns=2)
    plot.boundary(wm.OneClassSVM(nu=0.1).fit(X), X, ax=ax)
    assert legend(ax) == ["-1", "1", "boundary", "support vectors"]
    with pytest.raises(ValueError, match="two features only"):
        plot.boundary(None, np.eye(3), ax=ax)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize(
    "model",
    [
        wm.SVR(epsilon=0.25),
        wm.NuSVR(),
        wm.LinearSVR(epsilon=0.25),
        wm.SVRCV(Cs=[1], gammas=[1], epsilons=[0.25], scale=True),
    ],
)
def test_tube(ax, model, columns):
    X, y = waves(columns=columns)
    plot.tube(model.fit(X, y), X, y, ax=ax)
    band, slacks = ax.collections[:2]
    reach = np.ptp(band.get_paths()[0].vertices[:2, 1]) / 2
    assert reach == pytest.approx(0.25) or isinstance(model, wm.NuSVR)
    lengths = np.array([np.ptp(segment[:, 1]) for segment in slacks.get_segments()])
    np.testing.assert_allclose(lengths, (abs(y - model.predict(X)) - reach).clip(0), atol=1e-9)
    if isinstance(model, wm.NuSVR):
        assert (lengths > 0.01).mean() <= model.nu <= (lengths > 0).mean() + 0.1


def test_residuals(ax):
    X, y = waves()
    model = wm.SVR().fit(X, y)
    plot.residuals(model, X, y, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets().sum(axis=1), y)


GRID = {"C": [0.1, 1, 10], "gamma": [0.01, 1]}


@pytest.mark.parametrize(
    "search",
    [
        wm.SVCCV(Cs=GRID["C"], gammas=GRID["gamma"]),
        GridSearchCV(wm.SVC(), GRID),
        GridSearchCV(make_pipeline(wm.SVC()), {f"svc__{k}": v for k, v in GRID.items()}),
    ],
)
def test_heat_map(ax, search):
    plot.heat_map(search.fit(*blobs()), ax=ax)
    expected = search.cv_results_["mean_test_score"].reshape(3, 2)
    np.testing.assert_array_equal(ax.images[0].get_array().T, expected)
    assert ax.collections[0].get_offsets().tolist() == [list(divmod(search.best_index_, 2))]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("C", "gamma")


def test_learning_curve(ax):
    X, y = blobs()
    curve = wm.SVCCV(Cs=[1], gammas=[1]).fit(X, y).learning_curve(X, y)
    training, validation = plot.learning_curve(curve, ax=ax).lines
    np.testing.assert_array_equal(training.get_ydata(), curve.training_scores)
    np.testing.assert_array_equal(validation.get_xydata().T, [curve.sizes, curve.validation_scores])


@pytest.mark.parametrize("kernels", [{}, {"kernels": [RBF(), Linear()]}])
def test_kernel_weights(ax, kernels):
    model = wm.MultipleKernelSVC(**kernels).fit(*blobs())
    plot.kernel_weights(model, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == model.kernel_weights_.tolist()


def test_losses_follow_their_formulas(ax):
    lines = {line.get_label(): line.get_xydata().T for line in plot.losses(ax=ax).lines}
    margin = lines["hinge"][0]
    np.testing.assert_allclose(lines["hinge"][1], (1 - margin).clip(0))
    np.testing.assert_allclose(lines["squared hinge"][1], (1 - margin).clip(0) ** 2)
    np.testing.assert_allclose(lines["logistic"][1], np.log1p(np.exp(-margin)))
    np.testing.assert_allclose(lines["exponential"][1], np.exp(-margin))
