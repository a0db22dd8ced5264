"""`widemargin evaluate`: a model's scores on rows whose target is known."""

from dataclasses import replace

from widemargin.cli.dataset import with_target
from widemargin.cli.describe import show
from widemargin.cli.messages import plain, say
from widemargin.cli.predict import features_of
from widemargin.cli.scores import Tally, in_words
from widemargin.formats.cells import Cells
from widemargin.formats.reading import Reading
from widemargin.formats.table_model import TableModel
from widemargin.formats.tables import read_chunks

MOST_CLASSES_SHOWN, WIDEST_LABEL = 15, 20


def run(model: TableModel, path: str, reading: Reading, target: str | None, as_json: bool) -> None:
    if hasattr(model.final_machine, "offset_"):
        raise ValueError("A one-class model has no target to be scored against. Use predict.")
    model = replace(model, target=replace(model.target, name=target or model.target.name))
    tally, total = Tally(model.target, model.summary.get("baseline_guess")), 0
    for rows in read_chunks(path, reading, [*model.inputs.names, model.target.name], say):
        total += len(rows.lines)
        if isinstance(rows, Cells):
            if model.preparation is None and target is None:
                raise ValueError("This model was saved from Python, so name its --target.")
            rows = with_target(rows, model.target.name)
        if len(rows.lines):
            inputs = rows.without(model.target.name) if isinstance(rows, Cells) else rows
            tally.add(model.truth(rows), model.answers(features_of(model, inputs)))
    if not tally.rows:
        raise ValueError("The file has no rows with a target.")
    if total > tally.rows:
        say(f"Left out {total - tally.rows:,} of {total:,} rows, which have no target.")
    scores = tally.scores()
    lines = in_words(scores, "rows")
    if 0 < len(model.target.labels) <= MOST_CLASSES_SHOWN:
        labels = [plain(label)[:WIDEST_LABEL] for label in model.target.labels]
        table = [["true \\ predicted", *labels]]
        table += [
            [label, *map(str, row)] for label, row in zip(labels, scores["confusion"], strict=True)
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", *("  ".join(map(str.rjust, row, widths)) for row in table)]
    show(scores, lines, as_json)
