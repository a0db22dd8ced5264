"""The commands' preparation against scikit-learn's transformers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from widemargin.estimators.preparation import MOST_CATEGORIES, Preparation


@given(st.integers(0, 1000), st.sampled_from([1e-100, 1, 1e100]))
def test_numbers_and_their_gaps(seed, scale):
    rng = np.random.default_rng(seed)
    X = np.r_[[[np.nan]], 5 + rng.normal(size=(30, 1))]
    expected = StandardScaler().fit(X).transform(np.nan_to_num(X, nan=np.nanmedian(X)))
    found = Preparation(["number"]).fit_transform(X * scale)
    np.testing.assert_allclose(found, np.c_[expected, np.isnan(X)], atol=1e-12)


def test_categories_that_are_rare_unseen_or_too_many():
    X = np.array([[2.0], [2], [2], [5], [5], [7]])
    new = np.array([[5.0], [2], [7], [-1], [np.nan]])
    encoder = OneHotEncoder(categories=[[2, 5]], handle_unknown="ignore").fit(X)
    found = Preparation(["category"]).fit(X).transform(new)
    np.testing.assert_array_equal(found, encoder.transform(new).toarray())
    many = np.arange(1000.0)[:, None] // 2
    assert Preparation(["category"]).fit_transform(many).shape == (1000, MOST_CATEGORIES)


def test_a_date_knows_its_weekday():
    days = 19_000 + np.arange(100.0)[:, None]
    features = Preparation(["date"]).fit_transform(days)
    assert features.shape == (100, 3)
    np.testing.assert_allclose(features[7:, 1:], features[:-7, 1:], atol=1e-9)


def test_a_rare_flag_does_not_outweigh_the_rest():
    assert np.ptp(Preparation(["number"]).fit_transform(np.eye(1000, 1))) == pytest.approx(1)


def test_sparse_rows_stay_sparse():
    X = sparse.csr_array(sparse.random(20, 30, 0.1, random_state=0) * -7)
    found = Preparation().fit_transform(X)
    np.testing.assert_allclose(found.toarray(), MaxAbsScaler().fit_transform(X).toarray())
