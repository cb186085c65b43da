"""A look at a call's tensors from machine code, through DLPack's C exchange API.

Reading their attributes in Python takes longer than the launch. This accepts only the usual call,
and leaves all else to `PyTorch.view`, which also explains what is wrong.
"""

import ctypes
import pickle
import sys
from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import or_

import numpy as np
import torch
from torch.autograd import forward_ad

from tilestore.compiler import host
from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.host import INT, WORD, Words, borrowed, call, call_python
from tilestore.compiler.values import Integer, Value, cast, constant, select
from tilestore.runtime.libraries.dlpack import DLTensor, opened
from tilestore.runtime.libraries.pytorch_lengths import Axes, Lengths

_MOST_ARRAYS, _MOST_AXES, _MOST_OPTIONS = 4, 16, 8
_PLAIN = torch.Tensor, torch.nn.Parameter  # a subclass may redefine its attributes
_SIMPLE = int, bool, float, str, type(None)

# The words of a DLTensor in which these fields lie.
_DATA, _DEVICE, _RANK_AND_DTYPE, _SHAPE, _STRIDES, _BYTE_OFFSET = (
    getattr(DLTensor, field).offset // WORD.itemsize
    for field in ("data", "device_type", "rank", "shape", "strides", "byte_offset")
)
_DESCRIBE = 5  # the word of DLPackExchangeAPI that holds dltensor_from_py_object_no_sync


class Glance:
    """Staged code that leaves the arrays' addresses in `starts`, unless it leaves by `decline_if`.

    The `key` is a new reference. Calls have equal ones only if they share a plan. Given the place
    of the option `axis`, the arrays are those of a gather or scatter, and have `lengths`.
    """

    def __init__(
        self,
        device_type: int,
        axis: int | None,
        arrays: Value,
        options: Value,
        starts: Words,
        decline_if: Callable,
    ) -> None:
        self._decline_if, self._device_type = decline_if, device_type
        self._likeness = Words.on_stack(_MOST_ARRAYS * (4 + 2 * _MOST_AXES) + 2 * _MOST_OPTIONS)
        self._length = Variable(zero := constant(0, WORD))
        self._all_axes = Words.on_stack(_MOST_ARRAYS * len(Axes._fields))
        self.count, ends = self._size(arrays, _MOST_ARRAYS), Words.on_stack(_MOST_ARRAYS)
        with counting(zero, self.count) as slot:
            array = host.items(arrays)[slot]
            starts[slot] = ends[slot] = self._kept(slot)[0] = 0
            with when((array != borrowed(None)) | (slot < (1 if axis is None else 2))):
                view = self._view(array)
                starts[slot] = view[_DATA] + view[_BYTE_OFFSET]
                ends[slot] = starts[slot] + self._note_kind(slot, array, view)
                with counting(zero, slot) as other:
                    decline_if((starts[slot] < ends[other]) & (starts[other] < ends[slot]))
            self._note(select(array == borrowed(None), -1, starts[slot] & 15))
        decline_if(_attribute(borrowed(forward_ad), "_current_level") != borrowed(-1))
        self.lengths = None
        if axis is None:
            self._note_axes()
        else:
            table, index, slices = map(self._axes, range(3))
            self.lengths = Lengths(table, index, slices, host.items(arrays)[2] != borrowed(None))
            are_open = self.lengths.are_open & (host.items(options)[axis] == borrowed(0))
            self._note(are_open.astype(WORD))
            branch(are_open, partial(self.lengths.describe, self._note), self._note_axes)
        options_key = self._options_key(options)
        size = self._length.value * WORD.itemsize
        likeness = call("PyBytes_FromStringAndSize", self._likeness.address, size)
        self.key = host.new_tuple(likeness, options_key)

    def _view(self, tensor: Value) -> Words:
        """The DLTensor of a plain tensor that holds its own values, and wants no gradients."""
        decline_if = self._decline_if
        decline_if(~_is_among(host.type_of(tensor), _PLAIN))
        view = Words.on_stack(ctypes.sizeof(DLTensor) // WORD.itemsize)
        has_failed = call(_describer(), tensor, view.address, result=INT) != 0
        with when(has_failed):
            call("PyErr_Clear")
        decline_if(has_failed)
        decline_if((view[_DATA] == 0) | (view[_DEVICE].astype(INT) != self._device_type))
        decline_if(_answer(torch.Tensor.is_neg, tensor) != borrowed(False))
        with when(_attribute(tensor, "requires_grad") != borrowed(False)):
            decline_if(_answer(torch.is_grad_enabled) != borrowed(False))
        return view

    def _note_kind(self, slot: Value, tensor: Value, view: Words) -> Value:
        """Note all but the axes, keep those, and return how many bytes the tensor spans."""
        rank, itemsize = view[_RANK_AND_DTYPE].astype(INT), _byte(view, "bits") >> 3
        self._decline_if(rank > _MOST_AXES)
        self._note(view[_DEVICE])
        self._note(view[_RANK_AND_DTYPE])
        with when(itemsize <= 1):  # DLPack is told that torch.int4, and its kin, are int8
            self._note(_attribute(tensor, "dtype"))
        for place, word in enumerate((rank, view[_SHAPE], view[_STRIDES])):
            self._kept(slot)[place] = word
        span = Variable(itemsize)
        with self._axes(slot).each() as (extent, stride):  # PyTorch has no negative strides
            span.value += (extent - 1) * stride * itemsize
        return span.value

    def _note_axes(self) -> None:
        with counting(constant(0, WORD), self.count) as slot, self._axes(slot).each() as axis:
            for word in axis:
                self._note(word)

    def _axes(self, slot: Integer) -> Axes:
        kept = self._kept(slot)
        return Axes(kept[0], Words(kept[1]), Words(kept[2]))

    def _kept(self, slot: Integer) -> Words:
        return self._all_axes + slot * len(Axes._fields)

    def _options_key(self, options: Value) -> Value:
        """The options, or else their pickle, which is slow but takes anything."""
        count, are_simple = self._size(options, _MOST_OPTIONS), Variable(cast(True, bool))
        with counting(constant(0, WORD), count) as place:
            option = host.items(options)[place]
            self._note(kind := host.type_of(option))  # since True equals 1
            are_simple.value &= _is_among(kind, _SIMPLE)
            with when(kind == borrowed(float)):  # 0.0 equals -0.0, and a NaN not even itself
                number = call("PyFloat_AsDouble", option, result=np.dtype(float))
                self._note(number.view(WORD))
                are_simple.value &= number == number
        pickled = partial(call_python, borrowed(pickle.dumps), options)
        key = branch(are_simple.value, partial(call, "Py_NewRef", options), pickled)
        host.raise_if(key == 0)
        return key

    def _note(self, word: Integer) -> None:
        self._likeness[self._length.value] = word
        self._length.value += 1

    def _size(self, items: Value, most: int) -> Value:
        size = call("PyTuple_Size", items)
        host.raise_if(size < 0)
        self._decline_if(size > most)
        return size


def _byte(view: Words, field: str) -> Value:
    word, byte = divmod(getattr(DLTensor, field).offset, WORD.itemsize)
    return view[word] >> 8 * byte & 255


def _is_among(thing: Value, choices: Iterable[object]) -> Value:
    return reduce(or_, [thing == borrowed(choice) for choice in choices])


def _attribute(owner: Value, name: str) -> Value:
    return _identity(call("PyObject_GetAttr", owner, borrowed(sys.intern(name))))


def _answer(function: object, *arguments: Value) -> Value:
    return _identity(call_python(borrowed(function), *arguments))


def _identity(result: Value) -> Value:
    """Let go of a call's result, which is then good only to tell which lasting object it was."""
    host.raise_if(result == 0)
    host.release(result)
    return result


def _describer() -> int:
    address = opened(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    api = ctypes.cast(address, ctypes.POINTER(ctypes.c_uint64))
    if (major := api[0] & 0xFFFFFFFF) != 1:
        raise ImportError(f"this PyTorch speaks DLPack {major}, not 1; upgrade tilestore")
    return api[_DESCRIBE]
