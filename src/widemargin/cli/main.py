"""The `widemargin` command. Each subcommand imports what it needs, so that help is quick."""

import sys
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Group, Parameter

from widemargin import __version__
from widemargin.cli.messages import as_command, say
from widemargin.cli.options import Choices, Roles
from widemargin.formats.reading import Reading

USAGE_ERROR = 2
File = Annotated[str, Parameter(allow_leading_hyphen=False)]
Output = Annotated[str | None, Parameter(name=["--output", "-o"])]
RoleOptions = Annotated[Roles | None, Parameter(name="*", group=Group("Columns", sort_key=1))]
MachineOptions = Annotated[Choices | None, Parameter(name="*", group=Group("Machine", sort_key=2))]
ReadingOptions = Annotated[Reading | None, Parameter(name="*", group=Group("Reading", sort_key=3))]

app = App(
    name="widemargin",
    version=__version__,
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative=(), show_default=False),
    help="""Fast, exact support vector machines.

    Example: widemargin train data.csv --target species --output model.wm
    """,
)


@app.command
def train(
    file: File, /, *,
    output: Output = None,
    report: str | None = None,
    json: bool = False,
    scheduler: str | None = None,
    roles: RoleOptions = None,
    choices: MachineOptions = None,
    reading: ReadingOptions = None,
) -> None:  # fmt: skip
    """Prepare a table, tune a machine on it, and score it on rows that were held out.

    Example: widemargin train penguins.csv --target species -o penguins.wm --report report.html

    Parameters
    ----------
    file
        CSV, TSV, Excel, Parquet or LIBSVM, perhaps compressed. - is standard input.
    output
        Where to save the model.
    report
        Where to write a page with scores, pictures and advice.
    json
        Print the result as JSON.
    scheduler
        The address of a Dask scheduler, whose workers read a folder of Parquet files.
    """
    from widemargin.cli.train import run

    options = roles or Roles(), choices or Choices(), reading or Reading()
    run(file, *options, output=output, report=report, as_json=json, scheduler=scheduler)


@app.command
def predict(
    model: File, file: File, /, *,
    output: Output = None,
    copy: tuple[str, ...] = (),
    json: bool = False,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    reading: ReadingOptions = None,
) -> None:  # fmt: skip
    """Write CSV with a prediction for each row, and probabilities if the model has them.

    Example: widemargin predict penguins.wm new.csv --copy id -o answers.csv

    Parameters
    ----------
    model
        A saved model.
    file
        The rows. Columns are matched by name. - is standard input.
    output
        Where to write. By default standard output.
    copy
        A column to copy beside the predictions. Repeat it for several.
    json
        Write a JSON object on each line instead.
    jobs
        The number of threads.
    device
        cuda or cuda:1 runs the kernel work on a GPU.
    scheduler
        The address of a Dask scheduler, whose workers read a folder of Parquet files.
    """
    from widemargin.cli.predict import load_for_use, run

    loaded, reading = load_for_use(model, reading or Reading(), jobs, device)
    run(loaded, file, reading, copy, output=output, as_json=json, scheduler=scheduler, spared=model)


@app.command
def evaluate(
    model: File, file: File, /, *,
    target: str | None = None,
    json: bool = False,
    jobs: int | None = None,
    device: str = "cpu",
    reading: ReadingOptions = None,
) -> None:  # fmt: skip
    """Score a model on rows whose target is known.

    Example: widemargin evaluate penguins.wm test.csv

    Parameters
    ----------
    model
        A saved model.
    file
        The rows. - is standard input.
    target
        The target's column, if it has another name than in training.
    json
        Print the result as JSON.
    jobs
        The number of threads.
    device
        cuda or cuda:1 runs the kernel work on a GPU.
    """
    from widemargin.cli.evaluate import run
    from widemargin.cli.predict import load_for_use

    loaded, reading = load_for_use(model, reading or Reading(), jobs, device)
    run(loaded, file, reading, target, as_json=json)


@app.command
def inspect(model: File, /, *, json: bool = False) -> None:
    """Describe a saved model: its columns, machine, proof and scores.

    Example: widemargin inspect penguins.wm

    Parameters
    ----------
    model
        A saved model.
    json
        Print the result as JSON.
    """
    from widemargin.cli.describe import run

    run(model, as_json=json)


@app.command
def export(model: File, output: File, /, *, to: Literal["onnx", "libsvm"] = "onnx") -> None:
    """Write a model as ONNX, with its preparation, or in LIBSVM's format.

    Example: widemargin export penguins.wm penguins.onnx

    Parameters
    ----------
    model
        A saved model.
    output
        The file to write.
    to
        The format. By default onnx.
    """
    from widemargin.cli.export import run

    run(model, output, to)


@app.command
def demo() -> None:
    """Fit handwritten digits beside scikit-learn, and show the times, accuracy and proof."""
    from widemargin.cli.demo import run

    run()


def main(arguments: list[str] | None = None) -> None:
    with as_command():
        try:
            app(arguments, print_error=False, exit_on_error=False, result_action="return_none")
        except CycloptsError as error:
            say(f"Error: {' '.join(str(error).split())} See --help.")
            sys.exit(USAGE_ERROR)
