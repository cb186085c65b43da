"""Objects for which a kernel may pass None. For any other, Numba silently ends the thread."""

from typing import Any

from numba.cuda import cgutils, types
from numba.cuda.core.optional import optional_to_any
from numba.cuda.extending import lower_cast

from tilestore.compiler.marshal import ObjectType

_classes: set[type] = set()


def none_means_zeros[Class: type](cls: Class) -> Class:
    """Where a variable holds None or an instance, take None as an instance of all zero bits."""
    _classes.add(cls)
    return cls


@lower_cast(types.Optional, ObjectType)
def _unwrap(context: Any, builder: Any, source: Any, target: ObjectType, value: Any) -> Any:
    if target.cls not in _classes:
        return optional_to_any(context, builder, source, target, value)
    parts = context.make_helper(builder, source, value=value)
    with builder.if_then(cgutils.is_false(builder, parts.valid)):
        parts.data = context.get_constant_null(target)
    return parts.data
