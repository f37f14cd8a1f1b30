"""What `Store` raises."""

from ._handle import last_error


class StoreError(Exception):
    """The base of the store's errors. `code` is Mooncake's number for the cause."""

    code = -1


class MissingKeyError(StoreError, KeyError):
    """A miss: the key has no value. Its argument is the key."""

    code = -704


class UnavailableError(StoreError, ConnectionError):
    """An outage: no master answers, or no holder gives the bytes. A write may have taken effect all the same."""

    code = -900


class NoSpaceError(StoreError):
    """Evicting all that may go would not make room, in the pool or within the tenant's quota."""

    code = -200


class BusyError(StoreError):
    """The value is leased to a reader, or is being written or copied."""

    code = -706


class InvalidError(StoreError, ValueError):
    """A bad argument or setting, or a store that is closed."""

    code = -600


# Not written yet, absent, or gone during the read.
MISSES = (-703, -704, -707)

_KINDS = {
    -200: NoSpaceError,
    -600: InvalidError,
    -706: BusyError,
    -708: BusyError,
    -800: UnavailableError,
    -801: UnavailableError,
    -900: UnavailableError,
    -1700: NoSpaceError,
    -1701: NoSpaceError,
}


def failure(code: int, reason: str | None = None) -> StoreError:
    """Without a reason, it takes that of this thread's last call."""
    error = _KINDS.get(code, StoreError)(reason or last_error())
    error.code = code
    return error
