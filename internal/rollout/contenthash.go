package rollout

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
	"olmx.dev/olmx/internal/release"
)

const absent = "absent"

// withContentHashes annotates each pod template with a hash of every Secret and ConfigMap that it uses.
func (e *Engine) withContentHashes(ctx context.Context, rollout *Rollout, objects []manifest.Object, key []byte) ([]manifest.Object, error) {
	rev := rollout.Revision
	if rev.RolloutOnChange == nil {
		return objects, nil
	}
	objects = slices.Clone(objects)
	for i, obj := range objects {
		if !obj.IsWorkload() {
			continue
		}
		template, err := podTemplate(obj)
		if err != nil {
			return nil, err
		}
		hashes := map[string]string{}
		for ref, used := range usesOf(obj.Namespace, &template.Spec) {
			if ignores(rev, ref) {
				continue
			}
			data, err := e.content(ctx, rev, ref)
			if err != nil {
				return nil, err
			}
			hashes[hashAnnotation(ref)] = contentHash(key, ref, data, used)
			rollout.Referenced = append(rollout.Referenced, ref)
		}
		if objects[i], err = withPodAnnotations(obj, hashes); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func ignores(rev *release.Revision, ref manifest.Ref) bool {
	return slices.Contains(rev.RolloutOnChange.Ignore, ref.Kind+"/"+ref.Name) ||
		slices.ContainsFunc(rev.Certificates, func(cert release.Certificate) bool { return cert.Ref(rev.Namespace) == ref })
}

// holder is a Secret or a ConfigMap. A Secret's values stay in base64, which hashes just as well.
type holder struct {
	Metadata   metav1.ObjectMeta `json:"metadata"`
	Data       map[string]string `json:"data"`
	BinaryData map[string]string `json:"binaryData"`
}

// content returns the data that ref will hold once the revision is applied, or nil if it will not exist.
// Looking ahead is what makes an install, or an upgrade that changes its own ConfigMap, roll out once.
func (e *Engine) content(ctx context.Context, rev *release.Revision, ref manifest.Ref) (map[string]string, error) {
	var current, own holder
	exists, err := e.Client.Get(ctx, ref, &current)
	if err != nil {
		return nil, err
	}
	obj, shipped := rev.Object(ref)
	if !exists && !shipped {
		return nil, nil
	}
	data := map[string]string{}
	maps.Copy(data, current.Data)
	maps.Copy(data, current.BinaryData)
	if !shipped {
		return data, nil
	}
	if err := obj.Into(&own); err != nil {
		return nil, err
	}
	applied := live.FromMetadata(ref, &current.Metadata).Fields
	maps.DeleteFunc(data, func(key, _ string) bool { return applied.Has("data", key) || applied.Has("binaryData", key) })
	maps.Copy(data, own.Data)
	maps.Copy(data, own.BinaryData)
	return data, nil
}

func contentHash(key []byte, ref manifest.Ref, data map[string]string, used use) string {
	if data == nil {
		return absent
	}
	mac := hmac.New(sha256.New, key)
	// With the name in it, nobody can have olmx hash guesses for them in a namespace of their own.
	_, _ = fmt.Fprintln(mac, ref) // A hash takes everything.
	for _, name := range slices.Sorted(maps.Keys(data)) {
		if used.all || slices.Contains(used.keys, name) {
			_, _ = fmt.Fprintf(mac, "%s %d %s", name, len(data[name]), data[name])
		}
	}
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func hashAnnotation(ref manifest.Ref) string {
	const longest = 63
	name := strings.ToLower(ref.Kind) + "." + ref.Name
	if len(name) > longest {
		suffix := fmt.Sprintf("-%.5x", sha256.Sum256([]byte(name)))
		name = name[:longest-len(suffix)] + suffix
	}
	return "olmx.dev/" + name
}
