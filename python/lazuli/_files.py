"""Files that hold many tensors by name."""

import os
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NoReturn, Self

from lazuli import _native
from lazuli._native import Tensor

Path = str | bytes | os.PathLike[str]

# In the order of lz_archive_format.
_FORMATS = {"safetensors": "a safetensors file", "npz": "an .npz file (a zip archive)", "gguf": "a GGUF file"}


class Archive(Mapping[str, Tensor]):
    """An open safetensors file, index of shards, model's folder, .npz or GGUF file. Each lookup reads its tensor."""

    def __init__(self, path: Path) -> None:
        self._handle, number, self._types = _native._archive_open(path)
        self.format = list(_FORMATS)[number]

    def close(self) -> None:
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._types)

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __getitem__(self, name: str) -> Tensor:
        return self._read(name, False)

    def stored_bytes(self, name: str) -> Tensor:
        """The tensor as the file stores it, in uint8."""
        return self._read(name, True)

    def stored_type(self, name: str) -> str:
        """The tensor's type as the format spells it, such as "F8_E4M3" or "Q4_K"."""
        return str(self._types[name])

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(_native._archive_metadata(self._handle))

    def _read(self, name: str, wants_bytes: bool) -> Any:
        if name not in self:
            raise KeyError(name)
        return _native._archive_read(self._handle, name.encode(errors="surrogateescape"), wants_bytes)


class _Incomplete(dict[str, Tensor]):
    """The tensors that could be loaded. Asking for another says why it could not."""

    reasons: dict[str, str]

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(self.reasons.get(name, name))


def _open(path: Path, wanted: str) -> Archive:
    archive = Archive(path)
    if archive.format != wanted:
        archive.close()
        found = archive.format
        raise ValueError(f"{os.fsdecode(path)}: it is {_FORMATS[found]}, not {_FORMATS[wanted]}; use load_{found}")
    return archive


def _load(path: Path, wanted: str) -> dict[str, Tensor]:
    tensors, reasons = {}, {}
    with _open(path, wanted) as archive:
        for name in archive:
            try:
                tensors[name] = archive[name]
            except NotImplementedError as error:
                reasons[name] = str(error)
    if not reasons:
        return tensors
    first = next(iter(reasons.values()))
    warnings.warn(f"{len(reasons)} of {len(archive)} tensors were left out. The first: {first}", stacklevel=3)
    incomplete = _Incomplete(tensors)
    incomplete.reasons = reasons
    return incomplete


def load_safetensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, an index of shards or a model's folder."""
    return _load(path, "safetensors")


def load_npz(path: Path) -> dict[str, Tensor]:
    return _load(path, "npz")


def load_gguf(path: Path) -> dict[str, Tensor]:
    """The tensors of a GGUF file, with quantized ones as float32."""
    return _load(path, "gguf")


def safetensors_metadata(path: Path, key: str) -> Any:
    """One value of the metadata, or None."""
    with _open(path, "safetensors") as archive:
        return archive.metadata.get(key)
