#!/bin/sh
# Runs the unpacked iptables, under the name of the link to this script.
for extensions in @PROGRAMS@/debian/usr/lib/*/xtables; do
	export XTABLES_LIBDIR="$extensions" LD_LIBRARY_PATH="${extensions%/*}"
done
exec xtables-nft-multi "${0##*/}" "$@"
