from dataclasses import dataclass

import polars as pl
import pytest

from repro_pipelines import Source, Version
from repro_pipelines.data.query import Result
from repro_pipelines.data.sources import ResolvedSources


@dataclass(frozen=True)
class InMemory(Source):
    frame: pl.DataFrame | pl.LazyFrame
    location = "memory"

    def version(self, root):
        return Version(digest="constant")

    def rows(self, root, version):
        return self.frame


@pytest.fixture
def prepare(tmp_path):
    """Prepare SQL over frames, which are given by name."""

    def prepare(sql, memory_gb=2, **frames):
        sources = [InMemory(name, frame) for name, frame in frames.items()]
        return Result.of(sql, ResolvedSources.now(sources, tmp_path), memory_gb=memory_gb)

    return prepare


@pytest.fixture
def run(prepare):
    return lambda sql, **frames: prepare(sql, **frames).collect()
