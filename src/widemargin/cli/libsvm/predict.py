"""`widemargin-svm-predict`."""

import sys

from widemargin.cli.libsvm import shared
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
        if len(paths) < 3:
            shared.usage_exit(USAGE)
        options = {flag[0]: values for flag, values in flags}
        check_outputs(paths[2:3], spared=paths[:2])
        lines = _predict(paths[0], paths[1], paths[2], bool(options.get("b", [0])[0]))
        sys.stdout.writelines(line + "\n" for line in lines if "q" not in options)


def _predict(data: str, model: str, output: str, with_probabilities: bool) -> list[str]:
    with shared.failing_as("open model file", model):
        file = LibsvmFile.read(model)
    is_regression, lines = file.svm_type.endswith("svr"), []
    has_probabilities = bool(
        len(file.probA) or len(file.prob_density_marks) or len(file.label) == 1
    )
    if with_probabilities and not has_probabilities:
        raise ValueError("Model does not support probabiliy estimates")  # LIBSVM's own spelling
    if has_probabilities and not with_probabilities and len(file.label) != 1:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    predictor, scores = shared.Predictor(file, with_probabilities), shared.Scores()
    with shared.failing_as("open output file", output), replacing(output) as out:
        if with_probabilities and is_regression:
            lines.append(f"{shared.LAPLACE}{file.probA[0]:g}")
        elif with_probabilities:
            words = (
                ["labels", *map(str, file.label)]
                if file.is_classifier
                else ["label normal outlier"]
            )
            out.write(" ".join(words).encode() + b"\n")
        for rows in shared.chunks_of(data):
            if not len(rows.lines):
                continue
            answers, chances = predictor(rows)
            scores.add(answers, rows.labels[:, 0])
            if chances is None:
                text = "".join(map("{:.17g}\n".format, answers.tolist()))
            else:
                form = " ".join(["{:g}"] * (1 + chances.shape[1])) + "\n"
                text = "".join(map(form.format, answers.tolist(), *chances.T.tolist()))
            out.write(text.encode())
    if not is_regression:
        counts = f"{scores.correct}/{scores.total}"
        return [*lines, f"Accuracy = {scores.percent_correct:g}% ({counts}) (classification)"]
    return [
        *lines,
        f"Mean squared error = {scores.mean_squared_error:g} (regression)",
        f"Squared correlation coefficient = {scores.squared_correlation:g} (regression)",
    ]
