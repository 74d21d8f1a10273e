"""The failures that users see as one message, without a traceback."""


class Error(Exception):
    """Names what failed, the cause and the remedy. `reason` is what a Ready condition calls it."""

    reason = "ApplyFailed"


class UsageError(Error):
    """The command line is wrong."""


class RenderError(Error):
    reason = "RenderFailed"


class ConflictError(Error):
    """Someone else has the name, or keeps changing the field."""

    reason = "Conflict"


class HandlerError(Error):
    reason = "HandlerFailed"


class RelatedError(Error):
    reason = "LookupFailed"


class ChildError(Error):
    """A child was applied, and then failed."""

    reason = "ChildFailed"


class DeadlineError(Error):
    reason = "DeadlineExceeded"


class HeldError(Error):
    """A deletion looks like an accident, so it waits for a person."""

    reason = "PruneHeld"


class UnstableError(Error):
    """A template keeps reacting to its own writes."""

    reason = "Unstable"


def summarize(texts: list[str], most: int = 3) -> str:
    """Joins the first few texts, so that a message stays readable however many there are."""
    rest = f"; and {len(texts) - most} more" if len(texts) > most else ""
    return "; ".join(texts[:most]) + rest
