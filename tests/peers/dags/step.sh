#!/bin/sh
# usage: step.sh LABEL CODES [WORD...]. It notes how it was called, and the nth run of a label exits with the nth code.
top=$(dirname "$0")
touch "$top/trace"
runs=$(grep -c "^\[$1\]" "$top/trace")
line=$(printf '[%s]' "$@")
[ -e step.sub ] || line="$line in ${PWD##*/}"
echo "$line" >> "$top/trace"
code=$(echo "$2" | cut -d : -f $((runs + 1)))
[ "$code" != kill ] || kill -KILL $$
exit "${code:-0}"
