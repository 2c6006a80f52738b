"""Kernels are compiled for this instruction set, with the tile shapes that suit it. None of it changes a result."""

import platform

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

CPU_NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()
CPU_FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

_AVX = {"sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "avx"}
_AVX512F = _AVX | {"avx2", "fma", "f16c", "avx512f"}
_NEEDS = {"f16c": _AVX, "avx2": _AVX, "avxvnni": _AVX | {"avx2"}, "avx512bw": _AVX512F, "avx512vnni": _AVX512F}
_IMPLIED = {"haswell": {"avx2", "f16c"}, "x86-64-v3": {"avx2", "f16c"}, "x86-64-v4": {"avx2", "f16c", "avx512bw"}}

_SUM_OF_SQUARES = """
define i32 @sum(<16 x i8> %bytes) {
  %words = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %words, %words
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


def usable_features(name: str, features: str) -> set[str]:
    """Return those that kernels may ask LLVM for. It aborts on one that is turned off, or that needs one that is."""
    on, off = ({each[1:] for each in features.split(",") if each.startswith(sign)} for sign in "+-")
    on |= _IMPLIED.get(name, set())
    return {feature for feature, needs in _NEEDS.items() if feature in on and off.isdisjoint({feature, *needs})}


def emits_sdot(name: str, features: str) -> bool:
    """Ask LLVM whether this Arm CPU has NEON's dot product of bytes. On macOS only its name says so."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(name, features)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_SUM_OF_SQUARES))


_features = usable_features(CPU_NAME, CPU_FEATURES)
_ARM = platform.machine().lower() in ("aarch64", "arm64")
_AVX512 = "avx512bw" in _features
_AVX2 = "avx2" in _features

HAS_FLOAT16 = _ARM or "f16c" in _features
HAS_VNNI = ("avx512vnni" if _AVX512 else "avxvnni") in _features
HAS_SDOT = _ARM and emits_sdot(CPU_NAME, CPU_FEATURES)
HAS_INT8 = _AVX2 or HAS_SDOT
HAS_INT16 = _AVX2  # NEON multiplies int16 no faster than float32
HAS_MASKS = _AVX512  # registers that make masked loads and stores cheap, for every type

REGISTER_LANES = 16 if _AVX512 else 8 if _AVX2 else 4  # float32 values in a register

# A tile of TILE_ROWS rows by PANEL centroids must leave a few registers free for its operands.
PANEL = 32 if _AVX512 else 16
TILE_ROWS = 8 if _AVX512 else 6 if _ARM or _AVX2 else 3

# Rows scored at once when lanes run across rows.
ROW_LANES = 4 * REGISTER_LANES
# Columns taken at once when they run along a row. The error bounds count on at least 8.
COLUMN_LANES = max(REGISTER_LANES, 8)

# This is added to a row's bytes, as x86 multiplies unsigned bytes by signed ones.
ROW_BIAS = 0 if HAS_SDOT else 128
# In AVX2 without VNNI, the products of so many columns of bytes are first added in 16 bits.
BYTE_RUN = 64 if _AVX2 and not HAS_VNNI else 0
# There a pair of products must not saturate: 2 * 255 * 63 fits.
CENTROID_LEVELS = 63 if BYTE_RUN else 127
