"""`widemargin train` and `predict` with `--scheduler`."""

import socket

import numpy as np
import pandas as pd
import pytest
from clusters import local_cluster, wait_until
from commands import QUICK, orchard, refusal, run

from widemargin import load
from widemargin.cli import cluster


@pytest.fixture(scope="module")
def client():
    with local_cluster() as client:
        yield client


@pytest.fixture
def on_cluster(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield f"--scheduler {client.scheduler.address}"
    wait_until(lambda: not any(client.has_what().values()))


def write(table, folder):
    """Uneven files, of which one is empty and one has several row groups."""
    folder.mkdir()
    for name, part in {"a": table[:1], "b": table[:0], "c": table[1:]}.items():
        part.to_parquet(folder / f"{name}.parquet", row_group_size=len(table) // 3)
    table.to_parquet(folder.with_suffix(".parquet"))


@pytest.mark.parametrize(
    "options",
    [
        f"--target fruit {QUICK}",
        f"--target price --machine landmarks --set n_landmarks=10 {QUICK}"
        " --set loss=squared_epsilon_insensitive",
        "--target fruit --machine linear -C 1 --probability",
        "--machine one-class",
    ],
)
def test_a_folder_gives_the_model_of_one_file(options, on_cluster, tmp_path):
    table = orchard()
    table.loc[[0, 7], ["fruit", "price"]] = None
    write(table, tmp_path / "rows")
    spread = run(f"train rows {options} --output spread.model --json {on_cluster}").json()
    local = run(f"train rows.parquet {options} --output local.model --json").json()
    assert spread["rows"] == local["rows"]
    objectives = [load(f"{name}.model").final_machine.objective_ for name in ("spread", "local")]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-3)
    answers = run(f"predict spread.model rows --copy town {on_cluster}").table()
    expected = run("predict spread.model rows.parquet --copy town").table()
    pd.testing.assert_frame_equal(answers, expected)


def test_the_client_holds_a_sample_that_has_every_class(on_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "SAMPLED_ROWS", 100)
    table = orchard(1500)
    table.loc[1234, "fruit"] = "medlar"
    write(table, tmp_path / "rows")
    summary = run(f"train rows --target fruit {QUICK} --output m --json {on_cluster}").json()
    assert summary["rows"] == 1500
    assert summary["held_out"]["rows"] < 30
    assert "medlar" in load("m").target.labels
    assert load("m").final_machine.shape_fit_[0] == 1500 - summary["held_out"]["rows"]


def test_a_bad_cell_outside_the_sample_is_named(on_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "SAMPLED_ROWS", 100)
    table = orchard(1500)
    table.loc[1234, "width"] = np.inf
    write(table, tmp_path / "rows")
    reason = refusal(f"train rows --target fruit {QUICK} {on_cluster}")
    assert "Line 1235, column 'width'" in reason


def test_only_parquet_is_read_on_a_cluster(on_cluster):
    orchard().to_csv("rows.csv")
    assert "Parquet" in refusal(f"train rows.csv --target fruit {on_cluster}")


def test_no_scheduler_answers(monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert address in refusal(f"train rows --target fruit --scheduler {address}")
