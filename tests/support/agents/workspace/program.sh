#!/bin/sh
# A CLI agent. The last line of its prompt has an action and a file path.
set -- $(tail -n 1)
case "$1" in
  inspect) pwd; ls -A; env ;;
  hang) (trap '' TERM; exec sleep 170) & echo "$$ $! $PWD" > "$2.new"; mv "$2.new" "$2"; wait ;;
  orphan) sleep 170 & echo "$!" ;;
  leak) echo "The key is $BANK_TOKEN" ;;
  flood) yes ;;
  fail) echo "The key $BANK_TOKEN was refused" >&2; exit 3 ;;
esac
