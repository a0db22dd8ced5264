"""Exported models, run by onnxruntime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from commands import QUICK, orchard, refusal, run
from hypothesis import given
from hypothesis import strategies as st
from libsvm_support import sample, write_rows
from scipy import sparse
from sklearn import preprocessing, svm
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.formats import onnx_graph
from widemargin.kernels import RBF, Laplacian, Linear, Perceptron, Polynomial

METHODS = {"prediction": "predict", "scores": "decision_function", "probabilities": "predict_proba"}
KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "perceptron"]
KERNELS += [Laplacian(distance="euclidean"), RBF(gamma=[1, 2, 0, 0.1, 1, 1]), Polynomial(0)]
KERNELS += [2 * RBF(columns=[4, 0]) * Polynomial(2, coef0=1, columns=[1]) + Linear()]
CLASSIFIERS = [
    wm.SVC(),
    wm.SVC(break_ties=True),
    wm.SVC(decision_function_shape="ovo"),
    wm.SVC(multi_class="ovr"),
    wm.SVC(multi_class="crammer_singer"),
    wm.SVC(probability=True),
    wm.SVC(probability=True, decision_function_shape="ovo"),
    wm.SVC(probability=True, multi_class="ovr", kernel="linear"),
    wm.SVC(probability=True, multi_class="crammer_singer"),
    wm.NuSVC(),
    wm.LinearSVC(fit_intercept=False),
    wm.LinearSVC(loss="logistic"),
    wm.LinearSVC(multi_class="crammer_singer"),
    wm.MultipleKernelSVC(["linear", "rbf", "laplacian"], probability=True, normalize=True),
    wm.LandmarkSVC(20),
    wm.LandmarkSVC(20, loss="logistic", penalty="l1"),
    wm.LandmarkSVC(20, penalty="l1", C=1e-6),
    wm.SVCCV(Cs=[1], gammas=[0.1], cv=2, scale=True, probability=True),
    make_pipeline(wm.LandmarkFeatures(20), "passthrough", wm.LinearSVC()),
]
OTHERS = [wm.SVR(), wm.SVR(epsilon=100), wm.NuSVR(), wm.LinearSVR(fit_intercept=False)]
OTHERS += [wm.MultipleKernelSVR(), wm.LandmarkSVR(20), wm.OneClassSVM()]
OTHERS += [wm.SVRCV(Cs=[1], gammas=[0.1], epsilons=[0.1], cv=2)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(exported, inputs):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(found, wanted, allowed=1e-6):
    assert found.shape == wanted.shape
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(found, wanted, rtol=0, atol=allowed)
    else:
        assert found.tolist() == wanted.tolist()


def assert_exports(model, X, allowed=1e-6, dtype=np.float64):
    found = outputs(wm.to_onnx(model, dtype=dtype), {"X": X})
    assert set(found) == {name for name, method in METHODS.items() if hasattr(model, method)}
    for name, values in found.items():
        assert_same(values, getattr(model, METHODS[name])(X), allowed)


@pytest.mark.parametrize("labels", [["b", "é"], [5, -2, 9, 0]], ids=str)
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: "".join(str(model).split()))
def test_classifiers(model, labels):
    assert_exports(clone(model).fit(*sample(labels)), sample(labels, seed=1)[0])


@pytest.mark.parametrize("model", OTHERS, ids=str)
def test_regression_and_outliers(model):
    assert_exports(clone(model).fit(*sample([])), sample([], seed=1)[0])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_kernels_on_new_and_on_training_rows(kernel, container):
    X, y = sample([])
    model = wm.SVR(kernel=kernel).fit(container(X), np.column_stack([y, y**2]))
    assert_exports(model, np.vstack([X[:30], X[:30] + 0.1]))


def test_precomputed_converted_and_weightless_classes():
    X, y = sample([1, 2, 3, 4])
    assert_exports(wm.SVC(kernel="precomputed").fit(rbf_kernel(X), y), rbf_kernel(X[:9] + 1, X))
    assert_exports(wm.from_sklearn(svm.SVC().fit(X, y)), X)
    assert_exports(wm.from_sklearn(svm.LinearSVC().fit(X, y).sparsify()), X)
    assert_exports(wm.SVC(class_weight={2: 0}).fit(X, y), X)


@pytest.mark.parametrize("labels", [[True, False], [2.0, 1.0], np.uint8([7, 200])], ids=str)
def test_labels_keep_their_kind_and_are_listed(labels):
    X, y = sample(list(labels))
    model = wm.SVC().fit(X, y)
    assert_exports(model, X)
    (note,) = wm.to_onnx(model).metadata_props
    assert (note.key, json.loads(note.value)) == ("classes", sorted(labels))


@given(
    st.sampled_from([0, 1e3, 1e6, 1e9]),
    st.sampled_from([0, 1e3, 1e7]),
    st.sampled_from([RBF(0.5), Laplacian(0.5), Perceptron()]),
)
def test_accuracy_survives_offsets_and_distant_clusters(offset, distance, kernel):
    X, y = sample([1, 2], rows=40)
    X = X + offset + distance * (np.arange(40) // 20)[:, None]
    model = wm.SVC(kernel=kernel, C=100).fit(X, y)
    direct = model.kernel_(X + 0.25, model.support_vectors_) @ model.dual_coef_[0]
    assert_same(
        outputs(wm.to_onnx(model), {"X": X + 0.25})["scores"], direct + model.intercept_, 1e-4
    )


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.StandardScaler(with_std=False),
        preprocessing.MinMaxScaler((-2, 3), clip=True),
        preprocessing.MinMaxScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.RobustScaler(with_centering=False),
    ],
    ids=str,
)
def test_scalers(scaler):
    X, y = sample([1, 2])
    assert_exports(make_pipeline(scaler, wm.SVC()).fit(X + 5, y), 2 * X + 5)


def test_features_alone_and_float32_inputs():
    X, y = sample([1, 2, 3])
    features = wm.LandmarkFeatures(7).fit(X)
    assert_same(outputs(wm.to_onnx(features), {"X": X})["features"], features.transform(X))
    assert_exports(wm.SVC().fit(X + 1000, y), np.float32(X + 1000), dtype=np.float32)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("rows", [0, 1])
def test_the_smallest_batches(kernel, rows):
    X, y = sample([1, 2, 3])
    model = wm.SVC(kernel=kernel, probability=True).fit(X, y)
    found = outputs(wm.to_onnx(model), {"X": X[:rows]})
    assert_same(found["probabilities"], model.predict_proba(X)[:rows])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (wm.SVC(kernel=rbf_kernel), "cannot express the kernel .*rbf_kernel"),
        (wm.LandmarkSVC(5, kernel=rbf_kernel), "cannot express the kernel"),
        (make_pipeline(PCA(), wm.SVC()), "does not cover PCA"),
        (svm.SVC(), "from_sklearn"),
        (wm.SVC(), "over 2 GB"),
    ],
)
def test_what_cannot_be_exported_is_named(model, reason, monkeypatch):
    monkeypatch.setattr(onnx_graph, "MOST_BYTES", 1000)
    Path("model.onnx").write_text("earlier")
    with pytest.raises(ValueError, match=reason):
        wm.to_onnx(model.fit(*sample([1, 2])), "model.onnx")
    assert Path("model.onnx").read_text() == "earlier"


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVCCV(), wm.LinearSVR(), wm.LandmarkFeatures()])
def test_an_unfitted_model_is_refused(model):
    with pytest.raises(NotFittedError):
        wm.to_onnx(model)


def exported_by_command(options):
    run(f"train {options} --output model.wm")
    run("export model.wm model.onnx")
    return onnx.load("model.onnx"), wm.load("model.wm")


@pytest.mark.parametrize(
    "options",
    [
        f"--target fruit --probability {QUICK}",
        "--target fruit --machine linear -C 1",
        f"--target crate --task classification {QUICK}",
        f"--target price --category crate {QUICK}",
        "--machine one-class",
    ],
)
def test_the_commands_preparation_is_exported(options):
    def table(seed):
        frame = orchard(seed=seed).assign(crate=np.tile([10, 2.5, 30], 50))
        frame.loc[::11, "town"] = None
        return frame

    table(0).to_csv("train.csv", index=False)
    exported, model = exported_by_command(f"train.csv {options}")
    new = table(1)
    new.loc[:5, "town"] = ["Oslo", "ZÜRICH", "são paulo", "NA", "", "n/a"]
    new.loc[:1, "crate"], new.loc[:1, "picked"] = [np.nan, 4], pd.NaT
    columns = new.assign(picked=(new.picked - pd.Timestamp(0)).dt.days * 1.0).fillna({"town": ""})
    found = outputs(exported, {i.name: columns[i.name].to_numpy() for i in exported.graph.input})
    assert_same(found["prediction"], model.predict(new))
    if model.has_probabilities:
        assert_same(found["probabilities"], model.predict_proba(new))


@pytest.mark.parametrize("empty_columns", [0, 5000])
def test_a_model_of_a_libsvm_file_takes_one_matrix(empty_columns):
    X, y = sample([3, -1, 2])
    rare = np.eye(len(X), empty_columns, 7)
    X = np.hstack([X[:, :2], np.zeros((len(X), 1)), rare, 100 * X[:, 2:]])
    write_rows("rows", X, y)
    exported, model = exported_by_command(f"rows {QUICK}")
    assert_same(outputs(exported, {"X": X})["prediction"], model.predict(X))


def test_a_column_may_have_an_outputs_name():
    frame = orchard()[["width", "price", "fruit"]].rename(columns={"width": "scores"})
    frame.to_csv("train.csv", index=False)
    exported, _ = exported_by_command(f"train.csv --target fruit {QUICK}")
    found = outputs(exported, {name: frame[name].to_numpy() for name in ("scores", "price")})
    assert list(found) == ["prediction", "scores_"]
    assert "scaling and encoding" in refusal("export model.wm other --to libsvm")
    assert "named twice" in refusal("export model.wm model.wm")
    assert "not a widemargin model" in refusal("export train.csv other")
