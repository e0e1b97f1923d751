package podcheck

import (
	"cmp"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

func (c cursor) container(container *corev1.Container, pod *corev1.PodSpec) {
	c.at("name").requiredValid(container.Name, dnsLabel)
	c.at("image").required(container.Image)
	c.at("env").env(container.Env)
	c.at("envFrom").envFrom(container.EnvFrom)
	c.at("resources").resources(&container.Resources)
	c.at("volumeMounts").mounts(container.VolumeMounts)
	c.at("ports").ports(container.Ports, pod.HostNetwork)
	c.at("livenessProbe").probe(container.LivenessProbe, true)
	c.at("startupProbe").probe(container.StartupProbe, true)
	c.at("readinessProbe").probe(container.ReadinessProbe, false)

	// A plain create takes a variable twice, but server-side apply does not.
	names := unique{}
	for i, v := range container.Env {
		names.add(c.at("env").item(i).at("name"), v.Name, "set in this container")
	}
	if hooks := container.Lifecycle; hooks != nil {
		if hooks.PostStart != nil {
			c.at("lifecycle", "postStart").choice(*hooks.PostStart, true)
		}
		if hooks.PreStop != nil {
			c.at("lifecycle", "preStop").choice(*hooks.PreStop, true)
		}
	}
	if s := container.SecurityContext; s != nil {
		c := c.at("securityContext")
		c.at("runAsUser").id(s.RunAsUser)
		c.at("runAsGroup").id(s.RunAsGroup)
		if ptr.Deref(s.Privileged, false) && !ptr.Deref(s.AllowPrivilegeEscalation, true) {
			c.at("privileged").conflictf(c.at("allowPrivilegeEscalation"), "privileged: true may not be set together with allowPrivilegeEscalation: false")
		}
	}
}

func (c cursor) id(id *int64) {
	if id != nil {
		c.between(*id, 0, math.MaxInt32)
	}
}

func (c cursor) ports(ports []corev1.ContainerPort, hostNetwork bool) {
	names, numbers := unique{}, unique{}
	for i, port := range ports {
		c := c.item(i)
		c.at("name").optionalValid(port.Name, portName)
		names.add(c.at("name"), port.Name, "the name of another port")
		numbers.add(c, fmt.Sprintf("%d/%s", port.ContainerPort, cmp.Or(port.Protocol, corev1.ProtocolTCP)), "a port of this container")
		c.at("containerPort").between(int64(port.ContainerPort), 1, math.MaxUint16)
		c.at("hostPort").between(int64(port.HostPort), 0, math.MaxUint16)
		if hostNetwork && port.HostPort != 0 && port.HostPort != port.ContainerPort {
			c.at("hostPort").failf("%d must equal containerPort on the host's network", port.HostPort)
		}
	}
}

func (c cursor) portRef(port intstr.IntOrString) {
	if port.Type == intstr.String {
		c.valid(port.StrVal, portName)
	} else {
		c.between(int64(port.IntVal), 1, math.MaxUint16)
	}
}

func (c cursor) probe(probe *corev1.Probe, restarts bool) {
	if probe == nil {
		return
	}
	c.choice(probe.ProbeHandler, true)
	if probe.Exec != nil {
		c.at("exec", "command").notEmpty(probe.Exec.Command)
	}
	if probe.HTTPGet != nil {
		c.at("httpGet", "port").portRef(probe.HTTPGet.Port)
	}
	if probe.TCPSocket != nil {
		c.at("tcpSocket", "port").portRef(probe.TCPSocket.Port)
	}
	if probe.GRPC != nil {
		c.at("grpc", "port").portRef(intstr.FromInt32(probe.GRPC.Port))
	}
	c.at("initialDelaySeconds").notNegative(int64(probe.InitialDelaySeconds))
	c.at("timeoutSeconds").notNegative(int64(probe.TimeoutSeconds))
	c.at("periodSeconds").notNegative(int64(probe.PeriodSeconds))
	c.at("successThreshold").notNegative(int64(probe.SuccessThreshold))
	c.at("failureThreshold").notNegative(int64(probe.FailureThreshold))
	if restarts && probe.SuccessThreshold > 1 {
		c.at("successThreshold").failf("%d must be 1 in a liveness or startup probe", probe.SuccessThreshold)
	}
}
