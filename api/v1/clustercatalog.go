package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MetadataNameLabel holds a ClusterCatalog's name, so that a selector can choose one catalog.
const MetadataNameLabel = "olm.operatorframework.io/metadata.name"

// AvailabilityMode says whether a catalog is in use.
// +kubebuilder:validation:Enum=Available;Unavailable
type AvailabilityMode string

// Availability modes. The empty mode means Available.
const (
	AvailabilityModeAvailable   AvailabilityMode = "Available"
	AvailabilityModeUnavailable AvailabilityMode = "Unavailable"
)

// ClusterCatalog makes the packages of a file-based catalog available to ClusterExtensions.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=olmx
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="LastUnpacked",type=date,JSONPath=`.status.lastUnpacked`
// +kubebuilder:printcolumn:name="Serving",type=string,JSONPath=`.status.conditions[?(@.type=='Serving')].status`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=='Ready')].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterCatalog struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says where the catalog comes from and how it ranks.
	// +required
	Spec ClusterCatalogSpec `json:"spec"`

	// status says which content is served.
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status ClusterCatalogStatus `json:"status,omitzero"`
}

// ClusterCatalogSpec says where a catalog comes from and how it ranks.
type ClusterCatalogSpec struct {
	// source says where the catalog comes from.
	// +required
	Source CatalogSource `json:"source"`

	// priority decides among catalogs that offer the same package: the higher wins, and a tie is an error.
	// +optional
	// +kubebuilder:default=0
	Priority int32 `json:"priority,omitempty"`

	// availabilityMode is Available, the default, or Unavailable to act as if the catalog did not exist.
	// What was installed from it keeps running.
	// +optional
	// +kubebuilder:default=Available
	AvailabilityMode AvailabilityMode `json:"availabilityMode,omitempty"`

	// verify says who must have signed the catalog. It then vouches for the bundles that it names by digest. One that
	// it names by tag needs such a signature of its own.
	// +optional
	Verify *Verification `json:"verify,omitempty"`
}

// CatalogSource says where a catalog comes from.
// +kubebuilder:validation:XValidation:rule="has(self.image) == (self.type == 'Image')",message="image is required when source type is Image, and forbidden otherwise"
type CatalogSource struct {
	// type is Image.
	// +required
	// +kubebuilder:validation:Enum=Image
	Type string `json:"type"`

	// image names the catalog image.
	// +optional
	Image *CatalogImageSource `json:"image,omitempty"`
}

// CatalogImageSource names a catalog image.
// +kubebuilder:validation:XValidation:rule="!has(self.pollIntervalMinutes) || !self.ref.contains('@')",message="cannot specify pollIntervalMinutes while using digest-based image"
type CatalogImageSource struct {
	// ref is the image, by tag or by digest.
	// +required
	// +kubebuilder:validation:MaxLength=1000
	// +kubebuilder:validation:XValidation:rule=`!self.contains('://') && self.matches(r'^[^\s@]+(:\w[\w.-]*|@[a-z0-9]+:[0-9a-fA-F]{32,})$')`,message="must be an image reference that ends with a tag or a digest, such as registry.example.com/catalog:latest"
	Ref string `json:"ref"`

	// pollIntervalMinutes is how often a tag is checked for new content. Unset, the tag is resolved only when the
	// spec changes. A failed poll keeps the last good content.
	// +optional
	// +kubebuilder:validation:Minimum=1
	PollIntervalMinutes *int `json:"pollIntervalMinutes,omitempty"`
}

// ClusterCatalogStatus says which content is served.
type ClusterCatalogStatus struct {
	// observedGeneration is the generation that this status describes, or -1 before the controller has seen one.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions say how the catalog is doing.
	//
	// Serving is true while content is on offer, which may be the last good one.
	// Ready is true when the content is what this generation asks for.
	// Progressing is true with the reason Succeeded or Retrying, and false with Blocked when a person is needed.
	// Reconciling and Stalled are present only while true.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// resolvedSource is the content that is served.
	// +optional
	ResolvedSource *ResolvedCatalogSource `json:"resolvedSource,omitempty"`

	// urls says where the content is served.
	// +optional
	URLs *ClusterCatalogURLs `json:"urls,omitempty"`

	// lastUnpacked is when the served content last changed.
	// +optional
	LastUnpacked *metav1.Time `json:"lastUnpacked,omitempty"`
}

// ResolvedCatalogSource pins a catalog's source to its content.
type ResolvedCatalogSource struct {
	// type is Image.
	// +required
	// +kubebuilder:validation:Enum=Image
	Type string `json:"type"`

	// image is the catalog image.
	// +optional
	Image *ResolvedImageSource `json:"image,omitempty"`
}

// ResolvedImageSource pins an image to its content.
type ResolvedImageSource struct {
	// ref is the image, by digest.
	// +required
	Ref string `json:"ref"`

	// signer is the key or identity whose signature of it was verified.
	// +optional
	Signer string `json:"signer,omitempty"`
}

// ClusterCatalogURLs says where a catalog is served.
type ClusterCatalogURLs struct {
	// base is a URL inside the cluster. The whole catalog is at base + /api/v1/all, as JSON Lines.
	// +required
	Base string `json:"base"`
}

// ClusterCatalogList is a list of ClusterCatalogs.
// +kubebuilder:object:root=true
type ClusterCatalogList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterCatalog `json:"items"`
}
