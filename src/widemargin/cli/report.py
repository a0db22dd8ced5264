"""The report of `widemargin train`: one page that needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from widemargin import plot
from widemargin.cli.describe import fact_in_words, facts_of
from widemargin.cli.scores import in_words
from widemargin.estimators.classifiers import SVC
from widemargin.formats.files import replacing
from widemargin.formats.table_model import TableModel

if TYPE_CHECKING:
    from widemargin.cli.train import Training

ROWS_DRAWN, MOST_CLASSES_TABLED = 300, 40
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5dae1 }
.score { font-size: 1.25rem; font-weight: 600; margin-bottom: 0 }
.wide { overflow-x: auto }
table { border-collapse: collapse; overflow-wrap: break-word }
th, td { padding: .25rem .75rem; border: 1px solid #d5dae1; text-align: left }
.counts td { text-align: right } .counts .right { background: #dff0e3 }
.counts .wrong { background: #fbe3dc }
.pictures { display: grid; gap: 1.5rem;
            grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)) }
figure { margin: 0 } img { width: 100% } figcaption { font-size: .9rem; color: #4a5565 }
"""
ADVICE = {
    "high bias": "The model is too simple for this data, or the columns say too little about the "
    "target: it does poorly even on the rows that it learned from.",
    "high variance": "The model has learned details of its training rows that do not carry over "
    "to new rows.",
    "neither": "The model does about as well on new rows as on those that it learned from.",
}


def write_report(path: str, model: TableModel, training: "Training") -> None:
    summary, title = model.summary, escape(f"Predicting {model.target.name}")
    headline, *others = in_words(summary["held_out"], "rows that took no part in tuning")
    diagnosis = summary["diagnosis"]
    facts = [fact_in_words(*fact) for fact in facts_of(model).items()]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{title}</title><link rel="icon" href="data:,"><style>{STYLE}</style>',
        f"<h1>{title}</h1>",
        f'<p class="score">{escape(headline)}</p><p>{escape(" ".join(others))}</p>',
        f"<h2>Advice</h2><p>{ADVICE[diagnosis['verdict']]}</p><p>{escape(summary['advice'])}</p>",
        _confusion(summary["held_out"]) if model.is_classifier else "",
        '<h2>Pictures</h2><div class="pictures">',
        *(_figure(draw, caption) for draw, caption in _pictures(model, training)),
        "</div><h2>What was done</h2><ul>",
        *(f"<li>{escape(note)}</li>" for note in summary["notes"]),
        "</ul><h2>The model</h2><table>",
        *(f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in facts),
        "</table></html>\n",
    ]
    with replacing(path) as file:
        file.write("\n".join(parts).encode())


def _confusion(scores: dict[str, Any]) -> str:
    counts = np.array(scores["confusion"])
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES_TABLED])
    labels = [escape(scores["labels"][k]) for k in shown]
    rows = ["<th></th>" + "".join(f"<th>{label}</th>" for label in labels)]
    for own, label in zip(shown, labels, strict=True):
        kinds = ["" if not counts[own, k] else "right" if k == own else "wrong" for k in shown]
        cells = (
            f'<td class="{kind}">{counts[own, k]:,}</td>'
            for k, kind in zip(shown, kinds, strict=True)
        )
        rows.append(f"<th>{label}</th>" + "".join(cells))
    cut = f" Only the {len(shown)} commonest classes are shown." * (len(shown) < len(counts))
    return (
        "<h2>Confusion matrix</h2><p>Each row is a true class, and each column a predicted one."
        f'{cut}</p><div class="wide"><table class="counts">'
        f"<tr>{'</tr><tr>'.join(rows)}</tr></table></div>"
    )


def _pictures(
    model: TableModel, training: "Training"
) -> Iterator[tuple[Callable[[Any], Any], str]]:
    data, machine = training.data, training.model.machine
    rows = training.sample[:ROWS_DRAWN]
    X, y = training.model.prepared(data.X[rows]), data.y[rows]
    if not model.is_classifier:
        held = training.held_out[:: 1 + len(training.held_out) // 2000]
        unseen = training.model.prepared(data.X[held]), data.y[held]
        yield (
            lambda ax: plot.residuals(machine, *unseen, ax=ax),
            "The errors on the held-out rows. A pattern is something that the model has missed.",
        )
        yield (
            lambda ax: plot.tube(machine, X, y, ax=ax),
            "Some training rows. Errors inside the tube cost nothing; the others are slack.",
        )
    elif min(X.shape) > 1 + hasattr(X, "nnz") and len(model.target.labels) <= MOST_CLASSES_TABLED:
        flat, labels = PCA(2, random_state=0).fit_transform(X), np.array(model.target.labels)[y]
        is_linear = getattr(machine, "kernel", "linear") == "linear"
        sketch = SVC(kernel="linear" if is_linear else "rbf", C=3).fit(flat, labels)
        yield (
            lambda ax: plot.boundary(sketch, flat, labels, ax=ax).set(
                xlabel="first principal component", ylabel="second principal component"
            ),
            f"A sketch, not the model itself: a second machine fitted to {len(y)} rows in the two "
            "directions along which they vary most.",
        )
    yield (
        lambda ax: plot.heat_map(training.tuning, ax=ax),
        f"The cross-validated {training.tuning.scoring} of the chosen kernel's settings. "
        "The star is the choice.",
    )
    yield (
        lambda ax: plot.learning_curve(training.tuning.learning_curve(), ax=ax),
        "If the validation score is still rising at the right, more rows would help.",
    )
    if hasattr(model.machine, "kernel_weights_"):
        yield lambda ax: plot.kernel_weights(model.machine, ax=ax), "How much each kernel counts."
    if model.is_classifier:
        yield (
            lambda ax: plot.losses(ax=ax),
            f"What a row costs, by its margin. This machine uses the "
            f"{getattr(machine, 'loss', 'hinge').replace('_', ' ')} loss.",
        )


def _figure(draw: Callable[[Any], Any], caption: str) -> str:
    figure, image = Figure((6, 4.5), layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
        draw(figure.subplots())
        figure.savefig(image, format="png", dpi=130)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    caption = escape(caption)
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )
