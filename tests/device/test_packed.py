"""Packed read, write, accumulate and atomic add against the reference."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilestore_reference as reference
from tests.data.slang import slang_cases
from tests.device.programs import ARCHS, Program, on_each, targets_for
from tilestore.testing import (
    assert_guards_intact,
    assert_same_bits,
    awkward_values,
    guarded,
    strategies,
)
from tilestore_reference.atomic_rules import ATOMIC_TYPES
from tilestore_reference.dtypes import (
    ELEMENTS,
    FLOATS,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    lane_count,
)

PACK = "td.pack_words((given[0], given[1], given[2], given[3]), T)"
GOT = "got[0], got[1], got[2], got[3]"
STATEMENTS = {
    "read": f"{GOT} = a.read_packed(i, T, {{options}}).words",
    "write": "a.write_packed(i, {pack}, {options})",
    "accumulate": "a.accumulate_packed(i, {pack}, {options})",
    "atomic_add": "a.atomic_add_packed(i, {pack}, {options})",
    "fetch_add": f"{GOT} = a.fetch_add_packed(i, {{pack}}, {{options}}).words",
    "cas_add": "a.atomic_add_packed(i, {pack}, method='cas', {options})",
    "exchange": f"{GOT} = a.fetch_packed('exchange', i, {{pack}}, {{options}}).words",
    "max": "a.atomic_packed('max', i, {pack}, {options})",
}


@dataclass(frozen=True)
class Variant:
    """What a packed access fixes at compile time. `limit` is "live", "boundary" or None."""

    storage: np.dtype
    packed: np.dtype
    place: str = "global"
    limit: str | None = "live"
    aligned: bool = False

    def __str__(self):
        return (
            f"{self.packed}-in-{self.place}-{self.storage}-{self.limit}" + "-aligned" * self.aligned
        )

    @property
    def ops(self):
        if self.storage == np.bool_:
            return ("read", "write")
        if self.place == "local" or self.storage not in ATOMIC_TYPES["add"]:
            return ("read", "write", "accumulate")
        plain = self == Variant(self.storage, self.storage, self.place)
        return tuple(STATEMENTS)[: None if plain else 5]

    @property
    def program(self):
        options = f"aligned={self.aligned}" + f", {self.limit}=n" * bool(self.limit)
        statements = (STATEMENTS[op].format(pack=PACK, options=options) for op in self.ops)
        return Program(tuple(statements), self.storage, self.place, self.packed)

    def limit_of(self, n):
        return {self.limit: n} if self.limit else {}

    def expect(self, row, start, choice, offset, n, words):
        """Do to `row` what a thread should, and return the words that it should get."""
        op, a, limit = self.ops[choice], reference.address(row, start), self.limit_of(n)
        if op == "read":
            return a.read_packed(offset, self.packed, **limit)
        if op == "fetch_add":
            return a.fetch_add_packed(offset, words, self.packed, **limit, space=self.space)
        if op == "exchange":
            old = a.read_packed(offset, self.packed, **limit)
            a.write_packed(offset, words, self.packed, **limit)
            return old
        if op == "max":
            live = reference.live_lanes(offset, self.packed, **limit)
            for lane, value in enumerate(reference.unpack(words, self.packed)[:live]):
                a.fetch("max", offset + lane, value)
        elif op in ("atomic_add", "cas_add"):
            route = {"method": "cas" if op == "cas_add" else "native", "space": self.space}
            a.atomic_add_packed(offset, words, self.packed, **limit, **route)
        else:
            getattr(a, f"{op}_packed")(offset, words, self.packed, **limit)
        return np.zeros(4, np.uint32)

    @property
    def space(self):
        return "shared" if self.place == "shared" else "global"

    def check(self, backend, memory, starts, requests, lanes):
        """Run one access on each row of `memory`, and compare everything with the reference."""
        words, expected = lanes.view(np.uint32), memory.copy()
        cases = zip(expected, starts, requests, words, strict=True)
        reads = np.array([self.expect(row, start, *request, w) for row, start, request, w in cases])
        got = self.program.run(backend, memory, starts, requests, words)
        assert_same_bits(got.view(self.packed), reads.view(self.packed))
        assert_same_bits(memory, expected)
        assert_guards_intact(memory)
        if self.storage == self.packed:
            moved = [self.ops[choice] in ("read", "write") for choice, _, _ in requests]
            assert_same_bits(got, reads)
            assert_same_bits(memory[moved], expected[moved], payloads=True)


NEWEST, ENDS = ("sm_90",), ("sm_75", "sm_90")
uint8, int32 = np.dtype(np.uint8), np.dtype(np.int32)
# Every lane width, and storage that is narrower and wider than the lanes.
SAMPLE = [(float16, float16), (float32, float32), (float64, float64), (uint8, uint8)]
SAMPLE += [
    (bfloat16, float32),
    (float32, float16),
    (float32, float8_e4m3fn),
    (float8_e5m2, float64),
]
VARIANTS = [
    *((Variant(dtype, dtype), targets_for(dtype)) for dtype in ELEMENTS),
    # test_convert.py takes every pair to every target, so here the pairs share the targets out.
    *(
        (Variant(storage, packed), ("sm_90", ARCHS[(row + column) % 3])[: 1 + (row + column) % 2])
        for (row, storage), (column, packed) in product(enumerate(FLOATS), repeat=2)
        if storage != packed
    ),
    *((Variant(*pair, "shared"), NEWEST) for pair in SAMPLE),
    (Variant(bfloat16, bfloat16, "shared"), ENDS),
    (Variant(int32, int32, "shared"), NEWEST),
    *((Variant(*pair, "local"), NEWEST) for pair in SAMPLE),
    *((Variant(*pair, limit="boundary"), NEWEST) for pair in SAMPLE),
    *((Variant(*pair, limit=None), NEWEST) for pair in SAMPLE),
    *((Variant(*pair, limit=None, aligned=True), NEWEST) for pair in SAMPLE),
    (Variant(float16, float16, aligned=True), ENDS),
    (Variant(float16, float32, "shared", "boundary", aligned=True), NEWEST),
    (Variant(float32, bfloat16, "raw", "boundary"), NEWEST),
    (Variant(bfloat16, bfloat16, "bindless", "boundary"), NEWEST),
    (Variant(float16, float32, "differential", "boundary"), NEWEST),
]


@on_each("variant", VARIANTS)
class TestVariants:
    @staticmethod
    @given(data=st.data())
    def test_one_access_up_against_the_arrays_ends(backend, variant, data):
        lanes, per_vector = lane_count(variant.packed), lane_count(variant.storage)
        choice = data.draw(st.integers(0, len(variant.ops) - 1), label="choice")
        offset = data.draw(st.integers(-40, 40) | st.integers(-(2**40), 2**40), label="offset")
        lowest = 1 if variant.limit == "boundary" else -1
        n = data.draw(st.integers(lowest, lanes + 3) | st.integers(lowest, 2**40), label="n")
        before = data.draw(st.integers(0, 2), label="before") * per_vector**variant.aligned
        after = data.draw(st.integers(0, 2), label="after")
        size = before + reference.live_lanes(offset, variant.packed, **variant.limit_of(n)) + after
        values = strategies.arrays(variant.storage, (1, max(size, 1)))
        memory = data.draw(values.map(guarded) if variant.aligned else strategies.placed(values))
        given = data.draw(strategies.arrays(variant.packed, (1, lanes)))
        variant.check(backend, memory, [before - offset], [(choice, offset, n)], given)

    @staticmethod
    def test_every_misalignment_with_every_count_of_lanes(backend, variant):
        lanes, per_vector = lane_count(variant.packed), lane_count(variant.storage)
        positions = [per_vector] if variant.aligned else range(1, per_vector + 1)
        counts = range(variant.limit != "live", lanes + 1) if variant.limit else [lanes] * 4
        cases = list(product(range(len(variant.ops)), positions, counts))
        requests = [(choice, -2 * count, count) for choice, _, count in cases]
        starts = [position + 2 * count for _, position, count in cases]
        memory = guarded(awkward_values(variant.storage, (len(cases), 48), seed=1))
        given = awkward_values(variant.packed, (len(cases), lanes), seed=2)
        variant.check(backend, memory, starts, requests, given)


@pytest.mark.parametrize("limit", ["boundary", None])
@pytest.mark.parametrize("packed", [float16, float32], ids=str)
@pytest.mark.parametrize("storage", [float16, float32, float64], ids=str)
def test_slang_cases(backend, storage, packed, limit):
    variant = Variant(storage, packed, limit=limit)
    cases = [
        case
        for case in slang_cases()
        if (case.storage, case.packed, bool(case.boundary)) == (storage, packed, bool(limit))
    ]
    assert cases
    for case in cases:
        memory = guarded(case.before[None])
        request = (variant.ops.index(case.op), case.offset, case.boundary or 0)
        got = variant.program.run(backend, memory, [case.base], [request], case.words[None])
        assert_same_bits(memory[0], case.after)
        assert_guards_intact(memory)
        if case.op == "read":
            assert_same_bits(got[0].view(packed), case.words.view(packed))


@on_each(
    "variant",
    [
        *((Variant(dtype, dtype), ENDS) for dtype in (float16, bfloat16, float32, float64)),
        *((Variant(dtype, dtype, "shared"), NEWEST) for dtype in (float16, bfloat16, float32)),
        (Variant(int32, int32), NEWEST),
    ],
)
@pytest.mark.parametrize("op", ["atomic_add", "cas_add"])
def test_overlapping_atomic_adds_all_count(backend, variant, op):
    threads, lanes, rng = 128, lane_count(variant.packed), np.random.default_rng(0)
    given = rng.integers(1, 3, (threads, lanes)).astype(variant.packed)
    requests = [(variant.ops.index(op), t % 9, lanes - t % 5 // 3) for t in range(threads)]
    memory, expected = guarded(np.zeros((1, 16), variant.storage)), np.zeros(16, variant.storage)
    for request, words in zip(requests, given.view(np.uint32), strict=True):
        variant.expect(expected, 0, *request, words)
    variant.program.run(backend, memory, [0], requests, given.view(np.uint32), block=threads)
    assert_same_bits(memory[0], expected)
    assert_guards_intact(memory)


@pytest.mark.parametrize("dtype", [uint8, float16, float32], ids=str)
@pytest.mark.parametrize("op", ["write", "accumulate"])
def test_neighbouring_threads_leave_each_others_elements_alone(backend, dtype, op):
    variant, threads, live = Variant(dtype, dtype), 24, 3
    given = awkward_values(dtype, (threads, lane_count(dtype)))
    memory = guarded(np.ones((1, threads * live), dtype), 1)
    requests = [(variant.ops.index(op), t * live, live) for t in range(threads)]
    expected = reference.combine(
        "add" if op == "accumulate" else "exchange", memory[0], given[:, :live].ravel()
    )
    variant.program.run(backend, memory, [0], requests, given.view(np.uint32), block=threads)
    assert_same_bits(memory[0], expected)
