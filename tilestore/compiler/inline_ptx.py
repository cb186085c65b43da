"""Single PTX instructions, for what LLVM cannot say."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from tilestore.compiler.emitter import builder, call_intrinsic
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import Value, llvm_type

type Operand = Value | Pointer | int | Sequence[Value]

_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def ptx(
    opcode: str,
    result: np.dtype | Sequence[np.dtype] | None,
    *operands: Operand,
    warp: bool = False,
) -> Any:
    """Emit `opcode result, operands;` and return the result.

    A list of several dtypes or Values is a vector `{a, b}`, a Pointer is `[a]`, an int is itself.
    An instruction with a result and no Pointer is pure, so it may be merged or dropped, unless
    `warp` says that threads execute it together.
    """
    dtypes = [] if result is None else list(result) if isinstance(result, Sequence) else [result]
    inputs: list[ir.Value] = []

    def spell(operand: Operand) -> str:
        if isinstance(operand, int):
            return str(operand)
        if isinstance(operand, Sequence):
            # mma alone insists on braces around a single register.
            return _vector(list(map(spell, operand)), braced=opcode.startswith("mma"))
        inputs.append(operand.llvm)
        register = f"${len(dtypes) + len(inputs) - 1}"
        return f"[{register}]" if isinstance(operand, Pointer) else register

    fields = [_vector([f"${i}" for i in range(len(dtypes))]), *map(spell, operands)]
    text = f"{opcode} {', '.join(filter(None, fields))};"
    touches_memory = result is None or any(isinstance(each, Pointer) for each in operands)
    outputs = _assemble(text, dtypes, inputs, touches_memory=touches_memory, warp=warp)
    return None if result is None else outputs if isinstance(result, Sequence) else outputs[0]


def comment(text: str, *operands: Value | Pointer) -> None:
    """Leave `// text` at this point in the PTX. `$0`, `$1` ... name the operands' registers."""
    _assemble(f"// {text}", [], [each.llvm for each in operands], touches_memory=True, warp=False)


def special_register(name: str) -> Value:
    """A register such as "tid.x", "ntid.y" or "laneid", as an int32."""
    return Value(call_intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}", ir.IntType(32)), np.dtype("i4"))


def barrier() -> None:
    """`cuda.syncthreads()`."""
    call_intrinsic("llvm.nvvm.barrier0", ir.VoidType())


def any_in_block(condition: Value) -> Value:
    """A barrier that also tells whether `condition` holds in any thread."""
    vote = condition.astype(np.int32)
    return (
        Value(call_intrinsic("llvm.nvvm.barrier0.or", vote.llvm.type, vote.llvm), vote.dtype) != 0
    )


def _vector(registers: list[str], braced: bool = False) -> str:
    return f"{{{', '.join(registers)}}}" if braced or len(registers) > 1 else "".join(registers)


def _assemble(
    text: str, dtypes: list[np.dtype], inputs: list[ir.Value], *, touches_memory: bool, warp: bool
) -> list[Value]:
    outputs = [llvm_type(dtype) for dtype in dtypes]
    constraints = [f"={_CONSTRAINTS[str(output)]}" for output in outputs]
    constraints += ["l" if x.type.is_pointer else _CONSTRAINTS[str(x.type)] for x in inputs]
    constraints += ["~{memory}"] * touches_memory
    returned = ir.LiteralStructType(outputs) if len(outputs) > 1 else [*outputs, ir.VoidType()][0]
    signature = ir.FunctionType(returned, [each.type for each in inputs])
    pure = not (touches_memory or warp)
    assembly = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=not pure)
    attributes = ["nounwind"] + ["readnone"] * pure + ["convergent"] * warp
    call = builder().call(assembly, inputs, attrs=attributes)
    if len(dtypes) == 1:
        return [Value(call, dtypes[0])]
    return [Value(builder().extract_value(call, i), dtype) for i, dtype in enumerate(dtypes)]
