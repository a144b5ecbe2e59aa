"""Which of a store's snapshots the project's pin files hold on to."""

from repro_pipelines.execution.code import git
from repro_pipelines.store import pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot


def pinned_snapshots(store: Store) -> set[str]:
    """Return the ids that pin files name: in the working tree, a branch or a tag."""
    files = (store.project / pins.FOLDER).glob("*.json")
    all_pins = [pins.parse(file.read_bytes(), str(file)) for file in files]
    if git.has_git(store.project):
        all_pins += git.committed_pins(store.project)
    # A pin may be for another store.
    return {pin.snapshot for pin in all_pins if store.exists(Snapshot.reference(pin.snapshot).path)}
