"""The shape of a launch: its limits, and the special registers that describe it."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tilestore.simulator.errors import InvalidLaunch, Place, SourceLine
from tilestore_reference.targets import shared_limit

Dim3 = tuple[int, int, int]

THREAD_BITS = 34
_LANE_MASKS = {
    "%lanemask_eq": lambda bit: bit,
    "%lanemask_lt": lambda bit: bit - 1,
    "%lanemask_le": lambda bit: 2 * bit - 1,
    "%lanemask_ge": lambda bit: ~(bit - 1),
    "%lanemask_gt": lambda bit: ~(2 * bit - 1),
}
SPECIAL_REGISTERS = {
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *("%laneid", "%warpid", "%dynamic_smem_size", *_LANE_MASKS),
}

# Like special registers, but for the simulator's own use: int64 indices within the batch.
BLOCK, WARP, SLOT = "block", "warp", "slot"  # A slot is 32 * warp + lane.


@dataclass(frozen=True)
class Geometry:
    """Grid, block and dynamic shared bytes. Threads are numbered block by block, x fastest."""

    grid: Dim3
    block: Dim3
    shared_bytes: int

    @cached_property
    def block_count(self) -> int:
        """Blocks in the grid."""
        return math.prod(self.grid)

    @cached_property
    def block_size(self) -> int:
        """Threads in a block."""
        return math.prod(self.block)

    @cached_property
    def block_warps(self) -> int:
        """Warps in a block, the last perhaps partial."""
        return -(-self.block_size // 32)

    def place(self, thread: Any, line: SourceLine, action: str = "at") -> Place:
        """Where the launch's thread number `thread` is, at `line`."""
        block, thread = divmod(int(thread), self.block_size)
        return Place(line, _coordinates(block, self.grid), _coordinates(thread, self.block), action)

    def special(self, name: str, blocks: range) -> Any:
        """The value of a special register in each thread of `blocks`."""
        kind, _, letter = name.partition(".")
        axis = "xyz".find(letter)
        if kind == "%dynamic_smem_size":
            return np.uint32(self.shared_bytes)
        if kind in ("%ntid", "%nctaid"):
            return np.uint32((self.block if kind == "%ntid" else self.grid)[axis])
        if kind != "%ctaid":
            return _within_batch(name, self.block, len(blocks))
        if len(blocks) == 1 or self.grid[axis] == 1:
            return np.uint32(_coordinates(blocks.start, self.grid)[axis])
        index = _coordinates(np.arange(blocks.start, blocks.stop), self.grid)[axis]
        return index.astype(np.uint32).repeat(self.block_size)

    def check(self, arch: int, static_bytes: int, directives: dict[str, tuple[int, ...]]) -> None:
        """Refuse a launch that a GPU of compute capability `arch` would refuse."""
        for name, shape, limits in (
            ("grid", self.grid, (2**31 - 1, 65535, 65535)),
            ("block", self.block, (1024, 1024, 64)),
        ):
            if not all(1 <= extent <= limit for extent, limit in zip(shape, limits, strict=True)):
                raise InvalidLaunch(f"{name} is {shape}; it must be from (1, 1, 1) to {limits}")
        limit = min(1024, math.prod(directives.get("maxntid", (1024,))))
        if self.block_size > limit:
            whose = "the kernel's launch bounds allow" if limit < 1024 else "a block holds"
            raise InvalidLaunch(
                f"block is {self.block}, {self.block_size} threads; {whose} at most {limit}"
            )
        if (required := directives.get("reqntid")) and (*required, 1, 1)[:3] != self.block:
            raise InvalidLaunch(f"block is {self.block}; the kernel requires {required}")
        limit = shared_limit(arch)
        if not 0 <= self.shared_bytes <= limit - static_bytes:
            raise InvalidLaunch(
                f"the kernel asks for {static_bytes} static and {self.shared_bytes} dynamic bytes "
                f"of shared memory; a block on sm_{arch} has from 0 to {limit} in all"
            )
        if (threads := self.block_count * self.block_size) > 1 << THREAD_BITS:
            raise InvalidLaunch(
                f"the launch has {threads} threads; the simulator runs at most 2^{THREAD_BITS}"
            )


def _coordinates(index: Any, shape: Dim3) -> Any:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


@lru_cache(maxsize=128)
def _within_batch(name: str, block: Dim3, block_count: int) -> Any:
    size = math.prod(block)
    blocks, thread = np.divmod(np.arange(block_count * size), size)
    if name in (BLOCK, WARP, SLOT):
        slot = blocks * (-(-size // 32) * 32) + thread
        return {BLOCK: blocks, WARP: slot >> 5, SLOT: slot}[name]
    if name in _LANE_MASKS:
        return _LANE_MASKS[name](1 << (thread & 31)).astype(np.uint32)
    if name in ("%laneid", "%warpid"):
        return (thread & 31 if name == "%laneid" else thread >> 5).astype(np.uint32)
    axis = "xyz".index(name[-1])
    return _coordinates(thread, block)[axis].astype(np.uint32) if block[axis] > 1 else np.uint32(0)
