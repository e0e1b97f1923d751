#!/bin/sh
# CNI's loopback plugin, which also sends a pod's connections to @REGISTRY@ on to the node.
# So an image has the same name for the user, the kubelet and every pod.
set -eu
if [ "$CNI_COMMAND" = ADD ]; then
	nsenter --net="$CNI_NETNS" sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet && iptables-restore' <<-RULES
		*nat
		-A OUTPUT -d 127.0.0.1 -p tcp --dport @REGISTRY_PORT@ -j DNAT --to-destination @NODE_IP@
		-A POSTROUTING -s 127.0.0.1 -d @NODE_IP@ -j MASQUERADE
		COMMIT
	RULES
fi
exec @PROGRAMS@/debian/usr/lib/cni/loopback
