package release

// Notes are what decisions have to remember of earlier ones. Each revision takes them over from the one before it.
type Notes struct {
	// Failures are the releases that are not tried again unasked.
	Failures []Failure `json:"failures,omitempty"`
	// MovedFor is set while the bundle is one that went up for a dependent.
	MovedFor *MovedFor `json:"movedFor,omitempty"`
	// TagMoved says that the spec's tag leads to another bundle, which could not start yet.
	TagMoved bool `json:"tagMoved,omitempty"`
	// Approved has the digests that an approval by version stands for, by that version and the step's.
	Approved map[string]string `json:"approved,omitempty"`
	// UsedPasses has a hash for each move that has started outside its window.
	UsedPasses []string `json:"usedPasses,omitempty"`
	// Policies names the ClusterExtensionPolicies that it is under, and MissingPolicies those that a restore has yet to
	// bring back.
	Policies        []string `json:"policies,omitempty"`
	MissingPolicies []string `json:"missingPolicies,omitempty"`
	// RestoredBehind says that it came back from a backup before its turn for the policies' new defaults.
	RestoredBehind bool `json:"restoredBehind,omitempty"`
	// Generated says that olmx made the extension for a dependent, and ConfigHash identifies its config then.
	Generated  bool   `json:"generated,omitempty"`
	ConfigHash string `json:"configHash,omitempty"`
	// RequiredBy names its dependents, and Inherited is what it had of the first. Both are as in its annotations.
	RequiredBy []string `json:"requiredBy,omitempty"`
	Inherited  string   `json:"inherited,omitempty"`
	// Edited says that an admin has given such an extension a version or a policy.
	Edited bool `json:"edited,omitempty"`
}

// Failure is a release that did not get healthy, or that went back with one.
type Failure struct {
	Bundle Bundle `json:"bundle"`
	// Request is a hash of what the admin had asked for. The failure stands until that changes.
	Request string `json:"request,omitempty"`
	// WithConfig says that the spec's config was rolled back too, and Approval is the approval that it had then.
	WithConfig bool   `json:"withConfig,omitempty"`
	Approval   string `json:"approval,omitempty"`
	// With names the extension that it went back with, if it has not failed itself.
	With string `json:"with,omitempty"`
	// Via names the releases on the way to Bundle that were taken back too, with commas between them.
	Via string `json:"via,omitempty"`
}

// MovedFor says which release of which dependent a provider went up for, and from where.
type MovedFor struct {
	Extension string `json:"extension"`
	Version   string `json:"version"`
	From      Bundle `json:"from"`
}
