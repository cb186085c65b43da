"""Finding out on the GPU that indices are sorted, so that later kernels can skip their search.

The fill that begins a scatter also judges its indices. No earlier kernel can clear a flag for
that, so each judging block writes bytes of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, ceil_div
from tilestore.runtime.plan import Plan
from tilestore_reference.dtypes import PACKED_BYTES
from tilestore_reference.matrix_rules import WARP

JUDGED_FROM = 100_000  # indices; fewer gain about the microsecond that judging costs all others
MOST_JUDGES = WARP * PACKED_BYTES  # so that a warp reads all the verdicts at once
TILE = 8 * THREADS


class Verdicts(NamedTuple):
    """Bytes that are all zero if the indices never fall. With no `judges`, none is written.

    An invalid index counts as higher than any row.
    """

    start: Any
    judges: Any


def new_verdicts(plan: Plan, indices: Indices, may_help: bool = True) -> Verdicts:
    """Room for the verdicts on these indices."""
    judges = min(MOST_JUDGES, ceil_div(indices.length, TILE))
    is_judged = may_help and indices.length >= JUDGED_FROM
    return Verdicts(plan.scratch((MOST_JUDGES,), np.uint8), judges * is_judged)
