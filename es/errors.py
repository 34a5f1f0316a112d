"""The failures that a command reports as one message, with no traceback."""


class EsError(Exception):
    """The work could not be finished. A command exits with 1."""

    exit_code = 1


class InputError(EsError):
    """The user's input is at fault; the message gives cause, file and fix. Exits with 2."""

    exit_code = 2
