#!/usr/bin/env bash
# Runs every fuzz target of the module, one after the other, for the time given.
set -euo pipefail
cd "$(dirname "$0")/.."

status=0
while IFS=: read -r file declaration; do
	target=${declaration#func }
	echo "== $target in $(dirname "$file")"
	go test "$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "${1:-30s}" -fuzzminimizetime 50x </dev/null || status=1
done < <(grep -rEo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | sort)
exit $status
