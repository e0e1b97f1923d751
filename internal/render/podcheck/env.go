package podcheck

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func (c cursor) env(env []corev1.EnvVar) {
	for i, v := range env {
		c := c.item(i)
		c.at("name").requiredValid(v.Name, envName)
		if v.ValueFrom != nil {
			if v.Value != "" {
				c.at("valueFrom").failf("may not be set together with value; remove one of them")
			}
			c.at("valueFrom").envSource(v.ValueFrom)
		}
	}
}

func (c cursor) envSource(source *corev1.EnvVarSource) {
	c.choice(*source, true)
	if ref := source.FieldRef; ref != nil {
		c.at("fieldRef").fieldRef(ref, "metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName",
			"spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	}
	if ref := source.ResourceFieldRef; ref != nil {
		c.at("resourceFieldRef").resourceRef(ref)
	}
	if ref := source.ConfigMapKeyRef; ref != nil {
		c.at("configMapKeyRef", "name").requiredValid(ref.Name, objectName)
		c.at("configMapKeyRef", "key").requiredValid(ref.Key, dataKey)
	}
	if ref := source.SecretKeyRef; ref != nil {
		c.at("secretKeyRef", "name").requiredValid(ref.Name, objectName)
		c.at("secretKeyRef", "key").requiredValid(ref.Key, dataKey)
	}
	if ref := source.FileKeyRef; ref != nil {
		c := c.at("fileKeyRef")
		c.at("volumeName").requiredValid(ref.VolumeName, dnsLabel)
		c.at("key").requiredValid(ref.Key, envName)
		if c.at("path").required(ref.Path) {
			c.at("path").noBacksteps(ref.Path)
		}
	}
}

func (c cursor) envFrom(sources []corev1.EnvFromSource) {
	for i, source := range sources {
		c := c.item(i)
		c.choice(source, true)
		c.at("prefix").optionalValid(source.Prefix, envName)
		if ref := source.ConfigMapRef; ref != nil {
			c.at("configMapRef", "name").requiredValid(ref.Name, namePrefix)
		}
		if ref := source.SecretRef; ref != nil {
			c.at("secretRef", "name").requiredValid(ref.Name, namePrefix)
		}
	}
}

func (c cursor) fieldRef(ref *corev1.ObjectFieldSelector, allowed ...string) {
	if ref.APIVersion != "" {
		c.at("apiVersion").oneOf(ref.APIVersion, "v1")
	}
	c = c.at("fieldPath")
	field, subscript, _ := strings.Cut(ref.FieldPath, "['")
	key, subscripted := strings.CutSuffix(subscript, "']")
	switch {
	case !c.required(ref.FieldPath):
	case subscripted && field == "metadata.labels":
		c.valid(key, labelKey)
	case subscripted && field == "metadata.annotations":
		c.valid(key, annotationKey)
	case ref.FieldPath == "spec.host" && slices.Contains(allowed, "spec.nodeName"): // Its old name.
	default:
		c.oneOf(ref.FieldPath, append(allowed, "metadata.labels['KEY']", "metadata.annotations['KEY']")...)
	}
}

func (c cursor) resourceRef(ref *corev1.ResourceFieldSelector) {
	hugePages := strings.HasPrefix(ref.Resource, "limits.hugepages-") || strings.HasPrefix(ref.Resource, "requests.hugepages-")
	if c.at("resource").required(ref.Resource) && !hugePages {
		c.at("resource").oneOf(ref.Resource, "limits.cpu", "limits.memory", "limits.ephemeral-storage",
			"requests.cpu", "requests.memory", "requests.ephemeral-storage")
	}
	switch {
	case ref.Divisor.IsZero():
	case strings.HasSuffix(ref.Resource, ".cpu"):
		c.at("divisor").oneOf(ref.Divisor.String(), "1m", "1")
	default:
		c.at("divisor").oneOf(ref.Divisor.String(), "1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei")
	}
}
