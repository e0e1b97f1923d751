package ledger

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	helm "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"

	"olmx.dev/olmx/internal/format/gzipped"
)

func TestAReleaseIsReadFromItsSecret(t *testing.T) {
	encoded := func(text string) []byte {
		return base64.StdEncoding.AppendEncode(nil, gzipped.Pack([]byte(text)))
	}
	whole := encoded(`{"name": "tea", "hooks": [{"manifest": "a hook"}], "manifest": "a: \"\u003c\ud83c\udf75\"\n", "version": 2}`)
	for name, tc := range map[string]struct {
		data []byte
		want *helm.Release
	}{
		"with escapes, as Helm writes it": {
			whole, &helm.Release{Name: "tea", Version: 2, Hooks: []*helm.Hook{{Manifest: "a hook"}}, Manifest: "a: \"<🍵\"\n"},
		},
		"without a manifest": {encoded(`{"name": "tea"}`), &helm.Release{Name: "tea"}},
		"cut short":          {data: whole[:len(whole)-8]},
		"not JSON":           {data: encoded(`{"manifest": "a", "name":`)},
		"not compressed":     {data: []byte("dGVh")},
		"empty":              {},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, fromSecret(&corev1.Secret{Data: map[string][]byte{releaseKey: tc.data}}))
		})
	}
}

func TestAManifestComesBackAsItWas(t *testing.T) {
	const text = "---\n{\"a\":\"\\\"<\u2028\\n\"}\n\t\x01"
	secret, err := toSecret(&helm.Release{Name: "tea", Info: &helm.Info{}, Manifest: text})
	require.NoError(t, err)
	assert.Equal(t, text, fromSecret(secret).Manifest)
}
