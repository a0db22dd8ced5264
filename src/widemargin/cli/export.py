"""`widemargin export`."""

from widemargin.cli.messages import check_outputs, say
from widemargin.formats.libsvm_model import save_libsvm
from widemargin.formats.onnx_model import to_onnx
from widemargin.formats.saved import load


def run(path: str, output: str, kind: str) -> None:
    check_outputs([output], spared=[path])
    (to_onnx if kind == "onnx" else save_libsvm)(load(path), output)
    say(f"Wrote {output}.")
