"""Staged code for the CPU, as builtin functions of Python, for where the interpreter is too slow.

It takes LLVM alone and some milliseconds a function, so nothing is kept on disk. An address or a
Python object is a 64-bit `Value`, and the code must count its references as the C API asks.
"""

import ctypes
import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

from tilestore.compiler.control import reserve, when
from tilestore.compiler.emitter import Emitter, builder, emitting
from tilestore.compiler.values import Condition, Integer, Value, cast, constant, llvm_type

WORD, INT = np.dtype(np.int64), np.dtype(np.int32)
_FASTCALL = 0x80  # METH_FASTCALL: the arguments come as an array and its length

_immortal: list[Any] = []  # what machine code is in, or points to


class Words:
    """Memory as 64-bit words."""

    def __init__(self, address: Value) -> None:
        self.address = address

    @classmethod
    def on_stack(cls, count: int) -> Words:
        """Undefined words that last until the function returns."""
        room = reserve(llvm_type(WORD), count)
        return cls(Value(builder().ptrtoint(room, llvm_type(WORD)), WORD))

    @classmethod
    def holding(cls, words: Sequence[Integer]) -> Words:
        """These words on the stack."""
        room = cls.on_stack(len(words))
        for place, word in enumerate(words):
            room[place] = word
        return room

    def __add__(self, count: Integer) -> Words:
        return Words(self.address + count * WORD.itemsize)

    def __getitem__(self, index: Integer) -> Value:
        return Value(builder().load(self._pointer(index)), WORD)

    def __setitem__(self, index: Integer, word: Integer) -> None:
        builder().store(cast(word, WORD).llvm, self._pointer(index))

    def as_bytes(self, count: Value) -> Value:
        """A new reference to a copy of so many words."""
        return call("PyBytes_FromStringAndSize", self.address, count * WORD.itemsize)

    def _pointer(self, index: Integer) -> ir.Value:
        return builder().inttoptr((self + index).address.llvm, llvm_type(WORD).as_pointer())


def call(function: int | str, *arguments: Integer, result: np.dtype = WORD) -> Value:
    """Call a C function at an address, or one of Python's C API by its name."""
    if isinstance(function, str):
        function = ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0
    signature = ir.FunctionType(llvm_type(result), [llvm_type(WORD)] * len(arguments))
    pointer = builder().inttoptr(constant(function, WORD).llvm, signature.as_pointer())
    return Value(builder().call(pointer, [cast(x, WORD).llvm for x in arguments]), result)


def borrowed(thing: object) -> Value:
    """An object that the code will need. It is kept for good."""
    _immortal.append(thing)
    return constant(id(thing), WORD)


def new_reference(thing: object) -> Value:
    """The same, as something to return."""
    return call("Py_NewRef", borrowed(thing))


def call_python(function: Value, *arguments: Value) -> Value:
    """A new reference to what a Python callable returns, or 0 if it has raised."""
    vector = Words.holding(arguments)
    return call("PyObject_Vectorcall", function, vector.address, len(arguments), 0)


def release(*things: Value) -> None:
    """Give up these references. One of 0 is ignored."""
    for thing in things:
        call("Py_DecRef", thing)


def items(sequence: Value) -> Words:
    """The objects in a tuple, borrowed."""
    return Words(sequence + tuple.__basicsize__)


def new_tuple(*things: Value) -> Value:
    """A tuple that takes over these references."""
    made = call("PyTuple_New", len(things))
    for place, thing in enumerate(things):
        call("PyTuple_SetItem", made, place, thing)
    return made


def type_of(thing: Value) -> Value:
    """An object's type, which ends its header."""
    return Words(thing + object.__basicsize__)[-1]


def return_if(condition: Condition, result: Callable[[], Value]) -> None:
    """Leave the function early."""
    with when(condition):
        builder().ret(result().llvm)


def raise_if(condition: Condition) -> None:
    """Leave the function with the exception that a call has set."""
    return_if(condition, lambda: constant(0, WORD))


@cache
def builtin(stage: Callable[..., Value], *constants: Hashable) -> Callable[..., Any]:
    """Compile a function of borrowed objects that returns a new reference, or 0 if it has raised.

    `stage` is first given the `constants`. The result checks nothing, not even the number of its
    arguments.
    """
    word, name = llvm_type(WORD), stage.__name__
    function = ir.Function(ir.Module(), ir.FunctionType(word, [word] * 3), name)
    with emitting(Emitter(None, ir.IRBuilder(function.append_basic_block()))):
        given = Words(Value(function.args[1], WORD))
        count = len(inspect.signature(stage).parameters) - len(constants)
        builder().ret(stage(*constants, *(given[i] for i in range(count))).llvm)

    definition = _MethodDef(name.encode(), _machine_code(function), _FASTCALL)
    _immortal.append(definition)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), None, None)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _machine_code(function: ir.Function) -> int:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(opt=0)
    context = binding.create_context()  # since Numba may be using the global one in another thread
    module = binding.parse_assembly(str(function.module), context)
    module.verify()
    engine = binding.create_mcjit_compiler(module, machine)
    _immortal.append((context, engine))
    return engine.get_function_address(function.name)
