"""Every tilestore operation in plain NumPy: the definition that the kernels are tested against."""

from tilestore_reference.addresses import (
    Address,
    Differential,
    address,
    bindless,
    differential,
    raw_address,
)
from tilestore_reference.arithmetic import combine
from tilestore_reference.arrays import gather, scatter, scatter_add, scatter_reduce
from tilestore_reference.atomics import atomic, atomic_add_pair, compare_and_swap
from tilestore_reference.cas_loop import CasLoop, CasStep, interleave
from tilestore_reference.conversion import convert, scalar_of
from tilestore_reference.layouts import linear_index, optimal_index, optimal_size
from tilestore_reference.matrices import MatrixView, lane_layout, matrix_view, mma, mma_error_bound
from tilestore_reference.packed import (
    accumulate_packed,
    atomic_add_packed,
    fetch_add_packed,
    live_lanes,
    pack,
    read_packed,
    unpack,
    write_packed,
)
from tilestore_reference.shared_memory import checked_get, checked_set, shared
from tilestore_reference.tiles import from_tiles, to_tiles
from tilestore_reference.views import gather_view, partition_view, strided_view

__all__ = [
    "Address",
    "CasLoop",
    "CasStep",
    "Differential",
    "MatrixView",
    "accumulate_packed",
    "address",
    "atomic",
    "atomic_add_packed",
    "atomic_add_pair",
    "bindless",
    "checked_get",
    "checked_set",
    "combine",
    "compare_and_swap",
    "convert",
    "differential",
    "fetch_add_packed",
    "from_tiles",
    "gather",
    "gather_view",
    "interleave",
    "lane_layout",
    "linear_index",
    "live_lanes",
    "matrix_view",
    "mma",
    "mma_error_bound",
    "optimal_index",
    "optimal_size",
    "pack",
    "partition_view",
    "raw_address",
    "read_packed",
    "scalar_of",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "shared",
    "strided_view",
    "to_tiles",
    "unpack",
    "write_packed",
]
