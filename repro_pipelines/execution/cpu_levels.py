"""Keeping numerical libraries to one level of instructions, so that any server rounds alike.

Each library picks its kernels by the CPU that it finds, and kernels differ in their last bits. A
stored spec names its level, so the variables of a level must never change.
"""

from repro_pipelines.pipeline import CpuLevel

_X86_64 = "linux-x86_64"
# NumPy passes over the names that its version lacks.
_NUMPY_ABOVE_V3 = (
    "X86_V4 AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL "
    "AVX512_SPR"
)

VARIABLES: dict[CpuLevel, dict[str, str]] = {
    "native": {},
    "x86-64-v3": {
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": _NUMPY_ABOVE_V3,
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL,-FMA4",
        # MKL keeps to its other levels only on Intel's CPUs.
        "MKL_CBWR": "COMPATIBLE",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
    },
}


def level_on(platform: str, declared: CpuLevel) -> CpuLevel:
    """Return the level that a training keeps to. Other architectures have only their own."""
    return declared if platform == _X86_64 else "native"
