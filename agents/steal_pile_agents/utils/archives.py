"""NumPy `.npz` archives with a versioned JSON header, and without pickles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import msgspec
import numpy as np

from steal_pile_env.game import ENVIRONMENT_VERSION
from steal_pile_env.utils import (
    Array,
    CorruptFileError,
    check_file_size,
    decode_versioned,
    write_atomically,
)


def write_archive(
    path: Path, header: msgspec.Struct, arrays: Mapping[str, Array], compression: int
) -> None:
    """Write the archive atomically. The same content gives the same bytes."""
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, array in {"header": np.array(msgspec.json.encode(header)), **arrays}.items():
            np.save(content := BytesIO(), array, allow_pickle=False)
            archive.writestr(ZipInfo(f"{name}.npy"), content.getvalue(), compression)
    write_atomically(path, buffer.getvalue())


def read_archive[Header: msgspec.Struct](
    path: Path, header_type: type[Header], max_version: int, max_bytes: int
) -> tuple[Header, dict[str, Array]]:
    """Return the header and the arrays. `max_bytes` also limits the uncompressed content."""
    check_file_size(path, max_bytes)
    with path.open("rb") as file, detect_corruption(path), ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise ValueError(f"its content is over the limit of {max_bytes:,} bytes")
        arrays = {
            Path(name).stem: np.lib.format.read_array(
                BytesIO(archive.read(name)), allow_pickle=False
            )
            for name in archive.namelist()
        }
        text = arrays.pop("header").tobytes().decode(errors="replace")
    return decode_versioned(path, text, header_type, max_version), arrays


def check_environment_version(path: Path, version: int) -> None:
    if version != ENVIRONMENT_VERSION:
        raise CorruptFileError(
            f"{path} is for environment version {version}, not {ENVIRONMENT_VERSION}"
        )


@contextmanager
def detect_corruption(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, its decompressors and NumPy each raise several types
        raise CorruptFileError(f"{path} is corrupt or has another format ({error})") from None
