"""The key-value store."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from types import TracebackType
from typing import Any, Self, TypeAlias, Unpack

from . import _lalian
from ._options import LOOK_EVERY_MILLISECONDS, MachineOptions, Path
from .errors import InvalidError

Given: TypeAlias = bytes | str
Found: TypeAlias = Any
"""`str` in a store of text, and otherwise `bytes`."""


def _encoded(given: Given) -> bytes:
    return given.encode() if isinstance(given, str) else bytes(memoryview(given))


def _encoded_or_none(given: Given | None) -> bytes | None:
    return None if given is None else _encoded(given)


@dataclass(frozen=True, kw_only=True)
class Revision:
    """One value that a key had."""

    value: Found
    valid_from: datetime
    valid_to: datetime | None
    deleted: bool
    """Whether it ended in a delete."""
    version: int
    meta: dict[str, str]
    """The text that was attached to the commit that set it."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """How one commit changed one key. None stands for no value."""

    version: int
    key: Found
    before: Found
    after: Found
    purged: bool = False
    """If set, the commit was a purge and `key` is None. A copy must drop the keys that the store no longer has."""


class _Decoder:
    def __init__(self, is_text: bool) -> None:
        self._is_text = is_text

    def _decoded(self, found: bytes | None) -> Found:
        return found.decode() if self._is_text and found is not None else found


class StoreSnapshot(_Decoder):
    """A store at one moment. `Store.snapshot` gives one."""

    def __init__(self, native: _lalian.StoreSnapshot, is_text: bool) -> None:
        super().__init__(is_text)
        self._native = native

    def _entries(self, entries: _lalian.Entries) -> Iterator[tuple[Found, Found]]:
        while some := entries.take_some():
            yield from ((self._decoded(key), self._decoded(value)) for key, value in some)

    @property
    def version(self) -> int:
        """The last commit that this sees."""
        return self._native.version

    def get(self, key: Given) -> Found:
        """The value of `key`, or None."""
        return self._decoded(self._native.get(_encoded(key)))

    def range(
        self, start: Given | None = None, end: Given | None = None, *, reverse: bool = False
    ) -> Iterator[tuple[Found, Found]]:
        """The keys from `start` up to but not including `end`, with their values."""
        return self._entries(self._native.range(_encoded_or_none(start), _encoded_or_none(end), reverse))

    def prefix(self, prefix: Given, *, reverse: bool = False) -> Iterator[tuple[Found, Found]]:
        """The keys that start with `prefix`, with their values."""
        return self._entries(self._native.prefix(_encoded(prefix), reverse))

    def history(self, key: Given) -> list[Revision]:
        """Each value that `key` has had, oldest first."""
        return [
            Revision(
                value=self._decoded(value),
                valid_from=start,
                valid_to=end,
                deleted=deleted,
                version=version,
                meta=dict(meta),
            )
            for value, start, end, deleted, version, meta in self._native.history(_encoded(key))
        ]


class Transaction(_Decoder):
    """Reads and writes that commit together at the end of a `with` block, unless it raises.

    It holds no lock. If anything that it read has changed meanwhile, it raises `ConflictError`: run it again.
    """

    def __init__(self, native: _lalian.Transaction, is_text: bool) -> None:
        super().__init__(is_text)
        self._native = native

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self._native.commit()

    def get(self, key: Given) -> Found:
        """The value of `key`, or None."""
        return self._decoded(self._native.get(_encoded(key)))

    def range(self, start: Given | None = None, end: Given | None = None) -> list[tuple[Found, Found]]:
        """The keys from `start` up to but not including `end`, with their values."""
        found = self._native.range(_encoded_or_none(start), _encoded_or_none(end))
        return [(self._decoded(key), self._decoded(value)) for key, value in found]

    def put(self, key: Given, value: Given) -> None:
        """Sets the value of `key`."""
        self._native.write(_encoded(key), _encoded(value))

    def delete(self, key: Given) -> None:
        """Ends the value of `key`."""
        self._native.write(_encoded(key), None)


class Store(_Decoder):
    """A key-value store with history. It is created if the folder is empty or absent: of `text`, or else of bytes.

    Each write is one commit, and returns its version. The first takes the store's lock until it is closed, which a
    `with` block does. Unless it is `durable`, a power cut may lose the commits since the last `persist`.
    """

    def __init__(
        self,
        path: Path,
        *,
        text: bool = False,
        durable: bool = True,
        read_only: bool = False,
        **options: Unpack[MachineOptions],
    ) -> None:
        self._native = _lalian.Store(path, text, {**options, "durable": durable, "read_only": read_only})
        super().__init__(self._native.holds_text())
        self._closings = 0
        if text and not self._is_text:
            raise InvalidError(f"the store at {path} holds bytes, not text")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def snapshot(self, *, as_of: str | date | datetime | None = None, version: int | None = None) -> StoreSnapshot:
        """The store as it is, or as it was."""
        return StoreSnapshot(self._native.snapshot(version, as_of), self._is_text)

    def get(self, key: Given, *, as_of: str | date | datetime | None = None, version: int | None = None) -> Found:
        """The value of `key`, or None."""
        if as_of is None and version is None:
            return self._decoded(self._native.get(_encoded(key)))
        return self.snapshot(as_of=as_of, version=version).get(key)

    def range(
        self, start: Given | None = None, end: Given | None = None, *, reverse: bool = False
    ) -> Iterator[tuple[Found, Found]]:
        """See `StoreSnapshot.range`."""
        return self.snapshot().range(start, end, reverse=reverse)

    def prefix(self, prefix: Given, *, reverse: bool = False) -> Iterator[tuple[Found, Found]]:
        """See `StoreSnapshot.prefix`."""
        return self.snapshot().prefix(prefix, reverse=reverse)

    def history(self, key: Given) -> list[Revision]:
        """See `StoreSnapshot.history`."""
        return self.snapshot().history(key)

    def put(self, key: Given, value: Given) -> int:
        """Sets the value of `key`."""
        return self._native.write([(_encoded(key), _encoded(value))], {})

    def delete(self, key: Given) -> int:
        """Ends the value of `key`, whose history stays."""
        return self._native.write([(_encoded(key), None)], {})

    def write(
        self,
        values: Mapping[bytes, Given | None] | Mapping[str, Given | None],
        *,
        at: str | date | datetime | None = None,
        label: str | None = None,
        meta: Mapping[str, str] | None = None,
    ) -> int:
        """Sets several keys at once, and deletes those whose value is None."""
        writes = [(_encoded(key), _encoded_or_none(value)) for key, value in values.items()]
        return self._native.write(writes, {"at": at, "label": label, "meta": meta})

    def compare_and_swap(self, key: Given, expected: Given | None, new: Given | None) -> bool:
        """Sets `key` to `new` only if it is `expected` now, and returns whether it was. None stands for no value."""
        return self._native.compare_and_swap(_encoded(key), _encoded_or_none(expected), _encoded_or_none(new))

    def transaction(self) -> Transaction:
        """Begins a transaction, for a `with` block."""
        return Transaction(self._native.transaction(), self._is_text)

    def watch(self, version: int) -> Iterator[Change]:
        """The changes of the commits after `version`, whichever process makes them, until the store is closed."""
        return self._follow(version, self._closings)

    def _follow(self, version: int, closings: int) -> Iterator[Change]:
        while True:
            # In this order, so that a commit from before the closing is still delivered.
            is_closed = self._closings > closings
            commits = self._native.changes(version, 0 if is_closed else LOOK_EVERY_MILLISECONDS)
            if is_closed and not commits:
                return
            for committed, is_purge, changes in commits:
                version = committed
                if is_purge:
                    yield Change(version=version, key=None, before=None, after=None, purged=True)
                for key, before, after in (map(self._decoded, change) for change in changes):
                    yield Change(version=version, key=key, before=before, after=after)

    def purge(self, key: Given, *, block: bool = False) -> int:
        """Erases `key` from the present, from all history and from every file. With `block` it stays out for good."""
        return self._native.purge(_encoded(key), block)

    def persist(self) -> None:
        """Makes every commit so far durable."""
        self._native.persist()

    def close(self) -> None:
        """Stops background work and lets go of the lock. It also ends each `watch`."""
        self._closings += 1
        self._native.close()
