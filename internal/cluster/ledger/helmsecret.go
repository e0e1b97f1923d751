package ledger

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	helm "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"olmx.dev/olmx/internal/format/gzipped"
	"olmx.dev/olmx/internal/format/manifest"
)

// A release is in its Secret as Helm's driver has it. That driver's own calls take no context and no resourceVersion,
// and would take most of a config change's time.

const releaseKey = "release"

func releaseSecret(name string, number int) string {
	return fmt.Sprintf("sh.helm.release.v1.%s.v%d", name, number)
}

// toSecret stores a release.
func toSecret(stored *helm.Release) (*corev1.Secret, error) {
	rest := *stored
	rest.Manifest = ""
	data, err := json.Marshal(rest)
	if err != nil {
		return nil, fmt.Errorf("encode the revision: %w", err)
	}
	// The manifest may have megabytes, so it is quoted piece by piece.
	compressed := gzipped.PackStream(func(w io.Writer) {
		_, _ = io.WriteString(w, `{"manifest":"`)
		for line := range strings.Lines(stored.Manifest) {
			quoted, _ := json.Marshal(line) // A string always encodes.
			_, _ = w.Write(quoted[1 : len(quoted)-1])
		}
		_, _ = fmt.Fprintf(w, `",%s`, data[1:])
	})
	own := labels.Set{
		"owner": "helm", "name": stored.Name, "status": stored.Info.Status.String(), "version": strconv.Itoa(stored.Version),
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: releaseSecret(stored.Name, stored.Version), Labels: labels.Merge(stored.Labels, own),
		},
		Type: "helm.sh/release.v1",
		Data: map[string][]byte{releaseKey: base64.StdEncoding.AppendEncode(nil, compressed)},
	}, nil
}

// fromSecret returns nil for a Secret that is damaged.
func fromSecret(secret *corev1.Secret) *helm.Release {
	data, err := gzipped.Unpack(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data[releaseKey])))
	if err != nil {
		return nil
	}
	objects, rest := manifest.CutField(data, "manifest")
	var stored helm.Release
	if err := json.Unmarshal(rest, &stored); err != nil {
		return nil
	}
	stored.Manifest, stored.Labels = objects.Str, secret.Labels
	return &stored
}
