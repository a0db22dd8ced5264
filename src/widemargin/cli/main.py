"""The `widemargin` command. Each subcommand imports what it needs, so that help is quick."""

from cyclopts import App

from widemargin import __version__

app = App(name="widemargin", version=__version__, help="Fast, exact support vector machines.")


@app.command
def demo() -> None:
    """Fit handwritten digits beside scikit-learn, and show the times, accuracy and proof."""
    from widemargin.cli.demo import run

    run()


def main() -> None:
    app()
