"""Every error that fabriclog raises on purpose. Each knows the exit status that it stands for."""


class FabriclogError(Exception):
    """The base of every error that fabriclog raises on purpose."""

    exit_status = 2


class InvalidInput(FabriclogError, ValueError):
    """A wrong call or refused input. Nothing was written."""


class InvalidEvent(InvalidInput):
    """A malformed event. `where` is its file and line, or its row in a batch."""

    def __init__(self, field: str | None, cause: str, where: str | None = None) -> None:
        super().__init__(field, cause, where)
        self.field = field
        self.cause = cause
        self.where = where

    def at(self, where: str) -> "InvalidEvent":
        return InvalidEvent(self.field, self.cause, where)

    def __str__(self) -> str:
        field = None if self.field is None else f"field {self.field!r}"
        return ": ".join(part for part in (self.where, field, self.cause) if part)


class HomeNotFound(InvalidInput):
    """A question was asked of a home that has no log and no projections."""


class IncompleteCut(InvalidInput):
    """The call needs a complete cut, and events are missing from this one."""


class LogError(FabriclogError):
    """The log cannot be used as it is."""

    exit_status = 3


class LogUnavailable(LogError):
    """The log is out of reach or cannot be written. Trying again later may work."""


class LogDamaged(LogError):
    """The log has lost or changed records, or is not the one that the projections came from."""


class StoreError(FabriclogError):
    """The projections cannot be read or written."""

    exit_status = 3
