"""`widemargin inspect`, and the printing of any command's result."""

import json
from typing import Any

from widemargin.cli.messages import plain
from widemargin.cli.scores import in_words
from widemargin.formats.saved import load
from widemargin.formats.table_model import TableModel, final_step

PROOF = ("kkt_violation_", "duality_gap_", "objective_")


def show(facts: dict[str, Any], lines: list[str], as_json: bool) -> None:
    if as_json:  # JSON has no infinity or NaN, so those become text
        print(json.dumps(json.loads(json.dumps(facts), parse_constant=str), indent=2))
    else:
        print("\n".join(map(plain, lines)))


def facts_of(model: Any) -> dict[str, Any]:
    machine = final_step(model.machine if isinstance(model, TableModel) else model)
    facts: dict[str, Any] = {"estimator": " ".join(repr(machine).split())}
    if isinstance(model, TableModel):
        facts["target"] = model.target.name
        if model.is_classifier:
            facts["classes"] = model.target.labels
        if model.inputs.names:
            facts["columns"] = dict(zip(model.inputs.names, model.inputs.kinds, strict=True))
    elif hasattr(machine, "classes_"):
        facts["classes"] = list(map(str, machine.classes_))
    if hasattr(machine, "n_features_in_"):
        facts["features"] = int(machine.n_features_in_)
    if hasattr(machine, "support_"):
        facts["support_vectors"] = len(machine.support_)
    if hasattr(machine, "landmarks_"):
        facts["landmarks"] = machine.landmarks_.shape[0]
    if hasattr(machine, "kernel_weights_"):
        facts["kernel_weights"] = machine.kernel_weights_.tolist()
    facts["probabilities"] = hasattr(machine, "predict_proba")
    return facts | {name[:-1]: getattr(machine, name) for name in PROOF if hasattr(machine, name)}


def fact_in_words(name: str, value: Any) -> tuple[str, str]:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} ({item})" for key, item in value.items())
        if isinstance(value, list):
            return ", ".join(map(text, value))
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return name.replace("_", " ").capitalize().replace("Kkt", "KKT"), text(value)


def run(path: str, as_json: bool) -> None:
    model = load(path)
    facts, summary = facts_of(model), getattr(model, "summary", {})
    lines = [": ".join(fact_in_words(*fact)) for fact in facts.items()]
    if summary:
        lines += [
            "",
            *summary["notes"],
            *in_words(summary["held_out"], "held-out rows"),
            summary["advice"],
        ]
    show(facts | summary, lines, as_json)
