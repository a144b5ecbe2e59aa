import pytest

from repro_pipelines import Csv
from repro_pipelines.data.sources import formats
from repro_pipelines.data.sources.formats import csv_cells, csv_files, json_lines


@pytest.fixture
def scan(tmp_path):
    """Scan files, each given by its name as text, bytes or a function that writes to a path."""

    def scan(files, **settings):
        # The local names say nothing, as those of downloaded files do not.
        paths = {name: tmp_path / str(number) for number, name in enumerate(files)}
        for name, content in files.items():
            if callable(content):
                content(paths[name])
            else:
                paths[name].write_bytes(content.encode() if isinstance(content, str) else content)
        return formats.scan("t", paths, Csv(**settings))

    return scan


@pytest.fixture
def read(scan):
    """Read several files, or the content of one CSV file."""

    def read(files, **settings):
        return scan(files if isinstance(files, dict) else {"f.csv": files}, **settings).collect()

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file span many blocks and batches, as a large one does."""
    monkeypatch.setattr(csv_cells, "BLOCK_SIZE", 20)
    monkeypatch.setattr(csv_files, "_ROWS_PER_BATCH", 2)
    monkeypatch.setattr(json_lines, "BLOCK_SIZE", 1)
