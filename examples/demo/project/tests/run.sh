#!/bin/sh
# Run from the project's root: sh tests/run.sh

failures=0
for expected in 1st 2nd 3rd 4th 11th 12th 13th 21st 102nd 111th; do
  actual=$(sh ordinal.sh "${expected%??}")
  if [ "$actual" != "$expected" ]; then
    echo "FAIL: expected $expected, got $actual"
    failures=$((failures + 1))
  fi
done
[ "$failures" -eq 0 ] && echo "PASS: 10 of 10"
