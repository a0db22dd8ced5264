"""`widemargin train`, `predict`, `evaluate` and `inspect`, as a user meets them."""

import json
import re
import subprocess
import sys
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, orchard, refusal, run
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, make_moons

import widemargin
from widemargin.cli import machines
from widemargin.cli.options import Choices
from widemargin.estimators.preparation import Preparation
from widemargin.formats import tables

FRUIT = "train data.csv --target fruit --ignore price -o model.wm"
PRICE = "train data.csv --target price -o model.wm"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orchard().to_csv("data.csv", index=False)
    orchard(100, seed=1).to_csv("new.csv", index=False)


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "Example: widemargin train" in done.stdout
    assert "cyclopts" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "numba", "pandas", "matplotlib"}
    assert run("--version").out.strip() == widemargin.__version__


def test_classification_from_file_to_scores():
    trained = run(f"{FRUIT} --probability")
    assert "Classification: 'fruit' has 3 classes" in trained.err
    assert "Machine: exact, because" in trained.err
    assert "30 held-out rows" in trained.out
    assert "Baseline" in trained.out
    answers, truth = run("predict model.wm new.csv").table(), pd.read_csv("new.csv")
    assert list(answers) == ["fruit", "P(apple)", "P(pêche)", "P(quince)"]
    assert (answers.iloc[:, 1:].idxmax(axis=1) == "P(" + answers.fruit + ")").all()
    scores = run("evaluate model.wm new.csv --json").json()
    assert scores["accuracy"] == metrics.accuracy_score(truth.fruit, answers.fruit) > 0.85
    assert scores["confusion"] == metrics.confusion_matrix(truth.fruit, answers.fruit).tolist()
    balanced = metrics.balanced_accuracy_score(truth.fruit, answers.fruit)
    assert scores["balanced_accuracy"] == pytest.approx(balanced)
    assert widemargin.load("model.wm").predict(orchard(100, 1)).tolist() == answers.fruit.tolist()
    facts = run("inspect model.wm --json").json()
    kinds = {"picked": "date", "town": "category", "weight g": "number", "width": "number"}
    assert facts["columns"] == kinds
    assert "Classes: apple, pêche, quince" in run("inspect model.wm").out


def test_regression_from_file_to_scores():
    assert "Regression: 'price'" in run(PRICE).err
    answers, truth = run("predict model.wm new.csv").table().price, pd.read_csv("new.csv").price
    scores = run("evaluate model.wm new.csv --json").json()
    assert scores["r2"] == pytest.approx(metrics.r2_score(truth, answers))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, answers))
    assert scores["rmse"] < scores["baseline_rmse"] / 3


def test_the_same_data_give_the_same_bytes():
    run(FRUIT)
    first = Path("model.wm").read_bytes()
    run(FRUIT.replace("data.csv", "-"), stdin=Path("data.csv").read_bytes())
    assert Path("model.wm").read_bytes() == first


@pytest.mark.parametrize("machine", ["exact", "linear"])
def test_held_out_rows_and_folds_teach_the_preparation_nothing(monkeypatch, machine):
    seen, fit = [], Preparation.fit

    def recording_fit(self, X, y=None):
        seen.append(frozenset(X[:, 2]))  # the weights, which all differ
        return fit(self, X)

    monkeypatch.setattr(Preparation, "fit", recording_fit)
    run(f"{FRUIT} --machine {machine} -C 1")
    *before, final = seen
    assert len(final) == 150
    assert len(frozenset().union(*before)) == 120
    assert len({rows for rows in before if len(rows) == 96}) == 5


@pytest.mark.parametrize(
    ("command", "estimator"),
    [
        (f"{FRUIT} --machine linear --probability", r"LinearSVC\(.*logistic"),
        (f"{FRUIT} --machine landmarks {QUICK} --set n_landmarks=40", "LandmarkSVC.*landmarks=40"),
        (f"{FRUIT} --machine nu --gamma 0.1", "NuSVC"),
        (f"{FRUIT} --kernel rbf --kernel linear -C 2", r"MultipleKernelSVC\(C=2"),
        (f"{FRUIT} --kernel '2 * RBF(gamma=0.1) + Linear()' -C 2", r"SVC.*gamma=0.1.*Linear"),
        (f"{FRUIT} --kernel poly --set degree=2 --set coef0=1 {QUICK}", "SVC.*degree=2.*poly"),
        (f"{FRUIT} --balanced {QUICK}", "SVC.*balanced"),
        (f"{FRUIT} --set \"class_weight={{'quince': 2}}\" {QUICK}", r"SVC.*\{2: 2\}"),
        (f"{PRICE} --machine linear --epsilon 0.5", "LinearSVR.*epsilon=0.5"),
        (f"{PRICE} -C 0.001 -C 30 --gamma 0.05 --epsilon 0.25", r"SVR\(C=30.*epsilon=0.25"),
    ],
)
def test_options_reach_the_estimator(command, estimator):
    run(command)
    assert re.match(estimator, run("inspect model.wm --json").json()["estimator"])
    scores = run("evaluate model.wm new.csv --json").json()
    assert scores.get("accuracy", scores.get("r2")) > 0.7


@pytest.mark.parametrize(
    ("rows", "features", "machine"),
    [
        (500, 20, "exact"),
        (200, 10_000, "linear"),
        (10**6, 50_000, "linear"),
        (10**6, 20, "landmarks"),
    ],
)
def test_the_machine_follows_the_size(rows, features, machine):
    notes = []
    assert machines.choose(Choices(), rows, features, notes.append) == machine
    assert f"{rows:,} rows" in notes[0]


@pytest.mark.parametrize("target", ["fruit", "price"])
def test_ten_rows_are_enough(target):
    orchard(10).to_csv("data.csv", index=False)
    result = run(f"train data.csv --target {target} --report page.html --json")
    assert result.json()["held_out"]["rows"] == 2
    assert "Warning" not in result.err


def test_one_class_flags_a_far_row():
    run("train data.csv --machine one-class -o model.wm")
    orchard().head(1).assign(width=1000).to_csv("far.csv", index=False)
    assert run("predict model.wm far.csv").out == "inlier\n-1\n"
    assert (run("predict model.wm data.csv").table().inlier == 1).mean() > 0.9


def test_identifiers_copies_and_rows_with_no_target():
    table = orchard().drop(columns="price")
    table["CrateID"] = np.random.default_rng(0).permutation(10**4)[:150]
    table["serial"] = [f"x{k}" for k in range(150)]
    table["initial"] = table.fruit.str[0]
    table.loc[:2, "fruit"] = None
    table.loc[3, "fruit"] = "aple"
    table.loc[3, "initial"] = "z"
    table.to_csv("data.csv")
    said = run(f"train data.csv --target fruit {QUICK} -o model.wm").err
    assert "Left out 3 of 150 rows" in said
    assert "Check the spelling of ['aple']" in said
    assert "'initial' repeats the target" in said
    assert set(re.findall("Left out '(.*)', which looks", said)) == {
        "CrateID",
        "serial",
        "column 1",
    }
    assert widemargin.load("model.wm").inputs.names == ["picked", "town", "weight g", "width"]
    run(f"train data.csv --target fruit {QUICK} -o model.wm --keep initial --ignore town")
    assert widemargin.load("model.wm").inputs.names == ["initial", "picked", "weight g", "width"]


def test_predict_matches_columns_by_name():
    run(f"{FRUIT} {QUICK}")
    expected, new = run("predict model.wm new.csv").out, pd.read_csv("new.csv")
    changed = new.drop(columns="fruit").iloc[:, ::-1].rename(columns={"weight g": " Weight_G"})
    assert run("predict model.wm - -o -", changed.to_csv(sep="\t").encode()).out == expected
    odd = b"weight g,width,town,picked\n2700,,Atlantis,\n"
    answer = run("predict model.wm -", odd)
    assert answer.out == "fruit\nquince\n"
    assert "'town' has values that training never saw" in answer.err
    line = run("predict model.wm - --json --copy town", odd).out
    assert json.loads(line) == {"town": "Atlantis", "fruit": "quince"}
    assert run("predict model.wm -", odd.splitlines()[0]).out == "fruit\n"
    assert "no column 'width'" in refusal("predict model.wm -", odd.replace(b"width", b"w"))


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_code_for_gaps_is_remembered(write):
    run(f"{PRICE} {QUICK}")
    expected, coded = run("predict model.wm data.csv").out, orchard().fillna(-999)
    getattr(coded, write)("coded", index=False)
    run(f"train coded --target price {QUICK} --missing=-999 -o model.wm")
    assert run("predict model.wm coded").out == expected
    answers = widemargin.load("model.wm").predict(coded)
    assert answers.tolist() == list(map(float, expected.split()[1:]))


def test_a_missing_gpu_is_an_error():
    run(f"{FRUIT} {QUICK}")
    assert re.search("cuda:99|gpu|GPU", refusal("predict model.wm new.csv --device cuda:99"))
    assert re.search("cuda:99|gpu|GPU", refusal(f"{FRUIT} --device cuda:99"))


def test_a_failed_prediction_keeps_the_earlier_output(monkeypatch):
    run(f"{FRUIT} {QUICK}")
    monkeypatch.setattr(tables, "CHUNK_CELLS", 1)
    Path("out.csv").write_text("earlier")
    rows = Path("data.csv").read_bytes() + b"heavy,1,a,2023-01-01,apple,1\n"
    assert "Line 152, column 'weight g'" in refusal("predict model.wm - -o out.csv", rows)
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".*partial"))


def test_predict_streams(monkeypatch):
    run(f"{FRUIT} {QUICK}")
    monkeypatch.setattr(tables, "CHUNK_CELLS", 3000)
    monkeypatch.setattr("widemargin.formats.files.HEAD_BYTES", 4096)
    peaks = []
    for rows in (2000, 2000, 16_000):
        orchard(rows).to_csv("many.csv", index=False)
        tracemalloc.start()
        run("predict model.wm many.csv -o out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(pd.read_csv("out.csv")) == rows
    assert peaks[2] < 1.5 * peaks[1]


def test_libsvm_files_and_their_index_base():
    X, y = make_moons(200, noise=0.1, random_state=0)
    dump_svmlight_file(X, 2 * y - 1, "one", zero_based=False)
    dump_svmlight_file(X, 2 * y - 1, "zero", zero_based=True)
    run("train one -o model.wm -C 10 --gamma 1")
    expected = run("predict model.wm one")
    assert (expected.table().label == 2 * y - 1).mean() > 0.97
    assert run("predict model.wm zero --zero-based") == expected
    assert "line 1: index 0 needs --zero-based" in refusal("predict model.wm zero")
    assert "--zero-based" in refusal("train zero")
    run("train zero --zero-based -o model.wm -C 10 --gamma 1")
    assert run("predict model.wm zero") == expected


def test_a_huge_index_costs_no_memory():
    lines = "".join(f"{k % 2} {1 + k % 2}:1 {2**31 - 1 - k}:0.5\n" for k in range(40)).encode()
    assert run(f"train - {QUICK} --json", lines).json()["held_out"]["accuracy"] == 1


@pytest.mark.parametrize("is_named", [False, True])
def test_a_model_saved_from_python(is_named):
    X, y = make_moons(100, noise=0.1, random_state=0)
    frame, labels = pd.DataFrame(X, columns=["a", "b"]), np.array(["up", "Up"])[y]
    model = widemargin.SVC().fit(frame if is_named else X, labels)
    widemargin.save(model, "model.wm")
    frame.to_csv("rows.csv", index=False)
    expected = model.predict(frame if is_named else X)
    assert run("predict model.wm rows.csv").table().prediction.tolist() == expected.tolist()
    frame.assign(way=labels).to_csv("rows.csv", index=False)
    scores = run("evaluate model.wm rows.csv --target way --json").json()
    assert scores["accuracy"] == (expected == labels).mean()


def test_the_demo_agrees_with_scikit_learn(monkeypatch):
    monkeypatch.setattr("widemargin.cli.demo.SHIFTS", [(0, 0)])
    ours, theirs = map(float, re.findall(r"([\d.]+)%", run("demo").out))
    assert ours == pytest.approx(theirs, abs=0.3)
    assert ours > 97


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent.csv --target a", "absent.csv: No such file"),
        ("train data.csv", "--target"),
        ("train data.csv --target frut", "no column 'frut'.*'fruit'"),
        ("train data.csv --target picked", "holds dates"),
        ("train data.csv --target fruit --task regression", "Line 2, column 'fruit'"),
        ("train data.csv --target price --task classification", "too many for classes"),
        ("train data.csv --target fruit -o data.csv", "would lose"),
        ("train data.csv --target fruit -o nowhere/model.wm", "folder is missing"),
        ("train data.csv --target fruit -o -", "file's name"),
        (f"{FRUIT} --fold 3", "Unknown option"),
        (f"{FRUIT} --folds 1", "--folds must be"),
        (f"{FRUIT} -C -1", "'C'.*above 0"),
        (f"{FRUIT} -C 1 --set C=2", "already"),
        (f"{FRUIT} --epsilon 1", "does not apply"),
        (f"{FRUIT} --kernel linear --gamma 1", "does not apply"),
        (f"{FRUIT} --kernel 'print(1)'", "is no kernel"),
        (f"{FRUIT} --scoring acuracy", "closest.*'accuracy'"),
        (f"{FRUIT} {QUICK} --scoring neg_log_loss", "--probability"),
        (f"{FRUIT} --encoding klingon", "no text encoding"),
        (f"{FRUIT} --device abacus", "device"),
        ("predict data.csv data.csv", "not a widemargin model"),
        ("inspect .", "Is a directory"),
    ],
)
def test_a_mistake_gives_one_line(command, cause):
    assert re.search(cause, refusal(command))
    assert not Path("model.wm").exists()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_labels_and_names_stay_text():
    labels = {"apple": "<script>a()</script>", "pêche": "=1+$\\frac$", "quince": "[red]\x1b[2J"}
    table = orchard().replace(labels).rename(columns={"fruit": "<b>kind"})
    table.drop(columns="price").to_csv("data.csv", index=False)
    results = [
        run(f"train data.csv --target '<b>kind' {QUICK} -o model.wm --report page.html"),
        run("evaluate model.wm data.csv"),
        run("inspect model.wm"),
    ]
    assert not any("\x1b" in result.out + result.err for result in results)
    page = Page("page.html")
    assert not {"script", "b"} & set(page.tags)
    assert all(words in page.text for words in ("<script>a()", "<b>kind", "Confusion matrix"))
    assert "'=1+$\\frac$" in run("predict model.wm data.csv").out.splitlines()


def test_the_report_of_a_regression_needs_no_other_file():
    summary = run(f"{PRICE} --kernel rbf --kernel linear -C 10 --report page.html --json").json()
    page = Page("page.html")
    assert page.tags.count("img") == 5  # residuals, tube, search, learning curve, kernel weights
    assert all(link.startswith("data:") for link in page.links)
    assert summary["advice"] in page.text
    assert f"{summary['held_out']['r2']:.4f}" in page.text
