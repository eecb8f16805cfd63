import uuid

import numpy as np
import pytest

from tallfit_service.data.dataset import Dataset
from tallfit_service.data.footers import read_footers
from tallfit_service.data.fragments import cut
from tallfit_service.data.joining import read_run
from tallfit_service.data.reader import Scan
from tallfit_service.design.parser import parse_expression


@pytest.fixture(params=["disk", "s3"])
def top(request, tmp_path):
    """An empty folder, on disk and then on S3."""
    if request.param == "disk":
        return str(tmp_path / "top")
    return request.getfixturevalue("s3").url(uuid.uuid4().hex)


class Planned:
    """Some columns of a dataset, read as a fit's tasks would read them."""

    def __init__(self, data, *columns, where=None, roots=None):
        where = where and parse_expression(where, "where")
        sources = list(map(str, data)) if isinstance(data, list) else [str(data)]
        self.dataset = Dataset(sources, where, read_footers, roots)
        self.types, self.files = self.dataset.select(dict.fromkeys(columns, "formula"), False)
        self._scan = Scan(columns, self.types, where, 8 * len(columns))

    def batches(self):
        for task in cut(self.files, len(self.types), 1):
            for fragment in task:
                yield from (
                    rows for rows in read_run([fragment], self._scan) if type(rows) is not int
                )

    def values(self, name):
        arrays = [rows.array(name, self.types[name].kind) for rows in self.batches()]
        return [value for array in arrays for value in array.to_pylist()]

    def numbers(self):
        """Return the columns side by side."""
        return np.vstack(
            [
                np.column_stack([rows.array(name, type.kind) for name, type in self.types.items()])
                for rows in self.batches()
            ]
        )


@pytest.fixture(scope="session")
def planned():
    return Planned
