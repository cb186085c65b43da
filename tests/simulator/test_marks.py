"""A bad load from shared memory is a fault only when its value is used."""

import numpy as np
import pytest
from numba import cuda, float32, from_dtype

import tilestore as ts
from tests.peak_memory import peak_bytes
from tests.simulator.snippets import FIRST_LINE, run
from tilestore.simulator import marks

# Each leaves a good value in %r0 for threads 0 to 15, and a bad one for the others.
LOADS = {
    ts.UninitializedRead: "@%p0 st.shared.u32 [%d2], 1; ld.shared.u32 %r0, [%d2];",
    ts.OutOfBounds: "@%p0 st.shared.u32 [%d2+448], 1; ld.shared.u32 %r0, [%d2+448];",
    ts.DataRace: "@%p0 st.shared.u32 [%d2], 1; and.b64 %d3, %i, 63; add.u64 %d3, %d3, %s;"
    "ld.shared.u32 %r0, [%d3];",
}
SINKS = {
    "global write": "st.global.u32 [%d0], %r1;",
    "atomic": "red.global.add.u32 [%a], %r1;",
    "branch": "setp.eq.u32 %p1, %r1, 9; @%p1 trap;",
    "address": "mad.wide.u32 %d4, %r1, 4, %a; ld.global.u32 %r2, [%d4];",
    "memory": "st.shared.u32 [%d2+256], %r1; ld.shared.u32 %r2, [%d2+256]; "
    "st.global.u32 [%d0], %r2;",
    "shuffle": "shfl.sync.bfly.b32 %r2, %r1, 16, 31, -1; @%p0 st.global.u32 [%d0], %r2;",
}


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("error", LOADS)
def test_only_the_chosen_operand_of_a_select_counts(error, sink):
    body = f"setp.lt.u32 %p0, %t, 16; {LOADS[error]}\n add.u32 %r0, %r0, 1; {{}}\n {SINKS[sink]}"
    run(body.format("selp.u32 %r1, %r0, 0, %p0;"), np.zeros(32, np.int32))
    with pytest.raises(error) as caught:
        run(body.format("selp.u32 %r1, 0, %r0, %p0;"), np.zeros(32, np.int32))
    places = caught.value.places
    assert (places[0].line.number, places[-1].line.number) == (FIRST_LINE, FIRST_LINE + 2)
    assert places[0].thread == (16, 0, 0)


def test_a_conjunction_that_is_already_false_ignores_its_other_side():
    body = f"setp.lt.u32 %p0, %t, 16; {LOADS[ts.UninitializedRead]} setp.eq.u32 %p1, %r0, 9;"
    run(f"{body} and.pred %p2, %p0, %p1; @%p2 trap;", np.zeros(1))
    with pytest.raises(ts.UninitializedRead):
        run(f"{body} or.pred %p2, %p0, %p1; @!%p2 trap;", np.zeros(1))


def test_a_write_races_only_with_loads_whose_value_was_chosen():
    body = """
        st.shared.u32 [%d2], 1; st.shared.u32 [%d2+128], 1; bar.sync 0;
        ld.shared.u32 %r0, [%d2+64]; add.u32 %r2, %r0, 1;
        setp.lt.u32 %p0, %t, 16; selp.u32 %r1, {}, %p0; st.shared.u32 [%d2+128], %r1;
    """
    run(body.format("%r2, 0"), np.zeros(1))
    with pytest.raises(ts.DataRace):
        run(body.format("0, %r2"), np.zeros(1))


def test_a_vector_load_marks_each_element_by_itself():
    body = "st.shared.u32 [%s+4], 3; ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%s];"
    out = np.zeros(1, np.int32)
    run(f"{body} st.global.u32 [%a], %r1;", out, block=1)
    assert out[0] == 3
    with pytest.raises(ts.UninitializedRead) as caught:
        run(f"{body} st.global.u32 [%a], %r2;", out, block=1)
    assert caught.value.element == (8,)


@cuda.jit
def hoisted(x, reader):
    tile = cuda.shared.array(64, float32)
    t, total = cuda.threadIdx.x, float32(0)
    tile[t] = x[t]
    cuda.syncthreads()
    for i in range(x.size):
        if t == reader and x[i] > 0:
            total += tile[5] * x[i]  # The compiler loads this once, in every thread.
    if t == 0:
        tile[5] = total
    cuda.syncthreads()
    x[t] = tile[t] + total


@pytest.mark.parametrize("seed", range(4))
def test_a_load_hoisted_out_of_its_condition_races_only_where_the_condition_holds(seed):
    ts.simulate(hoisted, seed=seed)[1, 64](np.ones(64, np.float32), 0)
    with pytest.raises(ts.DataRace, match=r"tile\[5\]") as caught:
        ts.simulate(hoisted, seed=seed)[1, 64](np.ones(64, np.float32), 40)
    assert {place.thread[0] for place in caught.value.places} == {0, 40}


def test_a_write_between_a_load_and_its_later_use_is_a_race_unless_a_barrier_is_too():
    body = """st.shared.u32 [%d2], 1; st.shared.u32 [%s+128], 1; bar.sync 0;
        ld.shared.u32 %r0, [%d2+4]; {} st.shared.u32 [%d2], 2; bar.sync 0;
        bra later; later: st.global.u32 [%d0], %r0;"""
    run(body.format("bar.sync 0;"), np.zeros(32, np.int32))
    with pytest.raises(ts.DataRace):
        run(body.format(""), np.zeros(32, np.int32))


def test_copying_the_padding_of_a_record_is_no_fault():
    dtype = np.dtype([("key", "i1"), ("value", "f8")], align=True)
    record = from_dtype(dtype)

    @cuda.jit
    def kernel(out):
        shared, own = cuda.shared.array(32, record), cuda.local.array(2, record)
        t = cuda.threadIdx.x
        shared[t].key, shared[t].value, own[t % 2].key, own[t % 2].value = t, 1, -t, 2
        cuda.syncthreads()
        out[0, t], out[1, t] = shared[31 - t], own[t % 2]

    out = np.zeros((2, 32), dtype)
    ts.simulate(kernel)[1, 32](out)
    assert np.array_equal(out["key"], [np.arange(32)[::-1], -np.arange(32)])


def test_old_marks_keep_their_error_but_not_their_memory(monkeypatch):
    monkeypatch.setattr(marks, "DETAIL", 4096)
    body = """ld.shared.u32 %r0, [%s]; mov.u32 %r2, 0;
        again: ld.shared.u32 %r1, [%s+4];
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 500; @%p0 bra again;
        st.global.u32 [%d0], %r0;"""

    def read_unwritten():
        with pytest.raises(ts.UninitializedRead, match=r"tile\[0\]"):
            run(body, np.zeros(1024, np.int32), grid=4, block=1024)

    _, peak = peak_bytes(read_unwritten)
    assert peak < 500 * 4096 * 4
