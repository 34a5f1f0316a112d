"""The commands, one thin module each."""

import gc
import os
import sys


def _end_quietly_on_ctrl_c(name: str) -> None:
    """Covers the second in which a command loads its libraries, before `command` takes over.

    An exception would not do: some libraries turn it into an ImportError.
    """
    import signal

    def end(*_: object) -> None:
        os.write(2, f"{name}: interrupted.\n".encode())
        os._exit(130)

    signal.signal(signal.SIGINT, end)


# es_cc loads almost nothing, and leaves signals as the compiler would find them.
_name = os.path.basename(sys.argv[0]) if sys.argv else ""
if _name.startswith("es_") and "." not in _name and _name != "es_cc":
    _end_quietly_on_ctrl_c(_name)
    gc.disable()  # Loading makes no garbage. `command` turns it on again.
