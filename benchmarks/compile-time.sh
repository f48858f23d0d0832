#!/bin/bash
# Times an unoptimised compile of the quick start, in both modes. Needs build/ to be configured. CXX picks the compiler.

set -euo pipefail
cd "$(dirname "$0")/.."
for mode in -DPADDOCK_COMPILED -UPADDOCK_COMPILED; do
  TIMEFORMAT="$mode: %R s"
  time "${CXX:-g++}" @build/flags.rsp $mode -c examples/quickstart.cpp -o build/quickstart.o
done
