#!/bin/sh
# Turns new namespaces into a machine that a kubelet can run on.
set -eu

busybox=$(find @PROGRAMS@/debian/ -type f -path '*/bin/busybox')
$busybox hostname @NODE_NAME@

# Images, volumes and logs are kept in memory, so that they end with the namespaces.
$busybox mount -t tmpfs tmpfs /var/lib
$busybox mount -t tmpfs tmpfs /var/log
$busybox mount --make-rshared /

# There is no default route, so the Services need one of their own.
$busybox ip link set lo up
$busybox ip link add node0 type bridge
$busybox ip address add @NODE_IP@/24 dev node0
$busybox ip link set node0 up
$busybox ip route add @SERVICE_RANGE@ dev node0
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p /run/bin /run/cni/bin /run/cni/config
for name in iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore; do
	ln -s @STATE@/iptables.sh /run/bin/$name
done
ln -s @PROGRAMS@/debian/usr/lib/cni/ptp @PROGRAMS@/debian/usr/lib/cni/host-local /run/cni/bin
ln -s @STATE@/loopback.sh /run/cni/bin/loopback
cp @STATE@/pods.conflist /run/cni/config

# The samples name their images at example.com.
for host in @REGISTRY@ example.com registry.example.com; do
	mkdir -p /run/registries/$host
	printf 'server = "http://@REGISTRY@"\n[host."http://@REGISTRY@"]\n' >/run/registries/$host/hosts.toml
done
