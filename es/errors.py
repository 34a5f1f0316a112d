"""The failures that a command reports as one message, with no traceback."""


class EsError(Exception):
    """A failure to finish the work. A command prints it and exits with 1.

    `cause` says what went wrong and `fix` what to do about it. The message is the two joined
    by a space, or by nothing if `fix` starts on a line of its own.
    """

    exit_code = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return self.cause + (" " if self.fix[:1].strip() else "") + self.fix


class InputError(EsError):
    """A fault in the user's input. A command prints it and exits with 2."""

    exit_code = 2


class MachineError(EsError):
    """A fault of the machine, such as a full disk. It says nothing about the work that it stopped.

    No caller may record it as a result. The same command goes on once the machine is mended.
    """


class KilledError(MachineError):
    """A tool that was killed from outside, by a person or for lack of memory."""


def abbreviated_list(names: list[str], most: int = 12) -> str:
    """The first few names for a message, and a count of the others."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
