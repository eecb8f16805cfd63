"""The stored form of a model: a small JSON header and named arrays, in sections."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Artifact:
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # may load on first use

    def with_sections(self, **sections: Artifact | None) -> Artifact:
        header, arrays = dict(self.header), dict(self.arrays)
        for name, section in sections.items():
            if section is not None:
                header[name] = section.header
                arrays |= {f"{name}/{key}": array for key, array in section.arrays.items()}
        return Artifact(header, arrays)

    def section(self, name: str) -> Artifact:
        return Artifact(self.header[name], _Prefixed(self.arrays, f"{name}/"))


def finite(values: Mapping[str, Any]) -> dict[str, float]:
    """Return numbers as JSON can hold them, leaving out those that are not finite."""
    numbers = ((k, v.item() if hasattr(v, "item") else v) for k, v in values.items())
    return {name: value for name, value in numbers if isfinite(value)}


class _Prefixed(Mapping[str, np.ndarray]):
    def __init__(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        self._arrays, self._prefix = arrays, prefix

    def __getitem__(self, key: str) -> np.ndarray:
        return self._arrays[self._prefix + key]

    def __iter__(self) -> Iterator[str]:
        prefix = self._prefix
        return (key.removeprefix(prefix) for key in self._arrays if key.startswith(prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)
