"""The error that users are meant to see, and the exit statuses."""

import enum


class InputError(ValueError):
    """A file or a flag is at fault. The message names it, the cause and the fix."""


class ExitStatus(enum.IntEnum):
    DONE = 0
    BAD_INPUT = 2
    CHECK_FAILED = 3  # the model was written, but its verification or compilation failed
