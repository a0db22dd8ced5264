"""`save` and `load`: a zip of one JSON document and its arrays. docs/saving.md gives the format."""

import json
import zipfile
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin import __version__
from widemargin.formats.encoding import Decoder, Encoder, OwnCodeError
from widemargin.formats.files import FileError, Location, replacing

FORMAT, VERSION = "widemargin model", 1
DOCUMENT = "model.json"


def save(model: Any, path: Location) -> None:
    """Write a fitted estimator. If that fails, an earlier file at `path` stays whole."""
    if hasattr(model, "fit"):
        check_is_fitted(model)
    encoder = Encoder()
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    text = json.dumps(document | {"model": encoder.encode(model)}, allow_nan=False)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for number, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: Location, kernel: Any = None) -> Any:
    """Read a model. Nothing in the file is run as code.

    If the model's kernel is your own code, pass it as `kernel`; for several, pass a list.
    """
    own = [] if kernel is None else list(kernel) if isinstance(kernel, list | tuple) else [kernel]
    with open(path, "rb") as file:
        try:
            return _read(zipfile.ZipFile(file), own, path)
        except (FileError, OwnCodeError):
            raise
        except Exception as error:  # damage can surface anywhere, as any kind of error
            raise FileError(
                f"{path} is not a widemargin model, or it is cut short or damaged ({error})."
            ) from error


def _read(archive: zipfile.ZipFile, own: list[Any], path: Location) -> Any:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it is compressed")  # so that memory is bounded by the file's size
    document = json.loads(archive.read(DOCUMENT))
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > VERSION:
        raise FileError(
            f"{path} is in format {document['version']}, from widemargin {document['written_by']}. "
            f"This is {__version__}, which reads format {VERSION}. Upgrade widemargin to open it."
        )

    def array(number: int) -> Any:
        with archive.open(f"{number}.npy") as member:
            values = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # reading to the end also checks the CRC
                raise ValueError("an array is too long")
            return values

    decoder = Decoder(array, own)
    model = decoder.decode(document["model"])
    if decoder.own_needed < len(own):
        raise OwnCodeError(f"The model has no use for {own[-1]!r}, which was given as its kernel.")
    return model
