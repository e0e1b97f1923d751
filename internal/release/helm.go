package release

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	helm "helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"olmx.dev/olmx/internal/format/manifest"
)

const (
	recordAnnotation = "olmx.dev/record"
	// policyAnnotation keeps a stray "helm uninstall" from deleting anything. Only the stored manifest has it.
	policyAnnotation = "helm.sh/resource-policy"
	// shippedPolicyAnnotation holds, in the stored manifest, the policy that an object has of its own.
	shippedPolicyAnnotation = "olmx.dev/resource-policy"

	documentStart = "---\n"
	spillNotice   = "# This revision exceeds the size of a Secret. olmx keeps its objects and its config in the Secrets\n" +
		"# whose names start with %s.\n"
	maxNameLength = 53
)

var errNewerFormat = errors.New("it was written by a newer olmx")

// Name returns the Helm release name of an extension.
func Name(extension string) string {
	if len(extension) <= maxNameLength {
		return extension
	}
	suffix := fmt.Sprintf("-%.4x", sha256.Sum256([]byte(extension)))
	return strings.TrimRight(extension[:maxNameLength-len(suffix)], ".-") + suffix
}

// Normalize gives each object the bytes that it will have when it is read back, so that both have one stamp.
func Normalize(objects []manifest.Object) ([]manifest.Object, error) {
	normal := make([]manifest.Object, len(objects))
	var compact bytes.Buffer
	for i, obj := range objects {
		compact.Reset()
		if err := json.Compact(&compact, obj.Body); err != nil {
			return nil, fmt.Errorf("encode %s: %w", obj.Ref, err)
		}
		if compact.Len() < len(obj.Body) { // Most are compact already, and go on sharing the bundle's memory.
			obj.Body = bytes.Clone(compact.Bytes())
		}
		normal[i] = obj
	}
	return normal, nil
}

// toHelm builds the release. With the name of a blob, it has a notice in place of the objects and the config.
func toHelm(rev *Revision, namespace, spilledTo string) (*helm.Release, error) {
	stored := Revision{Record: rev.Record}
	created := helmtime.Time{Time: rev.Created}
	release := &helm.Release{
		Name: Name(rev.Extension), Namespace: namespace, Version: rev.Number,
		Info:     &helm.Info{FirstDeployed: created, LastDeployed: created},
		Manifest: fmt.Sprintf(spillNotice, spilledTo),
	}
	setState(release, rev.State)
	if spilledTo == "" {
		stored.Config = rev.Config // Helm's own copy is read back with floats for numbers.
		release.Manifest = encodeManifest(rev.Objects)
		if len(rev.Config) > 0 {
			if err := json.Unmarshal(rev.Config, &release.Config); err != nil {
				return nil, fmt.Errorf("read the config: %w", err)
			}
		}
	}
	record, err := marshal(stored)
	if err != nil {
		return nil, err
	}
	release.Chart = &chart.Chart{Metadata: &chart.Metadata{
		APIVersion: chart.APIVersionV2, Name: rev.Bundle.Package, Version: rev.Bundle.Version, AppVersion: rev.Bundle.Version,
		Annotations: map[string]string{recordAnnotation: string(record)},
	}}
	return release, nil
}

// fromHelm reads a release. spilled is the blob that holds the rest of it, if it has one.
func fromHelm(release *helm.Release, spilled []byte) (*Revision, error) {
	if release.Chart == nil || release.Chart.Metadata == nil || release.Info == nil {
		return nil, errors.New("it is no release of olmx's")
	}
	rev := &Revision{Number: release.Version, State: stateOf(release.Info.Status), Created: release.Info.LastDeployed.Time}
	record := []byte(release.Chart.Metadata.Annotations[recordAnnotation])
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(record, &head); err == nil && head.Format > Format {
		return nil, fmt.Errorf("%w (format %d, and this one reads up to %d)", errNewerFormat, head.Format, Format)
	}
	err := json.Unmarshal(record, rev)
	if spilled == nil {
		var manifestErr error
		rev.Objects, manifestErr = decodeManifest(release.Manifest)
		return rev, errors.Join(err, manifestErr)
	}
	var rest spill
	err = errors.Join(err, json.Unmarshal(spilled, &rest))
	rev.Config, rev.Objects = rest.Config, rest.Objects
	return rev, err
}

// spill is the part of a revision that may not fit into its head Secret.
type spill struct {
	Config  json.RawMessage   `json:"config,omitempty"`
	Objects []manifest.Object `json:"objects"`
}

// encodeManifest writes each object as a YAML document in JSON syntax. Real YAML would be easier on the eye, but it
// takes a hundred times as long, and repairs rely on getting the very bytes back.
func encodeManifest(objects []manifest.Object) string {
	var out strings.Builder
	out.Grow(sizeOf(objects))
	for _, obj := range objects {
		annotations := map[string]string{policyAnnotation: "keep"}
		if shipped, ok := obj.Annotations[policyAnnotation]; ok {
			annotations[shippedPolicyAnnotation] = shipped
		}
		out.WriteString(documentStart)
		out.Write(obj.WithAnnotations(annotations).JSON())
		out.WriteByte('\n')
	}
	return out.String()
}

func decodeManifest(text string) (objects []manifest.Object, err error) {
	for line := range strings.Lines(text) {
		if line == documentStart {
			continue
		}
		obj, err := manifest.Parse([]byte(line))
		if err != nil {
			return nil, fmt.Errorf("read object %d: %w", len(objects)+1, err)
		}
		if shipped, ok := obj.Annotations[shippedPolicyAnnotation]; ok {
			obj.Annotations[policyAnnotation] = shipped
			delete(obj.Annotations, shippedPolicyAnnotation)
		} else {
			delete(obj.Annotations, policyAnnotation)
		}
		objects = append(objects, obj)
	}
	return objects, nil
}

// marshal leaves raw JSON as it is, where json.Marshal would escape HTML in it.
func marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("encode the revision: %w", err)
	}
	return out.Bytes(), nil
}

func setState(release *helm.Release, state State) {
	switch {
	case state == Deployed:
		release.SetStatus(helm.StatusDeployed, "Healthy")
	case state == Superseded:
		release.SetStatus(helm.StatusSuperseded, "Superseded")
	case state == Failed:
		release.SetStatus(helm.StatusFailed, "Never became healthy")
	case release.Version == 1:
		release.SetStatus(helm.StatusPendingInstall, "Rolling out")
	default:
		release.SetStatus(helm.StatusPendingUpgrade, "Rolling out")
	}
}

func stateOf(status helm.Status) State {
	switch status {
	case helm.StatusDeployed:
		return Deployed
	case helm.StatusSuperseded:
		return Superseded
	case helm.StatusFailed:
		return Failed
	default:
		return Pending // Also whatever state Helm's own commands may have left it in.
	}
}
