"""The features of this CPU that a module of loops may need.

On x86-64 they are read from CPUID, since what __builtin_cpu_supports can name varies by compiler.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import NamedTuple

# Bits of XCR0: the registers that the operating system saves when it switches threads.
_YMM = 0b0000_0110
# macOS saves the AVX-512 registers too, but sets their bits only once a thread has used them.
_ZMM = _YMM if sys.platform == "darwin" else 0b1110_0110


class Feature(NamedTuple):
    word: str  # a key of _kernels.cpu_words
    bit: int
    saved_registers: int = 0


FEATURES = {
    "fma": Feature("cpuid 1 ecx", 12, _YMM),
    "avx": Feature("cpuid 1 ecx", 28, _YMM),
    "f16c": Feature("cpuid 1 ecx", 29, _YMM),
    "avx2": Feature("cpuid 7 ebx", 5, _YMM),
    "bmi2": Feature("cpuid 7 ebx", 8),
    "avxvnni": Feature("cpuid 7.1 eax", 4, _YMM),
    "avx512f": Feature("cpuid 7 ebx", 16, _ZMM),
    "avx512dq": Feature("cpuid 7 ebx", 17, _ZMM),
    "avx512bw": Feature("cpuid 7 ebx", 30, _ZMM),
    "avx512vl": Feature("cpuid 7 ebx", 31, _ZMM),
    "avx512vnni": Feature("cpuid 7 ecx", 11, _ZMM),
    "dotprod": Feature("hwcap", 20),
    "i8mm": Feature("hwcap2", 13),
}


def usable(words: Mapping[str, int]) -> frozenset[str]:
    """The features that a CPU has and its operating system supports."""
    return frozenset(
        name
        for name, (word, bit, registers) in FEATURES.items()
        if words[word] >> bit & 1 and words["xcr0"] & registers == registers
    )
