"""Linear algebra whose rounding does not depend on the number of BLAS threads."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The limit is process-wide: one thread must not lift it while another relies on it.
_LOCK = threading.RLock()


@cache
def _libraries(scipy_is_loaded: bool) -> ThreadpoolController:
    """Finding the libraries is slow, so it is repeated only once SciPy has added its own BLAS."""
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limits the libraries already loaded, so import scikit-learn before entering."""
    with _LOCK, _libraries("scipy.linalg.cython_lapack" in sys.modules).limit(limits=1):
        yield
