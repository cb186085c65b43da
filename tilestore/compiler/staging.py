"""Make staged Python callable from `@cuda.jit` kernels.

A staged function is ordinary Python that runs while the kernel compiles. It receives the kernel's
constants as themselves and everything else as symbolic values, and what it does to those is emitted
in place of the call. So it is always inlined, its instructions carry the caller's line number, its
loops unroll, and an exception that it raises is the compile error.

Each call runs twice: once into a scratch function, to learn its result's type, and once for real.
"""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import infer_getattr, lower_builtin, lower_getattr_generic
from numba.cuda.typing import templates

from tilestore.compiler.emitter import Emitter, emitting
from tilestore.compiler.marshal import ObjectType, from_numba, to_numba

_MISUSES = (TypeError, ValueError, IndexError)
_OPERATORS = (
    *(len, operator.getitem, operator.setitem, operator.neg, operator.matmul),
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv),
)


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call a staged function. Other staged code calls it as plain Python."""
    function._numba_type_ = types.Function(_template(function))  # type: ignore[attr-defined]
    return function


def _run(
    function: Callable[..., Any],
    target: Emitter,
    kinds: Iterable[Any],
    values: Iterable[Any],
    keywords: tuple[str, ...] = (),
) -> tuple[Any, ir.Value]:
    """Stage one call. The last arguments are the `keywords`."""
    try:
        with emitting(target):
            arguments = [from_numba(*argument) for argument in zip(kinds, values, strict=True)]
            positional = len(arguments) - len(keywords)
            named = dict(zip(keywords, arguments[positional:], strict=True))
            return to_numba(function(*arguments[:positional], **named))
    except _MISUSES as error:
        _note_kernel_line(error)
        raise


@cache
def _result_type(
    function: Callable[..., Any], kinds: tuple[Any, ...], keywords: tuple[str, ...] = ()
) -> Any:
    try:
        return _rehearse(function, kinds, keywords)
    except _MISUSES:
        # Numba first types a loop's variable as its initial literal, which may be a value that is
        # never used. If it does stay a literal, the real run raises this error again.
        widened = [k.literal_type if isinstance(k, types.IntegerLiteral) else k for k in kinds]
        with suppress(*_MISUSES):
            return _rehearse(function, widened, keywords)
        raise


def _rehearse(function: Callable[..., Any], kinds: Sequence[Any], keywords: tuple[str, ...]) -> Any:
    context = cuda_target.target_context
    signature = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
    scratch = ir.Function(ir.Module(), signature, "rehearsal")
    target = Emitter(context, ir.IRBuilder(scratch.append_basic_block()), rehearsal=True)
    return _run(function, target, kinds, scratch.args, keywords)[0]


def _note_kernel_line(error: Exception) -> None:
    """Say where the kernel made the call. Only Numba's frames, up the stack, know."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if location := getattr(frame.f_locals.get("self"), "loc", None):
            source = "".join(location.get_lines()[location.line - 1 : location.line]).strip()
            error.add_note(f'  File "{location.filename}", line {location.line}\n    {source}')
            return


def _present(kind: Any) -> Any:
    """An object's type without the None that Numba keeps in it after `is not None`."""
    is_optional = isinstance(kind, types.Optional) and isinstance(kind.type, ObjectType)
    return kind.type if is_optional else kind


class _Call(templates.Signature):
    """A signature that still knows its keywords when a method call is lowered."""

    def as_function(self) -> Any:
        return super().as_function().replace(pysig=self.pysig)


@cache
def _template(function: Callable[..., Any]) -> type:
    """Numba's typing template for a staged function or method, with its lowering registered."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        keywords = tuple(name for name in signature.pysig.parameters if name[0] != "_")
        return _run(function, Emitter(context, builder), signature.args, values, keywords)[1]

    class Template(templates.AbstractTemplate):
        key = lower
        prefer_literal = True
        this = None  # Numba sets it to the receiver's type for a method

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            kinds = tuple(map(_present, (*args, *kws.values())))
            receiver = () if self.this is None else (self.this,)
            result = _result_type(function, (*receiver, *kinds), tuple(kws))
            # Numba sees only the arguments that were given, so Python applies the defaults.
            names = (*(f"_{i}" for i in range(len(args))), *kws)
            parameters = [
                inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names
            ]
            return _Call(result, kinds, self.this, inspect.Signature(parameters))

        def get_impl_key(self, signature: Any) -> Any:
            return lower

    lower_builtin(lower, types.VarArg(types.Any))(lower)
    return Template


def _length(sized: Any) -> Any:
    """`len`, which would itself refuse a length that is known only when the kernel runs."""
    return sized.__len__() if hasattr(sized, "__len__") else len(sized)


def _register_operator(function: Callable[..., Any]) -> None:
    class Operator(_template(_length if function is len else function)):  # type: ignore[misc]
        key = function

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            operands = args[:1] if function in (operator.getitem, operator.setitem) else args
            if any(isinstance(operand, ObjectType) for operand in operands):
                return super().generic(args, kws)
            return None

    templates.infer_global(function, types.Function(Operator))


for _function in _OPERATORS:
    _register_operator(_function)


@templates.infer
class _Iteration(templates.AbstractTemplate):
    key = "getiter"

    def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> None:
        if isinstance(args[0], ObjectType):
            error = TypeError(f"{args[0]} is not iterable; use a tuple, such as its .lanes")
            _note_kernel_line(error)
            raise error


_getter = cache(operator.attrgetter)


@infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = ObjectType

    def generic_resolve(self, receiver: ObjectType, name: str) -> Any:
        member = getattr(receiver.cls, name, None)
        if name.startswith("_"):
            return None
        if inspect.isfunction(member):
            return types.BoundFunction(_template(member), receiver)
        if member is not None or name in (each.name for each in dataclasses.fields(receiver.cls)):
            return _result_type(_getter(name), (receiver,))
        return None


@lower_getattr_generic(ObjectType)
def _lower_attribute(context: Any, builder: Any, receiver: Any, value: Any, name: str) -> ir.Value:
    return _run(_getter(name), Emitter(context, builder), [receiver], [value])[1]
