package v1

// Verification says whose signature an image needs. One signature by any of them suffices.
// +kubebuilder:validation:XValidation:rule="has(self.publicKeys) || has(self.identities)",message="publicKeys or identities is required"
type Verification struct {
	// publicKeys are in PEM, as in the file cosign.pub.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=8192
	// +kubebuilder:validation:items:Pattern=`-----BEGIN (RSA )?PUBLIC KEY-----`
	PublicKeys []string `json:"publicKeys,omitempty"`

	// identities sign without a key of their own. They are checked against the trusted root in the ConfigMap
	// olmx-trusted-root, in the controller's namespace.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Identities []Identity `json:"identities,omitempty"`
}

// Identity is whom a signing certificate was issued to. Both fields are compared whole.
type Identity struct {
	// issuer is the URL of the OIDC provider.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1000
	Issuer string `json:"issuer"`

	// subject is an email address, or the URI of a workflow.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1000
	Subject string `json:"subject"`
}
