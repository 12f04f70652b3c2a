"""How many frames a vector holds. Arrays are laid out by it, so it is found without loading the compiler."""

import os

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

_TARGET = os.environ.get("NUMBA_CPU_FEATURES")
_HAS_AVX512 = __cpu_features__.get("AVX512F") if _TARGET is None else "+avx512f" in _TARGET.split(",")
# The kernels keep four sums of this width in flight, which then fill half of the registers.
WIDTH = 32 if _HAS_AVX512 else 8
