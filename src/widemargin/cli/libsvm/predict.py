"""`widemargin-svm-predict`."""

import sys
from typing import IO

from widemargin.cli.libsvm import shared
from widemargin.cli.libsvm.answers import Predictor
from widemargin.cli.messages import as_command, check_outputs
from widemargin.formats.files import replacing
from widemargin.formats.libsvm_file import LibsvmFile

USAGE = """\
Usage: widemargin-svm-predict [options] test_file model_file output_file
options:
-b 0|1 : also write probabilities, if the model has them (default 0)
-q : print nothing
"""


def main(arguments: list[str] | None = None) -> None:
    with as_command(prefix=""):
        flags, paths = shared.parse_flags(arguments, {"b": (shared.whole,), "q": ()}, USAGE)
        if len(paths) != 3:
            shared.usage_exit(USAGE)
        options = {flag[0]: values for flag, values in flags}
        (data, model, output), with_chances = paths, bool(options.get("b", [0])[0])
        check_outputs([output], spared=[data, model])
        with shared.failing_as("open model file", model):
            file = LibsvmFile.read(model)
        if with_chances and not file.has_probabilities:
            raise ValueError("Model does not support probabiliy estimates")  # LIBSVM's spelling
        with shared.failing_as("open output file", output), replacing(output) as out:
            scores = _write_answers(file, data, out, with_chances and not file.is_regression)
        if "q" not in options:
            sys.stdout.writelines(line + "\n" for line in _report(file, with_chances, scores))


def _write_answers(
    file: LibsvmFile, data: str, out: IO[bytes], with_chances: bool
) -> shared.Scores:
    predictor, scores = Predictor(file), shared.Scores()
    if with_chances:
        words = ["labels", *file.label] if file.is_classifier else ["label", "normal", "outlier"]
        out.write(" ".join(map(str, words)).encode() + b"\n")
    for rows in shared.chunks_of(data):
        if not len(rows.lines):
            continue
        if with_chances:
            answers, chances = predictor.answers_and_chances(rows)
            # LIBSVM writes the label with %g too, which spoils one of over six digits.
            form, columns = "{}" + " {:g}" * chances.shape[1] + "\n", chances.T.tolist()
        else:
            answers, form, columns = predictor.answers(rows), "{:.17g}\n", []
        scores.add(answers, rows.labels[:, 0])
        out.write("".join(map(form.format, answers.tolist(), *columns)).encode())
    return scores


def _report(file: LibsvmFile, with_chances: bool, scores: shared.Scores) -> list[str]:
    lines = []
    if file.has_probabilities and not with_chances:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    if not file.is_regression:
        counts = f"{scores.correct}/{scores.total}"
        return [*lines, f"Accuracy = {scores.percent_correct:g}% ({counts}) (classification)"]
    if with_chances and file.probA is not None:
        lines.append(f"{shared.LAPLACE}{file.probA[0]:g}")
    return [
        *lines,
        f"Mean squared error = {scores.mean_squared_error:g} (regression)",
        f"Squared correlation coefficient = {scores.squared_correlation:g} (regression)",
    ]
