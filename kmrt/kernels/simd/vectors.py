"""This gives numba explicit SIMD: a type over LLVM's vectors, which LLVM splits into whatever registers the CPU has.

Arithmetic and comparisons work lane by lane, and a scalar operand is first cast to the lanes' type. Indexes are not
checked and do not wrap. No operation is reordered or fused, apart from `multiply_add` and `lane_sum`, which are
therefore only for filters, or for sums that cannot round.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from kmrt.kernels.simd.cpu import HAS_FLOAT16, HAS_MASKS, REGISTER_LANES

Lanes = Any  # a Vector's value inside a kernel; most operations take scalars as well
Index = Any  # an integer of any type; numba indexes faster with unsigned ones, which cannot wrap
I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


register_model(Vector)(_VectorModel)


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define(typing, *argument types)` returns the signature and a function that emits the code."""
    made: Callable[..., Any] = numba_intrinsic(prefer_literal=True)(define)
    return made


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def overloaded(name: str, value_type: Any) -> str:
    if isinstance(value_type, ir.VectorType):
        return f"{name}.v{value_type.count}{value_type.element.intrinsic_name}"
    return f"{name}.{value_type.intrinsic_name}"


def spread(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, lanes), None))


def joined(builder: Any, registers: list[Any]) -> Any:
    while len(registers) > 1:
        lanes = list(range(2 * registers[0].type.count))
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [builder.shuffle_vector(*pair, ir.VectorType(I32, len(lanes))(lanes)) for pair in pairs]
    return registers[0]


def _element(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Vector) else types.unliteral(kind)


def _like(kind: Any, dtype: Any) -> Any:
    return Vector(dtype, kind.lanes) if isinstance(kind, Vector) else dtype


def _common(*kinds: Any) -> Any:
    """Return the type of the first vector, or else of the first operand."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), types.unliteral(kinds[0]))


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    common = _common(*kinds)

    def convert(kind: Any, value: Any) -> Any:
        if kind == common:
            return value
        value = context.cast(builder, value, kind, _element(common))
        return spread(builder, value, common.lanes) if isinstance(common, Vector) else value

    return [convert(kind, value) for kind, value in zip(kinds, values, strict=True)]


def _is_float(kind: Any) -> bool:
    return isinstance(_element(kind), types.Float)


def _compare(builder: Any, kind: Any, symbol: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(kind) else builder.icmp_signed)(symbol, left, right)


def _define_operator(function: Any, for_floats: str, for_integers: str | None = None) -> None:
    """Give the IR builder's methods, or only a comparison's symbol."""

    def typer(left: Any, right: Any) -> Any:
        common = _common(left, right)
        if not isinstance(common, Vector):
            return None
        return common if for_integers else Vector(types.boolean, common.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common, operands = _common(*signature.args), _operands(context, builder, signature.args, values)
        if for_integers:
            return getattr(builder, for_floats if _is_float(common) else for_integers)(*operands)
        return _compare(builder, common, for_floats, *operands)

    type_callable(function)(lambda _: typer)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *kinds)(emit)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.or_, "or_", "or_")
_define_operator(operator.rshift, "ashr", "ashr")
_define_operator(operator.lt, "<")
_define_operator(operator.gt, ">")
_define_operator(operator.eq, "==")


def _negate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.fneg(values[0])


type_callable(operator.neg)(lambda _: lambda value: value if isinstance(value, Vector) else None)
lower_builtin(operator.neg, Vector)(_negate)


def address(context: Any, builder: Any, array_type: Any, array: Any, indexes: list[Any]) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, array, indexes, wraparound=False)


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The first two arguments are an array and an index or a tuple of them."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        pairs = [(values[1], index_type)]
    indexes = [context.cast(builder, index, kind, types.intp) for index, kind in pairs]
    return address(context, builder, array_type, values[0], indexes)


def load_at(builder: Any, pointer: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1, typ=value_type)


class _PlainStore(ir.instructions.StoreInstr):  # type: ignore[misc]
    """LLVM would turn a store that changes only some lanes into a masked one, which is very slow on AMD's AVX2."""

    def descr(self, words: list[str]) -> None:
        super().descr(words)
        words[-1] = words[-1].replace("store", "store volatile", 1)


def store_at(builder: Any, pointer: Any, value: Any) -> None:
    stored = builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)
    if not HAS_MASKS:
        stored.__class__ = _PlainStore


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, spread(builder, builder.trunc(count, I32), lanes))


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return load_at(builder, _pointer(context, builder, signature, values), context.get_value_type(vector))

    return vector(array, index, lanes), emit


def _end_of(context: Any, builder: Any, array_type: Any, value: Any) -> Any:
    assert array_type.layout == "C"
    array = context.make_array(array_type)(context, builder, value)
    return builder.gep(array.data, [array.nitems])


def _load_masked(builder: Any, pointer: Any, mask: Any, end: Any, result: Any) -> None:
    """Given the `end` of its array, a vector that lies before it is loaded whole, and not a value at a time."""
    kind, inside = result.type.pointee, cgutils.false_bit
    if end is not None:
        after, end = (builder.ptrtoint(place, I64) for place in (builder.gep(pointer, [I64(1)]), end))
        inside = builder.icmp_unsigned("<=", after, end)
    with builder.if_else(inside, likely=True) as (whole, masked):
        with whole:
            builder.store(builder.select(mask, load_at(builder, pointer, kind), kind(None)), result)
        with masked:
            name = overloaded("llvm.masked.load", kind) + ".p0"
            builder.store(call(builder, name, kind, pointer, I32(1), mask, kind(None)), result)


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Lanes from `count` on are zero, and no memory outside the array is touched."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = context.get_value_type(vector)
        pointer = builder.bitcast(_pointer(context, builder, signature, values), value_type.as_pointer())
        result = cgutils.alloca_once(builder, value_type)
        with builder.if_else(builder.icmp_signed(">=", values[2], I64(vector.lanes))) as (whole, part):
            with whole:
                builder.store(load_at(builder, pointer, value_type), result)
            with part:
                mask = _first_lanes(builder, values[2], vector.lanes)
                end = None if HAS_MASKS or array.dtype.bitwidth >= 32 else _end_of(context, builder, array, values[0])
                _load_masked(builder, pointer, mask, end, result)
        return builder.load(result)

    return vector(array, index, types.int64, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        store_at(builder, _pointer(context, builder, signature, values), values[2])

    return types.void(array, index, vector), emit


def prefetch_at(builder: Any, pointer: Any, level: int = 1) -> None:
    """Prefetch into the first or the second level of cache. Any address will do, even one outside the process."""
    for_reading, locality, data = I32(0), I32(4 - level), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, locality, data)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        prefetch_at(builder, builder.bitcast(_pointer(context, builder, signature, values), cgutils.voidptr_t))

    return types.void(array, index), emit


def emit_step_end(builder: Any) -> None:
    if REGISTER_LANES == 8:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


@intrinsic
def end_step(_: Any) -> Any:
    """Keep LLVM from overlapping the steps of a loop that needs all of AVX2's 16 registers, which would spill them."""
    return types.void(), lambda _, builder, __, ___: emit_step_end(builder)


@intrinsic
def keep_branch(_: Any) -> Any:
    """Keep LLVM from doing a branch's arithmetic whether it is taken or not."""

    def emit(_: Any, builder: Any, *__: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit


@intrinsic
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(scalar), lanes.literal_value)
    return vector(vector.dtype, lanes), lambda _, builder, __, values: spread(builder, values[0], vector.lanes)


@intrinsic
def first_lanes(_: Any, count: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    mask = Vector(types.boolean, lanes.literal_value)
    return mask(types.int64, lanes), lambda _, builder, __, values: _first_lanes(builder, values[0], mask.lanes)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:]))

    return _common(chosen, otherwise)(mask, chosen, otherwise), emit


def _chooser(symbol: str) -> Callable[..., Any]:
    def choose(_: Any, left: Any, right: Any) -> Any:
        """Where either is NaN, the result is the right one."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = _operands(context, builder, signature.args, values)
            return builder.select(_compare(builder, signature.return_type, symbol, *operands), *operands)

        return _common(left, right)(left, right), emit

    return intrinsic(choose)


minimum, maximum = _chooser("<"), _chooser(">")


def _lanewise(name: str) -> Callable[..., Any]:
    def apply(_: Any, value: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
            return call(builder, overloaded(name, values[0].type), values[0].type, *values)

        return value(value), emit

    return intrinsic(apply)


sqrt, absolute = _lanewise("llvm.sqrt"), _lanewise("llvm.fabs")


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return left * right + addend, fused where the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature.args, values)
        return call(builder, overloaded("llvm.fmuladd", operands[0].type), operands[0].type, *operands)

    return _common(left, right, addend)(left, right, addend), emit


def _reducer(name: str, *flags: str) -> Callable[..., Any]:
    def reduce(_: Any, vector: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
            element = values[0].type.element
            start = [element(-0.0)] if name == "fadd" else []
            result = call(builder, overloaded(f"llvm.vector.reduce.{name}", values[0].type), element, *start, *values)
            result.fastmath.update(flags)
            return result

        return vector.dtype(vector), emit

    return intrinsic(reduce)


lane_sum = _reducer("fadd", "reassoc")
lane_min = _reducer("fmin", "nnan", "nsz")  # no lane may be NaN


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Bit i is lane i."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit, of which there must be one."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.and_(builder.cttz(values[0], cgutils.true_bit), I64(63))

    return types.int64(types.int64), emit


def _half_to_single(builder: Any, halves: Any, single: Any) -> Any:
    lanes = getattr(single, "count", None)

    def shaped(element: Any) -> Any:
        return ir.VectorType(element, lanes) if lanes else element

    def constant(element: Any, value: float) -> Any:
        return ir.Constant(shaped(element), [value] * lanes if lanes else value)

    if HAS_FLOAT16:
        return builder.fpext(builder.bitcast(halves, shaped(ir.HalfType())), single)
    # Move the fields into place, then multiply by 2^(127 - 15) to correct the exponent's bias.
    fields = builder.and_(builder.shl(builder.sext(halves, shaped(I32)), constant(I32, 13)), constant(I32, 0x8FFFE000))
    finite = builder.fmul(builder.bitcast(fields, single), constant(ir.FloatType(), 2.0**112))
    special = builder.icmp_signed("==", builder.and_(fields, constant(I32, 0x0F800000)), constant(I32, 0x0F800000))
    return builder.select(special, builder.bitcast(builder.or_(fields, constant(I32, 0x7F800000)), single), finite)


def _converter(target: Callable[[Any], Any]) -> Callable[..., Any]:
    def convert(_: Any, value: Any) -> Any:
        source = _element(value)
        result = _like(value, target(source))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            converted, bitwidth, wanted = values[0], source.bitwidth, context.get_value_type(result)
            if source == types.uint16:  # numba has no float16 arrays, so they arrive as their bits
                single = context.get_value_type(_like(value, types.float32))
                converted, bitwidth = _half_to_single(builder, converted, single), 32
            elif isinstance(source, types.Integer):
                return (builder.sitofp if source.signed else builder.uitofp)(converted, wanted)
            return (builder.fpext if bitwidth < _element(result).bitwidth else builder.fptrunc)(converted, wanted)

        return result(value), emit

    return intrinsic(convert)


to_float32 = _converter(lambda _: types.float32)
to_float64 = _converter(lambda _: types.float64)
to_float = _converter(lambda source: types.float64 if source == types.float64 else types.float32)  # always exact


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """Return the same bits, as signed integers."""
    result = _like(value, types.Integer.from_bitwidth(_element(value).bitwidth))
    return result(value), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(result))


@intrinsic
def float_from_bits(_: Any, vector: Any) -> Any:
    result = Vector(types.float32 if vector.dtype.bitwidth == 32 else types.float64, vector.lanes)
    return result(vector), lambda context, builder, _, values: builder.bitcast(*values, context.get_value_type(result))


def _narrower(dtype: Any) -> Callable[..., Any]:
    def narrow(_: Any, vector: Any) -> Any:
        result = Vector(dtype, vector.lanes)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.trunc(values[0], context.get_value_type(result))

        return result(vector), emit

    return intrinsic(narrow)


low_int8s, low_int16s = _narrower(types.uint8), _narrower(types.uint16)
