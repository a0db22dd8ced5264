"""A GPU beside this machine's CPU, beside cuML if it is installed, and beside the floor.

The floor is one pass of rows × support vectors at the card's measured float16 product rate. Times
include copying the rows from the host, and exclude the first call, which starts CUDA.
"""

from functools import cache, partial
from importlib.util import find_spec

import numpy as np
from common import Unavailable, best_time, load, main, row
from sklearn.model_selection import GridSearchCV

import widemargin as wm

CASES = {
    "mnist": (("mnist", 60_000), {"C": 10, "gamma": 0.02}),
    "covtype": (("covtype_100k", 100_000, 2), {"C": 10, "gamma": 0.1}),
    "ijcnn1": (("ijcnn1", 141_691), {"C": 32, "gamma": 2.0}),
}
GRID = {"C": [0.1, 1, 10, 100, 1000], "gamma": [0.003, 0.01, 0.03, 0.1, 0.3]}


@cache
def product_rate():
    """Multiply-adds a second. The first call also prints the table's heading."""
    if not find_spec("torch") or not (torch := __import__("torch")).cuda.is_available():
        raise Unavailable("needs PyTorch and a CUDA GPU")
    square = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
    rate = 8192**3 / best_time(lambda: (square @ square)[0, 0].item(), 10, 0)[0]
    print(f"{torch.cuda.get_device_name()}: {2 * rate / 1e12:.0f} TFLOP/s in float16\n")
    row("job", "GPU, s", "CPU, s", "cuML, s", "floor, s")
    row(*["---"] * 5)
    return rate


def cuml_svc(**parameters):
    return __import__("cuml").svm.SVC(**parameters, cache_size=8000) if find_spec("cuml") else None


def seconds(method, *data):
    return best_time(lambda: method(*data), 3)[0]


def fit_and_predict(name):
    rate, (data, parameters) = product_rate(), CASES[name]
    X, y, _, _ = load(*data)
    ours, peer = [wm.SVC(**parameters, device=on) for on in ("cuda", "cpu")], cuml_svc(**parameters)
    for job, arguments in (("fit", (X, y)), ("predict", (X,))):
        times = [seconds(getattr(model, job), *arguments) for model in ours]
        rounded = (X.astype(np.float32), *arguments[1:])
        times.append(seconds(getattr(peer, job), *rounded) if peer else "not installed")
        row(f"{name}, {job}", *times, X.size * len(ours[0].support_) / rate)


def search():
    product_rate()
    X, y, _, _ = load("mnist", 20_000)
    searches = [wm.SVCCV(Cs=GRID["C"], gammas=GRID["gamma"], device=on) for on in ("cuda", "cpu")]
    times = [seconds(model.fit, X, y) for model in searches]
    peer = cuml_svc() and GridSearchCV(cuml_svc(), GRID)
    times.append(seconds(peer.fit, X.astype(np.float32), y) if peer else "not installed")
    row("mnist, 25 points, 5 folds", *times, len(GRID["gamma"]) * X.size * len(X) / product_rate())


def landmarks():
    rate, (X, y, _, _) = product_rate(), load("covtype_100k", 100_000, 2)
    models = [wm.LandmarkSVC(2000, gamma=0.1, C=10, device=on) for on in ("cuda", "cpu")]
    times = [seconds(model.fit, X, y) for model in models]
    row("covtype, 2,000 landmarks", *times, "has none", X.size * 2000 / rate)


if __name__ == "__main__":
    fits = {name: partial(fit_and_predict, name) for name in CASES}
    main(fits | {"search": search, "landmarks": landmarks}, __doc__)
