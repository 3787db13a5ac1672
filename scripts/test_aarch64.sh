#!/usr/bin/env bash
# Cross-compile for 64-bit Arm and run the kernel tests on the NEON path under emulation.
# Needs Debian 12's qemu-user, gcc-aarch64-linux-gnu and mmdebstrap, and Python 3.11.
# Arguments go to pytest. CPU=cortex-a53 emulates a core without dot-product instructions, and
# CPU=max one with i8mm too. QUICK=1 compiles without inlining, which is several times faster.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

debian_python arm64 libpython3-dev,libstdc++6
build_environment
if [[ ! -d $WORK/arm64-packages ]]; then
    python -m pip install -q --target "$WORK/arm64-packages" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy threadpoolctl pytest
fi

# This machine's Python drives the build with the Arm one's settings, so nothing slow is emulated.
mkdir -p "$WORK/settings"
cp "$root/usr/lib/python3.11/_sysconfigdata__aarch64-linux-gnu.py" "$WORK/settings"
compiler_ending_with "${QUICK:+$quick_flags}" aarch64-linux-gnu-gcc
PYTHONPATH=$WORK/settings _PYTHON_SYSCONFIGDATA_NAME=_sysconfigdata__aarch64-linux-gnu \
    _PYTHON_HOST_PLATFORM=linux-aarch64 CC=$compiler \
    CPPFLAGS="-I$root/usr/include/python3.11 -idirafter $root/usr/include" \
    compile

emulate qemu-aarch64 -cpu "${CPU:-neoverse-n1}"
export PYTHONPATH=$WORK/source:$WORK/arm64-packages
"$emulated" -c 'import dwplan.cpu.isa; dwplan.show_config(); assert "neon" in dwplan.cpu.isa.available()'
"$emulated" -m pytest -m kernels "$@"
