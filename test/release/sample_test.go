package release

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"olmx.dev/olmx/test/harness"
)

// sample is a cluster as a release left it. Its keys were made for the recording, and protect nothing.
type sample struct {
	Recorded time.Time `json:"recorded"`
	// History is what that release's "olmx history -o json" printed, by extension.
	History map[string]json.RawMessage `json:"history"`
	// Objects are in an order in which they can be created.
	Objects []*unstructured.Unstructured `json:"objects"`
}

// readSample reads a sample, with its certificates as old as they were when it was recorded. Otherwise they would fall
// due one day, and a renewal rolls the pods.
func readSample(t *testing.T, path string) (s sample) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(data, &s))

	var replacements []string
	for _, obj := range s.Objects {
		if obj.Object["type"] == "olmx.dev/authority" {
			replacements = append(replacements, redate(t, obj, time.Since(s.Recorded))...)
		}
	}
	data = []byte(strings.NewReplacer(replacements...).Replace(string(data)))
	s = sample{}
	require.NoError(t, yaml.Unmarshal(data, &s))
	return s
}

// redate signs the certificates of a CA's Secret again, valid that much later. It returns pairs of old and new text.
func redate(t *testing.T, obj *unstructured.Unstructured, shift time.Duration) (replacements []string) {
	var secret corev1.Secret
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &secret))
	stored := secret.Data["authority.json"]
	type keyPair struct{ Cert, Key []byte }
	var authority struct {
		CAs     []keyPair
		Serving map[string]keyPair
	}
	require.NoError(t, json.Unmarshal(stored, &authority))
	require.Len(t, authority.CAs, 1)
	ca, err := tls.X509KeyPair(authority.CAs[0].Cert, authority.CAs[0].Key)
	require.NoError(t, err)

	pairs := authority.CAs
	for _, pair := range authority.Serving {
		pairs = append(pairs, pair)
	}
	encode := base64.StdEncoding.EncodeToString
	for _, pair := range pairs {
		parsed, err := tls.X509KeyPair(pair.Cert, pair.Key)
		require.NoError(t, err)
		cert := parsed.Leaf
		cert.NotBefore, cert.NotAfter = cert.NotBefore.Add(shift), cert.NotAfter.Add(shift)
		der, err := x509.CreateCertificate(rand.Reader, cert, ca.Leaf, cert.PublicKey, ca.PrivateKey)
		require.NoError(t, err)
		replacements = append(replacements, encode(pair.Cert), encode(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	}
	return append(replacements, encode(stored), encode([]byte(strings.NewReplacer(replacements...).Replace(string(stored)))))
}

// restore creates the objects with their status and their field managers. UIDs and addresses are new.
func (s sample) restore(t *testing.T, cluster harness.Cluster) {
	var uids []string // Pairs of a recorded UID and the new one.
	for _, recorded := range s.Objects {
		obj := withUIDs(t, recorded, strings.NewReplacer(uids...))
		obj.SetUID("")
		obj.SetManagedFields(nil)
		if obj.GetKind() == "ClusterExtension" && recorded.GetGeneration() > 1 {
			setDeadline(t, obj, 1)
		}
		cluster.Create(t, obj)
		uids = append(uids, string(recorded.GetUID()), string(obj.GetUID()))

		if obj.GetKind() == "ClusterExtension" {
			restoreExtension(t, cluster, obj, recorded)
		}
		// A create makes its client the manager of every field, so the managers need a write of their own.
		managers, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{ManagedFields: recorded.GetManagedFields()}})
		require.NoError(t, err)
		require.NoError(t, cluster.Client.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, managers)))
		assert.Subset(t, managersOf(obj), managersOf(recorded), obj.GetName())
	}
}

// restoreExtension edits the spec as often as leads to the recorded generation, and then writes the status.
func restoreExtension(t *testing.T, cluster harness.Cluster, obj, recorded *unstructured.Unstructured) {
	for next := obj.GetGeneration() + 1; next <= recorded.GetGeneration(); next++ {
		obj.Object["spec"] = recorded.DeepCopy().Object["spec"]
		if next < recorded.GetGeneration() {
			setDeadline(t, obj, next)
		}
		require.NoError(t, cluster.Client.Update(t.Context(), obj))
	}
	require.Equal(t, recorded.GetGeneration(), obj.GetGeneration())
	obj.Object["status"] = recorded.Object["status"]
	require.NoError(t, cluster.Client.Status().Update(t.Context(), obj))
}

// setDeadline makes a spec differ from that of every other generation.
func setDeadline(t *testing.T, ext *unstructured.Unstructured, generation int64) {
	require.NoError(t, unstructured.SetNestedField(ext.Object, 100+generation, "spec", "progressDeadlineMinutes"))
}

// withUIDs returns a copy of an object that refers to others by their new UIDs. A revision names its extension's, and
// with another one the cluster would count as restored from a backup.
func withUIDs(t *testing.T, recorded *unstructured.Unstructured, uids *strings.Replacer) *unstructured.Unstructured {
	text, err := recorded.MarshalJSON()
	require.NoError(t, err)
	obj := &unstructured.Unstructured{}
	require.NoError(t, obj.UnmarshalJSON([]byte(uids.Replace(string(text)))))
	stored, isRevision, err := unstructured.NestedString(obj.Object, "data", "release")
	require.NoError(t, err)
	if !isRevision {
		return obj
	}
	// One layer of base64 is the Secret's, and one is Helm's.
	b64 := base64.StdEncoding
	reader, err := gzip.NewReader(base64.NewDecoder(b64, base64.NewDecoder(b64, strings.NewReader(stored))))
	require.NoError(t, err)
	revision, err := io.ReadAll(reader)
	require.NoError(t, err)
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err = uids.WriteString(writer, string(revision))
	require.NoError(t, errors.Join(err, writer.Close()))
	obj.Object["data"] = map[string]any{"release": b64.EncodeToString(b64.AppendEncode(nil, packed.Bytes()))}
	return obj
}

func managersOf(obj client.Object) (managers []string) {
	for _, entry := range obj.GetManagedFields() {
		managers = append(managers, entry.Manager+" "+string(entry.Operation))
	}
	return managers
}
