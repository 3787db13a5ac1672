# shellcheck shell=bash
# Sourced by each script here. It copies the checkout to a scratch folder and moves into the copy,
# so nothing is built in the checkout itself.
#
#   PYTHON   the interpreter to use (default: python3)
#   WORK     the scratch folder, kept afterwards so that a second run reuses the build
#   VENV     a virtual environment to build and test in as it is, instead of a new one
#   ONLY     build only the modules of loops whose names match this regular expression
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if [[ -z ${WORK:-} ]]; then
    WORK=$(mktemp -d)
    trap 'rm -rf "$WORK"' EXIT
fi
mkdir -p "$WORK/source"
WORK=$(realpath "$WORK")
git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar -C "$checkout" --null --ignore-failed-read -T - -c | tar -C "$WORK/source" -x
cd "$WORK/source"

# Make and activate a virtual environment called $1, and install the other arguments in it.
environment() {
    "${PYTHON:-python3}" -m venv "$WORK/$1"
    # shellcheck source=/dev/null
    source "$WORK/$1/bin/activate"
    python -m pip install -q "${@:2}"
}

# Activate an environment that can build and test.
build_environment() {
    if [[ -n ${VENV:-} ]]; then
        export PATH=$VENV/bin:$PATH
    else
        environment venv Cython 'setuptools>=77' numpy threadpoolctl pytest
    fi
}

# Compile the copy in place. A module that ONLY leaves out is removed, so that no stale one runs.
compile() {
    find dwplan -name '*.so' -delete
    python setup.py -q build_ext --inplace --only "_kernels|${ONLY:-}"
}

build() {
    build_environment
    compile
    export PYTHONPATH=$WORK/source
}

# Write $compiler, which runs the compiler $2 with the flags $1 last, where they override setup.py's.
compiler_ending_with() {
    compiler=$WORK/cc
    printf '#!/bin/sh\nexec %s "$@" %s\n' "$2" "$1" >"$compiler"
    chmod +x "$compiler"
}
# Without inlining, each register tile is compiled once and not once for each shape.
# shellcheck disable=SC2034
quick_flags="-O1 -fno-inline -UCYTHON_INLINE -DCYTHON_INLINE=inline"

# Unpack Debian 12's Python for the architecture $1 into $root, with the packages listed in $2.
debian_python() {
    root=$WORK/$1
    if [[ ! -d $root ]]; then
        mmdebstrap --variant=extract --architectures="$1" --include="python3,libgomp1,$2" \
            bookworm "$root"
    fi
}

# Write $emulated, which starts that Python under the emulator command in the arguments.
# Python takes it for sys.executable, so the subprocesses of tests are emulated too.
emulate() {
    emulated=$root/usr/bin/emulated-python
    printf '#!/bin/sh\nexec %s -L "%s" -0 "%s" "%s" "$@"\n' \
        "$*" "$root" "$emulated" "$root/usr/bin/python3.11" >"$emulated"
    chmod +x "$emulated"
}
