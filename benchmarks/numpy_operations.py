"""Time the whole-array operations on NumPy arrays beside the plain idiom of equal accuracy.

python -m benchmarks.numpy_operations
"""

import time
import timeit
from functools import partial
from itertools import chain

import numpy as np

import tilestore as ts

TABLES = [  # a dtype, the shape of a row, and how many updates and rows
    ("float16", (128,), 50_000, 25_000),
    ("float32", (3,), 10**6, 500_000),
    ("float32", (), 10**6, 500_000),
    ("float32", (), 10**6, 5_000),
    ("float16", (), 10**5, 10**6),
    ("float32", (64,), 100, 1_000),
]


def add_in_float64(table, index, values):
    sums = table.astype(np.float64)
    np.add.at(sums, index, values.astype(np.float64))
    table[...] = sums


def cut(array, side):
    if any(extent % side for extent in array.shape):
        array = np.pad(array, [(0, -extent % side) for extent in array.shape])
    return array.reshape(len(array) // side, side, -1, side).swapaxes(1, 2).copy()


def assemble(tiles, shape):
    whole = tiles.swapaxes(1, 2).reshape(len(tiles) * tiles.shape[2], -1)
    return np.ascontiguousarray(whole[: shape[0], : shape[1]])


def overlap_add(tiles, shape):
    """Of windows at step 1."""
    sums = np.zeros(np.add(shape, tiles.shape[2:]))
    for i, j in np.ndindex(tiles.shape[2:]):
        sums[i : i + shape[0], j : j + shape[1]] += tiles[:, :, i, j]
    return sums[: shape[0], : shape[1]].astype(tiles.dtype)


def indexing_calls(rng, dtype, row, count, length):
    table, values = (rng.standard_normal((n, *row)).astype(dtype) for n in (length, count))
    arrays = table, (index := rng.integers(length, size=count)), values
    rows = f"{dtype} x {table[0].size}, {count:,} of {length:,}"
    yield rows, "gather", partial(ts.gather, table, index), partial(table.__getitem__, index)
    yield rows, "scatter", partial(ts.scatter, *arrays), partial(table.__setitem__, index, values)
    yield rows, "scatter_add", partial(ts.scatter_add, *arrays), partial(add_in_float64, *arrays)
    yield rows, "max", partial(ts.scatter_reduce, *arrays, "max"), partial(np.maximum.at, *arrays)


def tiling_calls(rng):
    for shape in (2048, 2048), (2047, 2045):
        array, name = rng.standard_normal(shape, np.float32), "float32, {} x {}".format(*shape)
        tiles = cut(array, 16)
        yield name, "to_tiles", partial(ts.to_tiles, array, (16, 16)), partial(cut, array, 16)
        pair = (partial(call, tiles, shape) for call in (ts.from_tiles, assemble))
        yield name, "from_tiles", *pair
    windows = ts.to_tiles(array, (3, 3), steps=(1, 1))
    ours = partial(ts.from_tiles, windows, shape, steps=(1, 1), op="add")
    yield name, "3x3 overlap-add", ours, partial(overlap_add, windows, shape)


def milliseconds(calls):
    """Each call's least time. They take turns, so that a slow spell falls on all alike."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    rounds = [[min(timer.repeat(3, 1)) for timer in timers] for _ in range(10)]
    return 1e3 * np.min(rounds, axis=0)


def main():
    rng = np.random.default_rng(0)
    print("| array | operation | tilestore, ms | NumPy, ms | lead |\n" + "| --- " * 5 + "|")
    for array, name, *pair in chain(*(indexing_calls(rng, *t) for t in TABLES), tiling_calls(rng)):
        ours, idiom = milliseconds(pair)
        print(f"| {array} | {name} | {ours:.3g} | {idiom:.3g} | {idiom / ours:.2f}x |")


if __name__ == "__main__":
    main()
