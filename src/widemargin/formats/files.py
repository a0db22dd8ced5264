"""Opening what a user names, and writing so that a failure leaves an earlier file whole."""

import bz2
import errno
import gzip
import io
import lzma
import os
import secrets
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

Location = str | os.PathLike[str]

HEAD_BYTES = 2**22  # what the encoding and the kind of file are told from
LONGEST_LINE = 2**26  # characters
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_UNPACKERS |= {b"BZh%d" % level: bz2.open for level in range(1, 10)}
# bzip2, and a zip with a wrong offset, raise a plain OSError.
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class FileError(ValueError):
    """A file that cannot be read as it is. The message names the cause."""


class Peeked(io.RawIOBase):
    """A stream whose `head` can be looked at before it is read, even if it is a pipe."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.head = stream, stream.read(HEAD_BYTES)
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def with_seeking(self) -> IO[bytes]:
        """For the formats that keep their index at the end."""
        if not (isinstance(self._stream, io.BufferedReader) and self._stream.seekable()):
            return io.BytesIO(self.readall())
        self._stream.seek(0)
        return self._stream


@contextmanager
def opened(path: Location) -> Iterator[Peeked]:
    """A file's bytes, unpacked if it is gzip, bzip2, xz or a zip of one file. `-` is stdin."""
    with ExitStack() as stack:
        stream = Peeked(sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb")))
        try:
            for signature, unpack in _UNPACKERS.items():
                if stream.head.startswith(signature):
                    stream = Peeked(unpack(io.BufferedReader(stream)))
            if stream.head.startswith(b"PK\3\4"):
                stream = _from_zip(stream.with_seeking())
            yield stream
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise FileError(f"{path} is cut short or damaged: {error}") from None


def _from_zip(file: IO[bytes]) -> Peeked:
    try:
        return _only_member(file)
    except RuntimeError as error:  # a password, or a method of compression that Python lacks
        raise FileError(f"The zip archive cannot be read ({error}). Unpack it first.") from None


def _only_member(file: IO[bytes]) -> Peeked:
    archive = zipfile.ZipFile(file)
    names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
    if "[Content_Types].xml" in names or "mimetype" in names:  # a workbook is a zip too
        file.seek(0)
        return Peeked(file)
    if len(names) != 1:
        raise FileError(f"The zip archive holds {len(names)} files. Unpack the one with the data.")
    return Peeked(archive.open(names[0]))


def encoding_of(stream: Peeked) -> str:
    """What a byte-order mark says, or the first that fits. Statistics would misjudge a table."""
    head = stream.head
    if head.isascii():  # saves a slow import
        return "utf-8"
    from bs4.dammit import UnicodeDammit

    if len(head) == HEAD_BYTES:  # end on a whole character
        head = head.rstrip(bytes(range(128, 256)))
        head = head[: len(head) // 2 * 2]
    found = UnicodeDammit(head, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding
    if found == "latin-1":  # which fits any bytes
        raise FileError("The file is not UTF-8, UTF-16 or Windows-1252 text. Give its --encoding.")
    return found or "utf-8"


def lines_of(stream: Peeked, encoding: str) -> Iterator[str]:
    """The lines with their ends, and without a byte-order mark."""
    try:
        text = io.TextIOWrapper(io.BufferedReader(stream), encoding, newline="")
    except LookupError:
        raise FileError(f"There is no text encoding {encoding!r}.") from None
    try:
        line = text.readline(LONGEST_LINE).lstrip("\ufeff")
        if "\0" in line:
            raise UnicodeError("it starts with zero bytes")
        while line:
            if len(line) >= LONGEST_LINE - 1:
                raise FileError(f"A line is longer than the limit of {LONGEST_LINE:,} characters.")
            yield line
            line = text.readline(LONGEST_LINE)
    except UnicodeError as error:
        raise FileError(
            f"The file is not {encoding} text ({error}). Give its --encoding."
        ) from None


@contextmanager
def replacing(path: Location) -> Iterator[IO[bytes]]:
    """Write a new file beside `path`, and put it in its place only when it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as file:
            yield file
        return
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except BaseException as error:
        if draft.exists():
            draft.unlink()
        if isinstance(error, OSError) and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
