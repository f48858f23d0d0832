#!/bin/bash
# Times unoptimised compiles of the quick start, and prints the median of RUNS (5) for each mode. It needs build/ to be
# configured. CXX picks the compiler. An argument names another checkout, whose compiled mode is timed in turn with this
# one's.

set -euo pipefail
other=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
compiler=${CXX:-g++}
TIMEFORMAT=%R

# measure NAME SOURCE [FLAG...]
measure() { { time "$compiler" "${@:3}" @build/flags.rsp -c "$2" -o "$work/out.o" 2>&3; } 3>&2 2>>"$work/$1.times"; }

echo '#include <paddock/paddock.hpp>' >"$work/umbrella.hpp"
echo '#include <paddock/src.hpp>' >"$work/src.cpp"
precompile=(-x c++-header "$work/umbrella.hpp" -o "$work/umbrella.hpp.gch")
# CMake gives clang this flag too.
if [[ $("$compiler" --version) == *clang* ]]; then precompile+=(-fpch-instantiate-templates); fi
"$compiler" @build/flags.rsp -DPADDOCK_COMPILED "${precompile[@]}"

for ((run = 0; run < ${RUNS:-5}; run++)); do
  [[ -z $other ]] || measure other-compiled examples/quickstart.cpp -DPADDOCK_COMPILED -I"$other/include"
  measure compiled examples/quickstart.cpp -DPADDOCK_COMPILED
  measure precompiled examples/quickstart.cpp -DPADDOCK_COMPILED -include "$work/umbrella.hpp"
done
# These take a minute or so, and run once.
measure header-only examples/quickstart.cpp
measure src.hpp "$work/src.cpp" -DPADDOCK_COMPILED

for times in "$work"/*.times; do
  sort -n "$times" | awk -v name="$(basename "$times" .times)" '{ t[NR] = $1 } END { print name ": " t[int((NR + 1) / 2)] " s" }'
done
