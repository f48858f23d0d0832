#!/bin/sh
# Starts and stops a service that several tests share. tests/support/fixture.hpp is the other side.
#
#   fixture.sh start FILE COMMAND...   runs COMMAND in the background, and returns when it has written FILE
#   fixture.sh stop FILE               removes FILE, and returns when all that COMMAND started has ended
#
# A service that cannot start does not fail the fixture. Each test then starts its own, and says what it lacks.

action=$1
file=$2
shift 2

# The lock is held for as long as any process of the service lives.
rm -f "$file"
flock --timeout 120 "$file.lock" true || exit
[ "$action" = start ] || exit 0

# In a session of its own, COMMAND outlives a Ctrl-C, and cleans up when it sees that CTest has ended.
PADDOCK_TEST_FIXTURE=$file PADDOCK_TEST_FIXTURE_OWNER=$PPID setsid flock "$file.lock" "$@" >"$file.log" 2>&1 </dev/null &
while [ ! -e "$file" ] && kill -0 $! 2>/dev/null; do sleep 0.1; done
cat "$file.log"
