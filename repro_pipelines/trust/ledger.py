"""The handle that an operation works with: a store, the keys that check it, and its logs."""

from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import Entry
from repro_pipelines.trust.chain import Chain
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.log import Log


class Ledger:
    """A store with the keys that check it, for the length of one operation.

    It reads each log once, so that all of an operation's questions get answers of the same moment,
    and again before each append. Each command, step and sensor tick makes its own.
    """

    def __init__(self, store: Store, keys: Keys) -> None:
        self.store = store
        self.keys = keys
        self._logs: dict[str, Log] = {}

    def log(self, name: str) -> Log:
        """Return a pipeline's log."""
        if name not in self._logs:
            self._logs[name] = Log(Chain(self.store, self.keys, name))
        return self._logs[name]

    @property
    def shared_log(self) -> Log:
        """The log of what concerns all pipelines: incidents, policies and collections."""
        return self.log(layout.SHARED_LOG)

    def refresh(self) -> None:
        """Forget the logs and public keys that were read, so that they are read again."""
        self._logs.clear()
        self.keys.reread()

    def append(self, name: str, entry: Entry) -> None:
        """Append a fact, which holds whatever else has been appended meanwhile."""
        self.refresh()
        while not Chain(self.store, self.keys, name).append(entry):
            continue

    def append_if_unchanged(self, name: str, entry: Entry) -> bool:
        """Append a decision, unless a log that was read to reach it has grown since.

        False means that nothing was appended: decide again, on the logs as they are now.
        """
        chain = self.log(name).chain
        # In its own log, the entry's place being taken shows the same.
        others = [log.chain for log in self._logs.values() if log.chain is not chain]
        self.refresh()
        if any(other.has_grown() for other in others):
            return False
        return chain.append(entry)
