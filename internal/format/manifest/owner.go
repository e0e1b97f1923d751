package manifest

// The labels that say which extension an installed object belongs to.
const (
	OwnerKindLabel = "olm.operatorframework.io/owner-kind"
	OwnerNameLabel = "olm.operatorframework.io/owner-name"
	OwnerKind      = "ClusterExtension"
)

// FieldManager is the name under which olmx owns fields.
const FieldManager = "olmx"

// Finalizer holds an extension until its deletion policy is carried out.
const Finalizer = "olmx.dev/cleanup"

// OwnerLabels returns the labels of the named extension's objects.
func OwnerLabels(extension string) map[string]string {
	return map[string]string{OwnerKindLabel: OwnerKind, OwnerNameLabel: extension}
}

// Owner returns the extension that labels name, or "".
func Owner(labels map[string]string) string {
	if labels[OwnerKindLabel] != OwnerKind {
		return ""
	}
	return labels[OwnerNameLabel]
}
