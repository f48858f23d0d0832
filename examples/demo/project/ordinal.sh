#!/bin/sh
# Prints a number with its English ordinal suffix: 1st, 2nd, 3rd, 4th...

case "$1" in
  *1) suffix=st ;;
  *2) suffix=nd ;;
  *3) suffix=rd ;;
  *) suffix=th ;;
esac
echo "$1$suffix"
