package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ClusterExtensionStatus says what is installed and how it is doing.
type ClusterExtensionStatus struct {
	// observedGeneration is the generation that this status describes, or -1 before the controller has seen one.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions say how the extension is doing.
	//
	// Ready is true only when this generation is applied and its workloads are healthy now.
	// Installed is true once a revision has been healthy, and stays so while a later change fails.
	// Progressing is true with the reason Succeeded, RollingOut or Retrying. It is false when a person is needed:
	// InvalidConfiguration, Blocked or ProgressDeadlineExceeded.
	// Reconciling and Stalled are present only while true.
	// Deprecated, PackageDeprecated, ChannelDeprecated and BundleDeprecated carry the catalog's notices.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// install is the last revision that was healthy.
	// +optional
	Install *ClusterExtensionInstallStatus `json:"install,omitempty"`

	// upgradeAvailable is the next version that spec.source.catalog.version holds back.
	// +optional
	UpgradeAvailable string `json:"upgradeAvailable,omitempty"`

	// warnings are things worth knowing that did not stop the install.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Warnings []string `json:"warnings,omitempty"`
}

// ClusterExtensionInstallStatus describes an installed revision.
type ClusterExtensionInstallStatus struct {
	// bundle is the installed bundle.
	// +required
	Bundle BundleMetadata `json:"bundle"`

	// revision is its number in "olmx history".
	// +optional
	Revision int64 `json:"revision,omitempty"`
}

// BundleMetadata identifies a bundle.
type BundleMetadata struct {
	// name is the bundle's name, such as argocd-operator.v0.18.0.
	// +required
	Name string `json:"name"`

	// version is the bundle's semantic version.
	// +required
	Version string `json:"version"`

	// release tells apart several builds of one version.
	// +optional
	Release string `json:"release,omitempty"`
}
