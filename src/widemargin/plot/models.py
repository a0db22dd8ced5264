"""Pictures of a fitted model."""

from typing import Any

import numpy as np

from widemargin.plot.axes import ALARM, INK, add_legend, axes_or_new, name_axes, shortened
from widemargin.problems.linear import CLASSIFICATION_LOSSES, loss_named
from widemargin.runtime.arrays import Array, densified

GRID_POINTS, MOST_CLASSES_NAMED = 250, 12
RING = {"s": 90, "facecolors": "none", "edgecolors": INK, "linewidths": 0.7}


def _like(X: Any, points: Array) -> Any:
    return type(X)(points, columns=X.columns) if hasattr(X, "columns") else points


def _span(values: Array) -> Array:
    room = np.ptp(values) / 12 or 1.0
    return np.linspace(values.min() - room, values.max() + room, GRID_POINTS)


def _unwrapped(model: Any, X: Any) -> tuple[Any, Any]:
    """The machine inside any search or pipeline, and the rows as it sees them."""
    if hasattr(model, "best_estimator_"):
        return _unwrapped(model.best_estimator_, X)
    if hasattr(model, "steps"):
        return _unwrapped(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return model, X


def _margins(model: Any, X: Any) -> Array:
    machine, rows = _unwrapped(model, X)
    return machine.margins(rows)


def _support(model: Any, X: Any) -> Array:
    """The places of the support vectors among these rows."""
    machine, rows = _unwrapped(model, X)
    vectors = densified(getattr(machine, "support_vectors_", np.empty((0, 0))))
    known = {row.tobytes() for row in np.asarray(vectors, np.float64)}
    rows = np.asarray(densified(rows), np.float64)
    return np.flatnonzero([row.tobytes() in known for row in rows])


def boundary(model: Any, X: Any, y: Any = None, ax: Any = None) -> Any:
    """The rows, the regions, the margins, the support vectors and the slacks, for two features.

    A slack is drawn as a line from its row toward its own margin, with two classes only.
    """
    points = np.asarray(densified(X), np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(
            f"A boundary can be drawn for two features only. X has shape {points.shape}."
        )
    ax, across, up = axes_or_new(ax), _span(points[:, 0]), _span(points[:, 1])
    grid = _like(X, np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2))
    classes = getattr(model, "classes_", np.array([-1, 1]))
    y = model.predict(X) if y is None else np.asarray(y)
    winners = classes.searchsorted(model.predict(grid)).reshape(len(up), -1)
    entries = []
    for number, label in enumerate(classes):
        colour, marker = f"C{number % 10}", "os^Dv"[number // 10 % 5]
        ax.contourf(across, up, winners == number, [0.5, 1.5], colors=[colour], alpha=0.13)
        entries.append(
            (ax.scatter(*points[y == label].T, s=18, color=colour, marker=marker, zorder=3), label)
        )
    entries = entries if len(entries) <= MOST_CLASSES_NAMED else []
    if len(classes) == 2:
        scores = _margins(model, grid).reshape(winners.shape)
        ax.contour(across, up, scores, [0], colors=INK, linewidths=1.5)
        entries.append((ax.plot([], [], color=INK)[0], "boundary"))
        if hasattr(model, "classes_"):
            ax.contour(across, up, scores, [-1, 1], colors=INK, linewidths=0.8, linestyles="--")
            entries.append((ax.plot([], [], "--", color=INK, linewidth=0.8)[0], "margins"))
            if lines := _slack_lines(ax, model, X, points, np.where(y == classes[1], 1, -1)):
                entries.append((lines[0], "slack"))
    if len(support := _support(model, X)):
        entries.append((ax.scatter(*points[support].T, **RING), "support vectors"))
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    name_axes(ax, *getattr(X, "columns", ("feature 1", "feature 2")))
    add_legend(ax, entries)
    return ax


def _slack_lines(ax: Any, model: Any, X: Any, points: Array, signs: Array) -> list[Any]:
    """From each row that falls short, straight up the slope of its score to its margin."""
    short = signs * _margins(model, X) < 0.99
    starts, signs, size = points[short], signs[short], np.ptp(points, axis=0)
    if not len(starts):
        return []

    def clearance(places: Array) -> Array:
        scores = _margins(model, _like(X, places.reshape(-1, 2))).reshape(places.shape[:-1])
        return signs * scores - 1

    # Lengths are shares of each feature's range, as they are on the page.
    nudges = np.diag(size / 100)[:, None]
    slopes = (clearance(starts + nudges) - clearance(starts - nudges)).T
    directions = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
    paths = starts + np.linspace(0, 0.5, 200)[:, None, None] * directions * size
    values = clearance(paths)
    stops = ((values[:-1] >= 0) | (np.diff(values, axis=0) < 0)).argmax(axis=0)  # or at a crest
    ends = paths[stops, np.arange(len(starts))]
    return list(ax.plot(*np.stack([starts, ends]).transpose(2, 0, 1), color=ALARM, linewidth=0.7))


def tube(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    """The regression tube with its support vectors and slacks.

    It runs along the feature if there is just one, and otherwise along the prediction.
    """
    ax, points, y = axes_or_new(ax), np.asarray(densified(X), np.float64), np.asarray(y)
    fitted, machine = model.predict(X), _unwrapped(model, X)[0]
    reach = machine.margin_width_[0] / 2 if hasattr(machine, "margin_width_") else machine.epsilon
    is_curve = points.shape[1] == 1
    across = points[:, 0] if is_curve else fitted
    line = _span(across)
    middle = model.predict(_like(X, line[:, None])) if is_curve else line
    edges = fitted + (y - fitted).clip(-reach, reach)
    entries = [
        (ax.plot(line, middle, color=INK)[0], "prediction"),
        (ax.fill_between(line, middle - reach, middle + reach, alpha=0.25), "tube"),
        (ax.vlines(across, edges, y, color=ALARM, linewidth=0.7), "slack"),
    ]
    ax.scatter(across, y, s=12, color="C0", zorder=3)
    if len(support := _support(model, X)):
        entries.append(
            (ax.scatter(across[support], y[support], **RING | {"s": 45}), "support vectors")
        )
    name_axes(ax, getattr(X, "columns", ["feature"])[0] if is_curve else "prediction", "target")
    add_legend(ax, entries)
    return ax


def residuals(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    ax, fitted = axes_or_new(ax), model.predict(X)
    ax.axhline(0, color=INK, linewidth=1)
    ax.scatter(fitted, np.asarray(y) - fitted, s=12, alpha=0.7)
    name_axes(ax, "prediction", "target − prediction")
    return ax


def kernel_weights(model: Any, ax: Any = None) -> Any:
    ax, places = axes_or_new(ax), np.arange(len(model.kernel_weights_))
    ax.bar_label(ax.barh(places, model.kernel_weights_), fmt="%.2f", padding=3)
    ax.set_yticks(places, list(map(shortened, model.kernels)), parse_math=False)
    ax.set(xlabel=f"weight, with p = {model.p:g}", xlim=(0, 1.15 * model.kernel_weights_.max()))
    ax.yaxis.set_inverted(True)
    return ax


def losses(names: Any = CLASSIFICATION_LOSSES, ax: Any = None) -> Any:
    """The surrogate losses against the margin `y f(x)`, beside the error that they stand for."""
    if unknown := set(names) - set(CLASSIFICATION_LOSSES):
        raise ValueError(f"{unknown} are not among the losses {CLASSIFICATION_LOSSES}.")
    ax, margins = axes_or_new(ax), np.linspace(-2, 3, 201)[None]
    ax.plot([-2, 0, 0, 3], [1, 1, 0, 0], color=INK, label="error")
    for name in names:
        loss = loss_named(name, np.ones(margins.shape), np.ones(1), 1.0)
        ax.plot(margins[0], loss.value(margins), label=name.replace("_", " "))
    ax.set(xlabel="margin, y f(x)", ylabel="loss", xlim=(-2, 3), ylim=(-0.1, 4))
    ax.legend(fontsize="small")
    return ax
