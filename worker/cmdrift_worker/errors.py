"""Failures that the user can fix."""

RESET = "run `cmdrift reset` to drop the state and learn afresh"


class UserError(Exception):
    """Shown as one sentence with a non-zero exit, never as a traceback."""


class RegistryUnavailable(Exception):
    """Schema Registry gave no answer. No state changed, so try the same batch again."""


class ProcessingError(UserError):
    """The processor failed on a record. The log shows the cause's traceback too."""
