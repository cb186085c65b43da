"""Classic algorithms."""

import math

import numpy as np
from numba import cuda, float32, int32
from numba.cuda import random

from tests.simulator.fidelity.corpus.cases import any_bits, case, integers, uniform


@case(4, 256, lambda: (np.float32(1.7), uniform(1000), uniform(1000, 0, 9)))
@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += a * x[i]


@case((2, 2), (16, 16), lambda: (uniform((29, 50)), uniform((50, 23)), np.zeros((29, 23), "f4")))
@cuda.jit
def tiled_matmul(a, b, out):
    left = cuda.shared.array((16, 16), float32)
    right = cuda.shared.array((16, 16), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], 16):
        left[y, x] = a[row, start + x] if row < a.shape[0] and start + x < a.shape[1] else 0
        right[y, x] = b[start + y, column] if column < b.shape[1] and start + y < b.shape[0] else 0
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = total


@case((2, 2), (32, 8), lambda: (integers((37, 45), 0, 100), np.zeros((45, 37), "i4")))
@cuda.jit
def tiled_transpose(a, out):
    tile = cuda.shared.array((32, 33), int32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
    for j in range(y, 32, 8):
        if top + j < a.shape[0] and left + x < a.shape[1]:
            tile[j, x] = a[top + j, left + x]
    cuda.syncthreads()
    for j in range(y, 32, 8):
        if left + j < out.shape[0] and top + x < out.shape[1]:
            out[left + j, top + x] = tile[x, j]


@case(5, 128, lambda: (uniform(3000), np.zeros(5, "f4")))
@cuda.jit
def tree_reduction(x, out):
    partial = cuda.shared.array(128, float32)
    thread = cuda.threadIdx.x
    total = float32(0)
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        total += x[i]
    partial[thread] = total
    step = 64
    while step:
        cuda.syncthreads()
        if thread < step:
            partial[thread] += partial[thread + step]
        step //= 2
    if thread == 0:
        out[cuda.blockIdx.x] = partial[0]


@case(2, 128, lambda: (uniform(256),))
@cuda.jit
def scan_with_swapped_buffers(x):
    source = cuda.shared.array(128, float32)
    target = cuda.shared.array(128, float32)
    thread = cuda.threadIdx.x
    source[thread] = x[cuda.grid(1)]
    step = 1
    while step < cuda.blockDim.x:
        cuda.syncthreads()
        target[thread] = source[thread]
        if thread >= step:
            target[thread] += source[thread - step]
        source, target = target, source
        step *= 2
    x[cuda.grid(1)] = source[thread]


@case(2, 256, lambda: (integers(512, -1000, 1000),))
@cuda.jit
def bitonic_sort(x):
    keys = cuda.shared.array(256, int32)
    me = cuda.threadIdx.x
    keys[me] = x[cuda.grid(1)]
    for stage in range(1, 9):
        for level in range(stage - 1, -1, -1):
            cuda.syncthreads()
            other = me ^ (1 << level)
            if other > me and (keys[me] > keys[other]) == (me & (1 << stage) == 0):
                keys[me], keys[other] = keys[other], keys[me]
    cuda.syncthreads()
    x[cuda.grid(1)] = keys[me]


@case((2, 3), (16, 8), lambda: (uniform((22, 30), dtype="f8"), np.zeros((22, 30))))
@cuda.jit
def heat_stencil(u, out):
    x, y = cuda.grid(2)
    if 0 < y < u.shape[0] - 1 and 0 < x < u.shape[1] - 1:
        neighbours = u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1]
        out[y, x] = u[y, x] + 0.23 * (neighbours - 4.1 * u[y, x])


@case((2, 2), (16, 8), lambda: (np.zeros((16, 32), "i2"), np.zeros((16, 32)), 60))
@cuda.jit
def mandelbrot(counts, last, limit):
    column, row = cuda.grid(2)
    real, imaginary = column * 0.083 - 2.0, row * 0.077 - 0.1
    x = y = 0.0
    count = 0
    # The test is at the bottom, since where Python would put it decides which products are fused.
    while True:
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        count += 1
        if not (count < limit and x * x + y * y < 4):
            break
    counts[row, column] = count
    last[row, column] = x


@case(1, 64, lambda: (uniform((64, 3)), np.zeros((64, 3), "f4")))
@cuda.jit
def gravity(at, force):
    i = cuda.grid(1)
    for j in range(len(at)):
        x, y, z = at[j, 0] - at[i, 0], at[j, 1] - at[i, 1], at[j, 2] - at[i, 2]
        squared = x * x + y * y + z * z + float32(0.01)
        scale = float32(1) / (squared * math.sqrt(squared))
        force[i, 0] += x * scale
        force[i, 1] += y * scale
        force[i, 2] += z * scale


def _sparse_matrix():
    starts = np.cumsum(integers(101, 0, 12), dtype="i4")
    count = int(starts[-1])
    return starts, integers(count, 0, 80), uniform(count), uniform(80), np.zeros(100, "f4")


@case(2, 64, _sparse_matrix)
@cuda.jit
def sparse_matrix_times_vector(starts, columns, values, x, out):
    row = cuda.grid(1)
    if row < out.size:
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        out[row] = total


@case(2, 96, lambda: (np.sort(uniform(777)), uniform(192, -1.1, 1.1), np.zeros(192, "i8")))
@cuda.jit
def binary_search(table, keys, out):
    i = cuda.grid(1)
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) // 2
        if table[middle] < keys[i]:
            low = middle + 1
        else:
            high = middle
    out[i] = low


def _generators():
    states = any_bits(256, "u8").view(random.xoroshiro128p_dtype)
    return states, np.zeros(128, "i4"), np.zeros(128)


@case(2, 64, _generators)
@cuda.jit
def monte_carlo_pi(states, hits, draws):
    i = cuda.grid(1)
    for _ in range(20):
        x = random.xoroshiro128p_uniform_float32(states, i)
        y = random.xoroshiro128p_uniform_float32(states, i)
        hits[i] += x * x + y * y < 1
    draws[i] = random.xoroshiro128p_uniform_float64(states, i)


@case(1, 64, lambda: (uniform(128, dtype="f8").view("c16"), uniform(64, 0, 1, "f8").view("c16")))
@cuda.jit
def butterflies(signal, twiddles):
    me = cuda.threadIdx.x
    for level in range(6):
        bit = 1 << level
        even, odd = signal[me & ~bit], signal[me | bit] * twiddles[(me % bit) << (5 - level)]
        cuda.syncthreads()
        signal[me] = even - odd if me & bit else even + odd
        cuda.syncthreads()
