"""Which array an address belongs to, and what atomics leave in it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda

import tilestore as ts
from tests.peak_memory import peak_bytes
from tests.simulator.snippets import run


@cuda.jit
def copy(target, source, shift):
    i = cuda.grid(1)
    target[i] = source[i + shift]


@cuda.jit
def poke(table, row, column):
    table[row, column] = 1


def test_running_off_one_argument_into_the_next_is_out_of_bounds():
    both = np.zeros(64)
    with pytest.raises(ts.OutOfBounds) as caught:
        ts.simulate(copy)[1, 32](both[32:], both[:32], 1)
    assert (caught.value.array, caught.value.element) == ("source", (32,))
    assert caught.value.places[0].thread == (31, 0, 0)


@pytest.mark.parametrize("step", [1, -1])
def test_the_gaps_of_a_strided_view_are_out_of_bounds(step):
    whole = np.zeros((6, 10))
    view = whole[1:5, 2:8][::step]
    ts.simulate(poke)[1, 1](view, 2, 5)
    with pytest.raises(ts.OutOfBounds, match=r"table\[2, 6\].*\(4, 6\)"):
        ts.simulate(poke)[1, 1](view, 2, 6)
    assert whole.sum() == view[2, 5] == 1


def test_an_empty_array_has_no_element():
    with pytest.raises(ts.OutOfBounds, match=r"source\[0\]"):
        ts.simulate(copy)[1, 1](np.zeros(1), np.zeros(0), 0)


def test_aliased_arguments_race():
    x = np.arange(33.0)
    ts.simulate(copy)[1, 32](x, x, 0)
    with pytest.raises(ts.DataRace):
        ts.simulate(copy)[1, 32](x[1:], x, 0)


def test_neighbouring_bytes_do_not_race_but_a_wider_access_over_them_does():
    body = "cvt.u64.u32 %d3, %t; add.u64 %d3, %d3, %a; st.global.u8 [%d3], %t;"
    run(body, np.zeros(32, np.uint8))
    with pytest.raises(ts.DataRace):
        run(f"ld.global.u32 %r0, [%d0]; {body}", np.zeros(128, np.uint8))


def test_a_raw_pointer_needs_its_array_listed():
    x = np.zeros(32, np.int32)
    with pytest.raises(ts.OutOfBounds, match="buffers="):
        run("st.global.u32 [%d0], %t;", x.ctypes.data)
    run("st.global.u32 [%d0], %t;", x.ctypes.data, buffers=[x])
    assert np.array_equal(x, np.arange(32))


def test_a_read_only_array_is_never_written():
    x = np.zeros(32, np.int32)
    x.flags.writeable = False
    with pytest.raises(ts.KernelError, match="read-only"):
        run("st.global.u32 [%d0], 1;", x)
    assert not x.any()


def test_a_generic_address_can_differ_in_space_from_thread_to_thread():
    x, out = np.zeros(32, np.int32), np.zeros(32, np.int32)
    body = """cvta.shared.u64 %d3, %d2; setp.lt.u32 %p0, %t, 16; selp.b64 %d4, %d3, %d0, %p0;
        st.u32 [%d4], %t; ld.u32 %r0, [%d4]; st.global.u32 [%d1], %r0;"""
    run(body, x, out)
    assert out.tolist() == list(range(32)) and x.tolist() == [0] * 16 + list(range(16, 32))


def test_an_atomic_on_local_memory_is_an_error():
    body = ".local .u32 own; cvta.local.u64 %d3, own; st.u32 [%d3], 0; red.add.u32 [%d3], 1;"
    with pytest.raises(ts.KernelError, match="local memory"):
        run(body, np.zeros(1))


def test_only_global_float32_adds_flush_subnormals():
    x, out = np.zeros(32, np.uint32), np.zeros(32, np.uint32)
    body = """red.global.add.f32 [%d0], 0f00000001; st.shared.u32 [%d2], 0;
        red.shared.add.f32 [%d2], 0f00000001; ld.shared.u32 %r0, [%d2]; st.global.u32 [%d1], %r0;"""
    run(body, x, out)
    assert not x.any() and (out == 1).all()


SERIAL = {
    "add.u32": lambda old, value: old + value,
    "min.s32": min,
    "xor.b32": lambda old, value: old ^ value,
    "exch.b32": lambda old, value: value,
    "inc.u32": lambda old, value: 0 if old >= value else old + 1,
    "dec.u32": lambda old, value: value if old == 0 or old > value else old - 1,
    "cas.b32": lambda old, value: (value + 1) % 4 if old == value else old,
}


@given(st.sampled_from(list(SERIAL)), st.integers(1, 200), st.integers(1, 80), st.randoms())
def test_seed_zero_applies_colliding_atomics_in_thread_order(name, threads, cells, random):
    work = np.array([[random.randrange(n) for _ in range(threads)] for n in (cells, 4)], np.int32)
    table = np.ones(cells, np.int32)
    expected_table, expected_old = table.tolist(), []
    for cell, value in work.T.tolist():
        expected_old.append(expected_table[cell])
        expected_table[cell] = SERIAL[name](expected_table[cell], value)
    body = f"""ld.global.u32 %r0, [%d1]; ld.global.u32 %r1, [%d1+{4 * threads}];
        mad.wide.u32 %d3, %r0, 4, %a; add.u32 %r3, %r1, 1; and.b32 %r3, %r3, 3;
        atom.global.{name} %r2, [%d3], %r1{", %r3" * (name == "cas.b32")};
        st.global.u32 [%d1], %r2;"""
    run(body, table, work, block=threads)
    assert (table.tolist(), work[0].tolist()) == (expected_table, expected_old)


@cuda.jit
def bump_rows(table, rows):
    table[rows[cuda.blockIdx.x], cuda.threadIdx.x] += 1


def test_a_huge_array_costs_shadow_only_where_it_is_touched():
    table = np.zeros((2**31 // 128 + 9, 128), np.int8)
    rows = np.linspace(0, len(table) - 1, 40).astype(np.int64)
    ts.simulate(bump_rows)[1, 1](table[:1], rows)
    _, peak = peak_bytes(lambda: ts.simulate(bump_rows)[rows.size, 128](table, rows))
    assert peak < table.nbytes / 50
    assert (table[rows[1:]] == 1).all()
    with pytest.raises(ts.DataRace) as caught:
        ts.simulate(bump_rows)[41, 128](table, np.append(rows, rows[-1]))
    assert caught.value.element == (len(table) - 1, 0)


@pytest.mark.parametrize("column", [4, -5])
def test_check_axes_finds_an_index_that_lands_in_another_row(column):
    table = np.zeros((4, 4))
    ts.simulate(poke)[1, 1](table, 1, column)
    ts.simulate(poke, check_axes=True)[1, 1](table, -1, 3)
    with pytest.raises(ts.OutOfBounds, match=f"index {column} .* axis 1 of table") as caught:
        ts.simulate(poke, check_axes=True)[1, 1](table, 2, column)
    assert caught.value.places[0].line.text == "table[row, column] = 1"
    assert table.sum() == 2


def test_a_parameter_can_be_read_through_its_address():
    x = np.zeros(2, np.uint32)
    body = "mov.b64 %d3, second; add.u64 %d3, %d3, %i; ld.param.u32 %r0, [%d3];"
    run(f"{body} st.global.u32 [%d0], %r0;", x, 7 << 32 | 5, block=2)
    assert x.tolist() == [5, 7]
