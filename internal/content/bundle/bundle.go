// Package bundle reads and checks a registry+v1 bundle.
//
// Published bundles were only ever held to what OLMv0 tolerates, so whatever has a plain meaning is normalized, with a
// warning, and only the rest is refused.
package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"olmx.dev/olmx/internal/format/manifest"
)

// The limits of an unpacked bundle.
const (
	MaxBytes = 64 << 20
	MaxFiles = 5000
)

// ErrInvalid matches every refusal that is the bundle's fault.
var ErrInvalid = errors.New("invalid bundle")

// Bundle is a checked bundle. It is never changed once loaded, so goroutines may share it.
type Bundle struct {
	Package string `json:"package"`
	// Name is the ClusterServiceVersion's.
	Name           string   `json:"name"`
	Version        string   `json:"version"`
	Release        string   `json:"release,omitempty"`
	Channels       []string `json:"channels,omitempty"`
	DefaultChannel string   `json:"defaultChannel,omitempty"`

	// CSV has only what installing and cataloguing need: no icon and no descriptors.
	CSV *v1alpha1.ClusterServiceVersion `json:"csv"`
	// Objects are the CRDs and the other shipped objects, sorted, and without a namespace.
	Objects      []manifest.Object `json:"objects,omitempty"`
	Requirements Requirements      `json:"requirements,omitzero"`
	// Properties are those that the author has stated. Only a catalog needs them, so they are not stored.
	Properties []Property `json:"-"`
	// PodProperties is the pods' annotation olm.properties, if metadata/properties.yaml adds to the CSV's.
	PodProperties string `json:"podProperties,omitempty"`
	// MaxOpenShiftVersion is the value of the property olm.maxOpenShiftVersion, as it was written.
	MaxOpenShiftVersion string `json:"maxOpenShiftVersion,omitempty"`
	// HasRelatedImages is false for a stored bundle whose CSV was saved without its relatedImages.
	HasRelatedImages bool `json:"hasRelatedImages,omitempty"`
	// Settings is nil for a bundle that offers none.
	Settings *Settings `json:"settings,omitempty"`
	Warnings []string  `json:"warnings,omitempty"`
}

// Deployments returns the entries of the install strategy.
func (b *Bundle) Deployments() []v1alpha1.StrategyDeploymentSpec {
	return b.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
}

// Supports reports whether the operator can run in an install mode.
func (b *Bundle) Supports(mode v1alpha1.InstallModeType) bool {
	return slices.Contains(b.CSV.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: true})
}

// ConvertsCRDs reports whether the operator serves a conversion webhook.
func (b *Bundle) ConvertsCRDs() bool {
	return slices.ContainsFunc(b.CSV.Spec.WebhookDefinitions, func(w v1alpha1.WebhookDescription) bool {
		return w.Type == v1alpha1.ConversionWebhook && len(w.ConversionCRDs) > 0
	})
}

// Faults is a refusal: all that is wrong with a bundle, each with its file.
type Faults []string

func (f Faults) Error() string {
	if len(f) == 1 {
		return "invalid bundle: " + f[0]
	}
	return "invalid bundle:\n  " + strings.Join(f, "\n  ")
}

// Is makes Faults match ErrInvalid.
func (Faults) Is(target error) bool { return target == ErrInvalid }

// The stored formats. Format 2 adds settings, and is written only for a bundle that has them.
const plainFormat, storedFormat = 1, 2

type stored struct {
	Format int `json:"format"`
	*Bundle
}

// Encode returns the form in which a bundle is stored.
func (b *Bundle) Encode() ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // A stored bundle must render to the same bytes as the loaded one.
	format := storedFormat
	if b.Settings == nil {
		format = plainFormat
	}
	rest := *b
	rest.Objects = nil
	if err := encoder.Encode(stored{format, &rest}); err != nil {
		return nil, fmt.Errorf("encode bundle %s: %w", b.Name, err)
	}
	// The objects are JSON already, and the encoder would hold three more copies of them.
	data := slices.Grow(bytes.TrimSuffix(out.Bytes(), []byte("}\n")), manifest.SizeOf(b.Objects))
	data = append(data, `,"objects":[`...)
	for i, obj := range b.Objects {
		if i > 0 {
			data = append(data, ',')
		}
		data = obj.AppendJSON(data)
	}
	return append(data, "]}"...), nil
}

// Decode is the reverse of Encode.
func Decode(data []byte) (*Bundle, error) {
	// The objects are nearly all of it, and stay JSON.
	objects, rest := manifest.CutField(data, "objects")
	s := stored{Bundle: &Bundle{}}
	err := json.Unmarshal(rest, &s)
	for _, item := range objects.Array() {
		obj, objectErr := manifest.Parse([]byte(item.Raw))
		s.Objects, err = append(s.Objects, obj), cmp.Or(err, objectErr)
	}
	switch {
	case s.Format > storedFormat:
		return nil, fmt.Errorf("decode stored bundle: its format is %d, and this olmx reads up to %d", s.Format,
			storedFormat)
	case err != nil:
		return nil, fmt.Errorf("decode stored bundle: %w", err)
	case s.Format < 1 || s.CSV == nil:
		return nil, errors.New("decode stored bundle: it has no format or no ClusterServiceVersion")
	}
	return s.Bundle, nil
}
