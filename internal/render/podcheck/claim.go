package podcheck

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (c cursor) claimTemplate(template *corev1.PersistentVolumeClaimTemplate) {
	if template == nil {
		c.missingf("is required")
		return
	}
	c.at("metadata", "labels").labels(template.Labels)
	c.at("metadata", "annotations").annotations(template.Annotations)
	rest := template.ObjectMeta
	if rest.Labels, rest.Annotations = nil, nil; !reflect.ValueOf(rest).IsZero() {
		c.at("metadata").failf("may have only labels and annotations")
	}

	c, spec := c.at("spec"), &template.Spec
	if len(spec.AccessModes) == 0 {
		c.at("accessModes").missingf("needs at least one mode, such as ReadWriteOnce")
	}
	for i, mode := range spec.AccessModes {
		c.at("accessModes").item(i).required(string(mode))
		if mode != corev1.ReadWriteOncePod && slices.Contains(spec.AccessModes, corev1.ReadWriteOncePod) {
			c.at("accessModes").item(i).failf("%q may not be set together with ReadWriteOncePod", mode)
		}
	}
	if size, ok := spec.Resources.Requests[corev1.ResourceStorage]; !ok {
		c.at("resources", "requests", "storage").missingf("is required")
	} else if size.Sign() <= 0 {
		c.at("resources", "requests", "storage").failf("%q must be above zero", &size)
	}
	c.at("selector").labelSelector(spec.Selector)
	c.at("storageClassName").optionalValid(ptr.Deref(spec.StorageClassName, ""), objectName)
	c.at("volumeAttributesClassName").optionalValid(ptr.Deref(spec.VolumeAttributesClassName, ""), objectName)

	source, ref := spec.DataSource, spec.DataSourceRef
	if source != nil {
		c.at("dataSource").dataSource(source.APIGroup, source.Kind, source.Name)
	}
	if ref != nil {
		c.at("dataSourceRef").dataSource(ref.APIGroup, ref.Kind, ref.Name)
		c.at("dataSourceRef", "namespace").optionalValid(ptr.Deref(ref.Namespace, ""), dnsLabel)
	}
	if source != nil && ref != nil &&
		(ptr.Deref(ref.Namespace, "") != "" || !ptr.Equal(source.APIGroup, ref.APIGroup) || source.Kind != ref.Kind || source.Name != ref.Name) {
		c.at("dataSource").failf("must name the same object as dataSourceRef; remove one of them")
	}
}

func (c cursor) dataSource(apiGroup *string, kind, name string) {
	c.at("name").required(name)
	group := ptr.Deref(apiGroup, "")
	c.at("apiGroup").optionalValid(group, objectName)
	if c.at("kind").required(kind) && group == "" && kind != "PersistentVolumeClaim" {
		c.at("apiGroup").missingf("is required for the kind %q", kind)
	}
}
