import gc
import weakref

import pytest

from kgagent.errors import StoreUnavailable
from kgagent.store.failures import translated


def test_a_failure_frees_what_it_held_without_the_collector():
    """The collector may run on any thread, and only their own can free the engine's results."""

    def fail(results):
        with translated():
            raise OSError("The reader has gone.")

    alive = weakref.ref(results := {"a row"})
    gc.disable()
    try:
        with pytest.raises(StoreUnavailable):
            fail(results)
        del results
        assert alive() is None
    finally:
        gc.enable()
