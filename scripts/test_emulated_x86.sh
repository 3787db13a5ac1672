#!/usr/bin/env bash
# Run the kernel tests of the AVX-512 and AVX-VNNI modules on an x86-64 CPU that has only AVX2.
# Needs gcc and Debian 12's libsimde-dev. Arguments go to pytest.
# WITHOUT lists features that the emulated CPU lacks: WITHOUT=avx512f leaves it AVX-VNNI.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cp -p scripts/emulated_immintrin.h dwplan/_loops/simd/immintrin.h
# Each -m flag of an emulated feature becomes a macro, such as WANTS_AVX512F.
cat >"$WORK/emulating-gcc" <<'END'
#!/usr/bin/env bash
for flag; do
    [[ $flag =~ ^-m(avx512.*|avxvnni)$ ]] && flag=-DWANTS_${BASH_REMATCH[1]^^}
    flags+=("$flag")
done
exec gcc "${flags[@]}"
END
chmod +x "$WORK/emulating-gcc"
compiler_ending_with "$quick_flags -Wno-psabi" "$WORK/emulating-gcc"
CC=$compiler build

cat >>dwplan/cpu/features.py <<END
_real = usable
_emulated = {name for name in FEATURES if name.startswith(("avx512", "avxvnni"))}
usable = lambda words: (_real(words) | _emulated) - set("${WITHOUT:-}".split())
END
python -c 'import dwplan; dwplan.show_config()'
python -m pytest -m kernels "$@"
