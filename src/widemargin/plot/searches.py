"""Pictures of a search."""

from typing import Any

import numpy as np

from widemargin.plot.axes import ALARM, axes_or_new

SEARCHED = ("C", "nu", "gamma", "epsilon")
STAR = {"marker": "*", "s": 220, "color": ALARM, "edgecolors": "white", "zorder": 3}


def _by_own_names(point: dict[str, Any]) -> dict[str, Any]:
    """A pipeline puts its step's name in front."""
    return {name.rpartition("__")[2]: value for name, value in point.items()}


def _words_last(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


def heat_map(search: Any, ax: Any = None) -> Any:
    """The score over C and gamma, at the best of any other parameter. A star marks the choice.

    Where only one parameter was searched, it is a curve. A blank square was not tried.
    """
    ax, best = axes_or_new(ax), _by_own_names(search.best_params_)
    points = map(_by_own_names, search.cv_results_["params"])
    results = zip(points, search.cv_results_["mean_test_score"], strict=True)
    tried = [(point, score) for point, score in results if point.keys() == best.keys()]
    tried = [(point, score) for point, score in tried if point.get("kernel") == best.get("kernel")]
    values = {
        name: sorted({point[name] for point, _ in tried}, key=_words_last)
        for name in SEARCHED
        if name in best
    }
    if not values:
        raise ValueError(f"The search has none of the parameters {SEARCHED}.")
    names = ([name for name in values if len(values[name]) > 1] or list(values)[:1])[:2]
    table = np.full([len(values[name]) for name in names], np.nan)
    for point, score in tried:
        place = tuple(values[name].index(point[name]) for name in names)
        table[place] = np.fmax(table[place], score)
    chosen = [values[name].index(best[name]) for name in names]
    if len(names) == 1:
        ax.plot(table, marker="o")
        ax.scatter(chosen[0], table[chosen[0]], **STAR)
        ax.set_ylabel("validation score")
    else:
        # The colours go to the good settings, whose differences matter.
        floor = np.nanquantile(table, 0.15)
        image = ax.imshow(table.T, origin="lower", aspect="auto", vmin=floor)
        ax.figure.colorbar(image, ax=ax, label="validation score", extend="min")
        ax.scatter(*chosen, **STAR)
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        labels = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in values[name]]
        axis.set_ticks(range(len(labels)), labels)
        axis.set_label_text(name)
    ax.tick_params("x", labelrotation=45)
    return ax


def learning_curve(curve: Any, ax: Any = None) -> Any:
    """`curve` is what a search's `learning_curve(X, y)` returns."""
    ax = axes_or_new(ax)
    ax.plot(curve.sizes, curve.training_scores, marker="o", label="training")
    ax.plot(curve.sizes, curve.validation_scores, marker="s", label="validation")
    ax.set(xlabel="training rows", ylabel="score")
    ax.legend(fontsize="small")
    return ax
