"""A model as the commands make it: a file's columns, their preparation, and a machine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.formats.cells import Cells
from widemargin.formats.schema import Column, NamedColumns, NumberedColumns, label_cells
from widemargin.formats.sparse_text import SparseRows
from widemargin.formats.spellings import TEXT, Spelling, cell_text, gaps_with
from widemargin.runtime.arrays import Array, Rows

LABEL = "label"  # the name of a LIBSVM file's target


@dataclass(frozen=True, eq=False)
class TableModel:
    """`predict` and `predict_proba` take a pandas data frame with the training file's columns.

    A classifier's `machine` knows each class as its number among `target.labels`.
    """

    inputs: NamedColumns | NumberedColumns
    target: Column
    preparation: Any
    machine: Any
    #: What `train` found and chose, as plain data.
    summary: dict[str, Any] = field(default_factory=dict)
    #: The user's own words for a gap in the training file, which mean the same in any other.
    missing: tuple[str, ...] = ()

    @classmethod
    def around(cls, model: Any, is_zero_based: bool = False) -> "TableModel":
        """Any saved estimator, so that the commands can use it."""
        if isinstance(model, TableModel):
            return model
        if not hasattr(model, "predict") or not hasattr(model, "n_features_in_"):
            raise ValueError(f"This {type(model).__name__} cannot predict from a data file.")
        inputs: NamedColumns | NumberedColumns
        if hasattr(model, "feature_names_in_"):
            inputs = NamedColumns([Column(name, "number") for name in model.feature_names_in_])
        else:
            indices = np.arange(model.n_features_in_) + (not is_zero_based)
            inputs = NumberedColumns(indices, len(indices) < 2000, is_zero_based, is_complete=True)
        if not hasattr(model, "classes_"):
            return cls(inputs, Column("prediction", "number"), None, model)
        labels = [[cell_text(label)] for label in model.classes_.tolist()]
        target = Column("prediction", "category", labels, model.classes_.dtype.kind in "iuf")
        return cls(inputs, target, None, model)

    @property
    def final_machine(self) -> Any:
        return final_step(self.machine)

    @property
    def is_classifier(self) -> bool:
        return self.target.kind == "category"

    @property
    def has_probabilities(self) -> bool:
        return hasattr(self.machine, "predict_proba")

    @property
    def classes_(self) -> Array:
        """The labels in the order of `predict_proba`'s columns."""
        labels = self.target.labels
        if not self.target.is_numeric:
            return np.array(labels)
        cells = Cells(["y"], [np.array(labels, TEXT)], np.arange(len(labels)), Spelling("."))
        values = Column("y", "number").read(cells)
        return values.astype(np.int64) if (values == values.round()).all() else values

    def features(self, rows: Cells | SparseRows) -> Rows:
        return self.prepared(self.inputs.read(rows))

    def prepared(self, X: Rows) -> Rows:
        if self.preparation is not None:
            return self.preparation.transform(X)
        if not hasattr(self.machine, "feature_names_in_"):
            return X
        import pandas

        return pandas.DataFrame(X, columns=self.machine.feature_names_in_)

    def truth(self, rows: Cells | SparseRows) -> Array:
        """The target's values or codes."""
        cells = rows if isinstance(rows, Cells) else label_cells(rows, self.target.name)
        return self.target.read(cells)

    def answers(self, features: Rows) -> Array:
        """Values, or the codes of classes."""
        answers = self.machine.predict(features)
        is_coded = self.preparation is not None or not self.is_classifier
        return answers if is_coded else self.machine.classes_.searchsorted(answers)

    def probabilities(self, features: Rows) -> Array:
        return self.machine.predict_proba(features)

    def predict(self, X: Any) -> Array:
        answers = self.answers(self._features_of(X))
        return self.classes_[answers] if self.is_classifier else answers

    def predict_proba(self, X: Any) -> Array:
        return self.probabilities(self._features_of(X))

    def _features_of(self, X: Any) -> Rows:
        if isinstance(self.inputs, NamedColumns):
            return self.features(_frame_cells(X, Spelling(".", gaps=gaps_with(self.missing))))
        X = sparse.csr_array(X, dtype=np.float64)
        indices = X.indices.astype(np.int64) + (not self.inputs.is_zero_based)
        by_index = sparse.csr_array((X.data, indices, X.indptr), (X.shape[0], X.shape[1] + 1))
        return self.features(SparseRows(np.empty((0, 1)), by_index, 1 + np.arange(X.shape[0])))


def final_step(model: Any) -> Any:
    """The estimator inside any search or pipeline."""
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_)
    return final_step(model[-1]) if hasattr(model, "steps") else model


def _frame_cells(frame: Any, spelling: Spelling) -> Cells:
    def plain(series: Any) -> Array:
        if series.dtype.kind in "iuf":
            return series.to_numpy(np.float64, na_value=np.nan)
        values = series.astype(object).where(series.notna(), None)
        return np.array([cell_text(value) for value in values], TEXT)

    if not hasattr(frame, "columns"):
        raise TypeError("This model was trained on named columns, so it needs a data frame.")
    columns = [plain(series) for _, series in frame.items()]
    return Cells([str(n) for n in frame.columns], columns, 1 + np.arange(len(frame)), spelling)
