"""What the pictures share. Matplotlib reads `$` as mathematics unless it is told not to."""

from typing import Any

from widemargin.runtime.extras import require

INK, ALARM = "#1c2430", "#c0392b"
LONGEST_LABEL = 40


def axes_or_new(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def shortened(label: Any) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def name_axes(ax: Any, across: Any, up: Any) -> None:
    ax.set_xlabel(shortened(across), parse_math=False)
    ax.set_ylabel(shortened(up), parse_math=False)


def add_legend(ax: Any, entries: list[tuple[Any, Any]]) -> None:
    """Each entry is an artist and its label."""
    legend = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), fontsize="small")
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shortened(label), parse_math=False)
