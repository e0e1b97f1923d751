package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	helm "helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
)

const (
	recordAnnotation = "olmx.dev/record"
	// policyAnnotation keeps a stray "helm uninstall" from deleting anything. Only the stored manifest has it.
	policyAnnotation = "helm.sh/resource-policy"
	// shippedPolicyAnnotation holds, in the stored manifest, the policy that an object has of its own.
	shippedPolicyAnnotation = "olmx.dev/resource-policy"

	documentStart = "---\n"
	spillNotice   = "# This revision exceeds the size of a Secret, " +
		"or holds secret values. olmx keeps its objects and its\n" +
		"# config in the Secrets whose names start with %s.\n"
	maxNameLength = 53
)

var errNewerFormat = errors.New("it was written by a newer olmx")

// ReleaseName returns the Helm release name of an extension.
func ReleaseName(extension string) string { return manifest.Shorten(extension, maxNameLength, 4) }

// toHelm builds the release. With the name of a blob, it has a notice in place of the objects and the config.
func toHelm(rev *release.Revision, namespace, spilledTo string) (*helm.Release, error) {
	recorded := release.Revision{Record: rev.Record}
	created := helmtime.Time{Time: rev.Created}
	stored := &helm.Release{
		Name: ReleaseName(rev.Extension), Namespace: namespace, Version: rev.Number,
		Info:     &helm.Info{FirstDeployed: created, LastDeployed: created},
		Manifest: fmt.Sprintf(spillNotice, spilledTo),
	}
	setState(stored, rev.State)
	if spilledTo == "" {
		recorded.Config = rev.Config // Helm's own copy is read back with floats for numbers.
		recorded.Hooks = rev.Hooks
		stored.Manifest = encodeManifest(rev.Objects)
		if len(rev.Config) > 0 {
			if err := json.Unmarshal(rev.Config, &stored.Config); err != nil {
				return nil, fmt.Errorf("read the config: %w", err)
			}
		}
	}
	record, err := marshal(recorded)
	if err != nil {
		return nil, err
	}
	stored.Chart = &chart.Chart{Metadata: &chart.Metadata{
		APIVersion: chart.APIVersionV2, Name: rev.Bundle.Package, Version: rev.Bundle.Version, AppVersion: rev.Bundle.Version,
		Annotations: map[string]string{recordAnnotation: string(record)},
	}}
	return stored, nil
}

// fromHelm reads a release. spilled is the blob that holds the rest of it, if it has one.
func fromHelm(stored *helm.Release, spilled []byte) (*release.Revision, error) {
	if stored.Chart == nil || stored.Chart.Metadata == nil || stored.Info == nil {
		return nil, errors.New("it is no release of olmx's")
	}
	rev := &release.Revision{
		Number: stored.Version, State: stateOf(stored.Info.Status), Created: stored.Info.LastDeployed.Time,
	}
	record := []byte(stored.Chart.Metadata.Annotations[recordAnnotation])
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(record, &head); err == nil && head.Format > release.Format {
		return nil, fmt.Errorf("%w (format %d, and this one reads up to %d)", errNewerFormat, head.Format, release.Format)
	}
	err := json.Unmarshal(record, rev)
	if spilled == nil {
		var manifestErr error
		rev.Objects, manifestErr = decodeManifest(stored.Manifest)
		return rev, errors.Join(err, manifestErr)
	}
	var rest spill
	err = errors.Join(err, json.Unmarshal(spilled, &rest))
	rev.Config, rev.Objects, rev.Hooks, rev.Secrets = rest.Config, rest.Objects, rest.Hooks, rest.Secrets
	return rev, err
}

// spill is the part of a revision that may not fit into its head Secret, or that "helm get" must not show.
type spill struct {
	Config  json.RawMessage   `json:"config,omitempty"`
	Objects []manifest.Object `json:"objects"`
	Hooks   []release.Hook    `json:"hooks,omitempty"`
	Secrets release.Secrets   `json:"secrets,omitzero"`
}

// encodeManifest writes each object as a YAML document in JSON syntax. Real YAML would be easier on the eye, but it
// takes a hundred times as long, and repairs rely on getting the very bytes back.
func encodeManifest(objects []manifest.Object) string {
	var out strings.Builder
	out.Grow(manifest.SizeOf(objects))
	var line []byte
	for _, obj := range objects {
		annotations := map[string]string{policyAnnotation: "keep"}
		if shipped, ok := obj.Annotations[policyAnnotation]; ok {
			annotations[shippedPolicyAnnotation] = shipped
		}
		out.WriteString(documentStart)
		line = obj.WithAnnotations(annotations).AppendJSON(line[:0])
		out.Write(line)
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

func setState(stored *helm.Release, state release.State) {
	switch {
	case state == release.Deployed:
		stored.SetStatus(helm.StatusDeployed, "Healthy")
	case state == release.Superseded:
		stored.SetStatus(helm.StatusSuperseded, "Superseded")
	case state == release.Failed:
		stored.SetStatus(helm.StatusFailed, "Never became healthy")
	case stored.Version == 1:
		stored.SetStatus(helm.StatusPendingInstall, "Rolling out")
	default:
		stored.SetStatus(helm.StatusPendingUpgrade, "Rolling out")
	}
}

func stateOf(status helm.Status) release.State {
	switch status {
	case helm.StatusDeployed:
		return release.Deployed
	case helm.StatusSuperseded:
		return release.Superseded
	case helm.StatusFailed:
		return release.Failed
	default:
		return release.Pending // Also whatever state Helm's own commands may have left it in.
	}
}
