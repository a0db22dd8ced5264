"""Bias or variance: what a model's training and validation errors say, and what to do."""

from dataclasses import dataclass

# Shares of a trivial model's error.
LARGE_GAP, LARGE_ERROR = 0.25, 0.5


@dataclass(frozen=True)
class Diagnosis:
    """Scores are accuracies, or R² in regression."""

    verdict: str  # "high bias", "high variance" or "neither"
    remedy: str
    training_score: float
    validation_score: float
    baseline_score: float  # of always giving the commonest class, or the mean

    def __str__(self) -> str:
        finding = {
            "high bias": "High bias: the model is poor even on the rows that it was trained on",
            "high variance": "High variance: the model is much better on its training rows",
            "neither": "Neither bias nor variance stands out",
        }[self.verdict]
        return (
            f"{finding} (training {self.training_score:.3f}, validation "
            f"{self.validation_score:.3f}, baseline {self.baseline_score:.3f}). {self.remedy}"
        )


def diagnose(training: float, validation: float, baseline: float, has_width: bool) -> Diagnosis:
    """`has_width` says whether the kernel has a gamma."""
    room = max(1 - baseline, 1e-12)
    error, gap = (1 - training) / room, (training - validation) / room
    if gap > LARGE_GAP and gap >= error / 2:
        width = ", or widen sigma (a lower gamma)" if has_width else ""
        verdict, remedy = "high variance", f"Lower C{width}. More rows would help."
    elif error > LARGE_ERROR:
        width = "narrow sigma (a higher gamma)" if has_width else "use the RBF kernel"
        remedy = f"Raise C, or {width}. More rows will not help; better features might."
        verdict = "high bias"
    else:
        verdict, remedy = "neither", "No change of C or sigma is called for."
    return Diagnosis(verdict, remedy, training, validation, baseline)
