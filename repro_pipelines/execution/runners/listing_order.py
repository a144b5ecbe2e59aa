"""Asking the sandbox to list folders by name, and learning whether it could."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.store.records.model import TrainingSpec

_UNSORTED_MARKER = "output/.unsorted"


@dataclass
class ListingOrder:
    """The order in which a session's jobs have seen the files of a folder."""

    should_sort: bool
    has_been_unsorted: bool = False

    @classmethod
    def of(cls, spec: TrainingSpec) -> Self:
        """Return the order for a spec. One of format 1 keeps the file system's, which it had."""
        return cls(should_sort=spec.format > 1)

    @property
    def is_sorted(self) -> bool:
        """Whether every listing so far was in the order of its names."""
        return self.should_sort and not self.has_been_unsorted

    def marker(self, job_folder: Path) -> str | None:
        """Return the sandbox's `unsorted_marker` for a job."""
        return str(job_folder / _UNSORTED_MARKER) if self.should_sort else None

    def observe(self, job: Job) -> None:
        """Take note if a job that has ended could not have its listings sorted."""
        if (job.folder / _UNSORTED_MARKER).exists():
            self.has_been_unsorted = True
