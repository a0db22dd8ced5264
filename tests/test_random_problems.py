import numpy as np
import pytest
from random_problems import judge

from widemargin import LinearSVC

# Merged copies near their bound, extreme costs, overshooting line searches and drifting sums.
ONCE_WRONG = [143, 511, 533, 919, 1031, 1093, 1396, 1535, 1690, 2132, 4012, 5569, 7580, 8192]
ONCE_WRONG += [10187, 11957, 12016]  # a hard margin's two classes; float32 near the centre


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_awkward_problems_end_rightly(first):
    outcomes = [judge(seed) for seed in range(first, first + 50)]
    assert outcomes.count("right") >= 38


@pytest.mark.parametrize("seed", ONCE_WRONG)
def test_problems_that_found_faults(seed):
    assert judge(seed) == "right"


@pytest.mark.parametrize("seed", [648, 8021])  # one rounding error in either is more than `tol`
def test_drifting_sums_never_pass_for_a_proof(seed):
    assert judge(seed) in ("right", "warned")


@pytest.mark.parametrize("C", [1, 100, 1e4])
def test_the_hinge_on_a_rare_class(C):
    X = np.random.default_rng(0).normal(size=(2000, 30))
    y = X[:, 0] + np.random.default_rng(1).normal(size=2000) > 2.8
    model = LinearSVC(loss="hinge", C=C).fit(X, y)
    assert model.duality_gap_ <= model.tol * model.objective_
    assert model.n_iter_ < 300
