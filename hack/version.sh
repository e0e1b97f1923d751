#!/usr/bin/env bash
# Prints the version of the checkout, or with --ldflags the linker's flags that put it and the commit into a binary.
# $OLMX_VERSION replaces the version. Outside a clone there is no other.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${OLMX_VERSION:-} commit=
if [ -e .git ] && commit=$(git rev-parse HEAD 2>/dev/null); then
	: "${version:=$(git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo "v0.0.0-g$(git describe --always --exclude '*' --dirty)")}"
fi

if [ "${1:-}" = --ldflags ]; then
	package=olmx.dev/olmx/internal/install/version
	echo "-X $package.version=$version -X $package.commit=$commit"
else
	echo "$version"
fi
