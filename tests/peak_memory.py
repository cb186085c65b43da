"""How much host memory a call needs."""

import tracemalloc


def peak_bytes(call, *arguments, **options):
    """The call's result, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return call(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
