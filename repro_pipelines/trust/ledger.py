"""The handle that an operation works with: a store, the keys that check it, and its logs."""

from dataclasses import dataclass

from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.trust import Entry
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.log import Log


@dataclass(frozen=True)
class Ledger:
    store: Store
    keys: Keys

    def log(self, name: str) -> Log:
        return Log.read(self.store, self.keys, name)

    def append(self, name: str, entry: Entry) -> Log:
        """Append an entry whatever else has been appended. Returns the log as it was just before."""
        while not (log := self.log(name)).append(entry):
            continue
        return log
