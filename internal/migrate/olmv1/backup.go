package olmv1

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
)

const (
	format = "1"
	// BackupLabel marks the Secrets that hold the backup. Its value is the format.
	BackupLabel = "olmx.dev/olmv1-backup"
	backupName  = "olmx-olmv1-backup"
	backupKey   = "part"
	// partBytes is a multiple of three, so that the parts' base64 can be joined as it is.
	partBytes = 999_999
	stageName = "olmx-olmv1-takeover"
)

// stage says how far a takeover has come, where the cluster cannot: once olmx runs, a release is no longer the truth.
type stage string

const (
	notBegun stage = ""
	stopped  stage = "Stopped"
	imported stage = "Imported"
	moved    stage = "Moved"
)

var asCarrier = metav1.ApplyOptions{FieldManager: plan.CarrierManager, Force: true}

func (t *Takeover) readStage(ctx context.Context) (stage, error) {
	var stored corev1.ConfigMap
	ref := refTo(manifest.ConfigMap.WithVersion("v1"), t.Namespace, stageName)
	if found, err := t.Client.Get(ctx, ref, &stored); !found {
		return notBegun, err
	}
	if read := stage(stored.Data["stage"]); stored.Data["format"] == format && slices.Contains([]stage{notBegun, stopped, imported, moved}, read) {
		return read, nil
	}
	return notBegun, fmt.Errorf("%s has format %q and stage %q, which this olmx cannot read", ref, stored.Data["format"], stored.Data["stage"])
}

func (t *Takeover) saveStage(ctx context.Context, reached stage) error {
	stored := corev1ac.ConfigMap(stageName, t.Namespace).WithData(map[string]string{"format": format, "stage": string(reached)})
	if _, err := t.Client.Typed.CoreV1().ConfigMaps(t.Namespace).Apply(ctx, stored, asCarrier); err != nil {
		return fmt.Errorf("save the ConfigMap %s/%s: %w", t.Namespace, stageName, err)
	}
	return nil
}

// saveBackup stores a List that kubectl can apply, gzipped and cut into Secrets.
func (t *Takeover) saveBackup(ctx context.Context, p *Plan) error {
	items, err := t.backupItems(ctx, p)
	if err != nil {
		return err
	}
	data, err := json.Marshal(struct {
		metav1.TypeMeta
		Items []manifest.Object `json:"items"`
	}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, items})
	if err == nil && t.Copy != nil {
		err = t.Copy(data)
	}
	if err != nil {
		return err
	}
	// An earlier takeover's stage must not outlast its backup.
	if err := t.saveStage(ctx, notBegun); err != nil {
		return err
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err = zipper.Write(data)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return err
	}
	if err := t.saveParts(ctx, packed.Bytes()); err != nil {
		return fmt.Errorf("save the backup in the namespace %s: %w", t.Namespace, err)
	}
	return nil
}

func (t *Takeover) saveParts(ctx context.Context, packed []byte) error {
	secrets := t.Client.Typed.CoreV1().Secrets(t.Namespace)
	var names []string
	for part := range slices.Chunk(packed, partBytes) {
		name := fmt.Sprintf("%s.%04d", backupName, len(names))
		secret := corev1ac.Secret(name, t.Namespace).WithLabels(map[string]string{BackupLabel: format}).WithData(map[string][]byte{backupKey: part})
		if _, err := secrets.Apply(ctx, secret, asCarrier); err != nil {
			return err
		}
		names = append(names, name)
	}
	return t.deleteAll(ctx, secretKind, t.Namespace, BackupLabel, func(obj *metav1.PartialObjectMetadata) bool { return !slices.Contains(names, obj.Name) })
}

// backupItems lists the releases before their extensions, so that OLMv1 finds those installed.
func (t *Takeover) backupItems(ctx context.Context, p *Plan) (items []manifest.Object, _ error) {
	for _, ext := range p.Extensions {
		for _, rev := range []*stored{ext.history.installed, ext.history.unfinished} {
			if rev != nil {
				items = append(items, rev.holders...)
			}
		}
	}
	catalogs, catalogsErr := kube.AllOfKind[manifest.Object](ctx, t.Client, catalogKind, "", "")
	extensions, extensionsErr := kube.AllOfKind[manifest.Object](ctx, t.Client, extensionKind, "", "")
	errs := []error{catalogsErr, extensionsErr}
	for _, obj := range slices.Concat(catalogs, extensions) {
		items = append(items, *obj)
	}
	for _, d := range p.controllers {
		d = d.DeepCopy()
		if before, err := strconv.ParseInt(d.Annotations[replicasAnnotation], 10, 32); err == nil {
			d.Spec.Replicas = new(int32(before))
		}
		delete(d.Annotations, replicasAnnotation)
		obj, err := manifest.From(d)
		items, errs = append(items, obj), append(errs, err)
	}
	for i, obj := range items {
		var err error
		if obj.Finalizers = nil; obj.Kind == objectSetKind.Kind {
			obj, err = adopting(obj)
		} else if obj.Kind == extensionKind.Kind {
			obj, err = withoutOwnFields(obj)
		}
		items[i], errs = obj, append(errs, err)
	}
	return items, errors.Join(errs...)
}

// withoutOwnFields removes the fields that OLMv1's schema would refuse. After install --force, olmx's defaults are there.
func withoutOwnFields(ext manifest.Object) (manifest.Object, error) {
	spec := map[string]json.RawMessage{}
	for _, field := range []string{"namespace", "serviceAccount", "source", "install", "config", "progressDeadlineMinutes"} {
		if value := ext.Get("spec." + field); value.Exists() {
			spec[field] = json.RawMessage(value.Raw)
		}
	}
	return ext.With("spec", spec)
}

// adopting lets a ClusterObjectSet take objects that exist, as OLMv1 does for one that it makes of a Helm release.
func adopting(set manifest.Object) (_ manifest.Object, err error) {
	const field = "collisionProtection"
	paths := []string{"spec." + field}
	for i, phase := range set.Get("spec.phases").Array() {
		paths = append(paths, fmt.Sprintf("spec.phases.%d.%s", i, field))
		for j := range phase.Get("objects.#").Int() {
			paths = append(paths, fmt.Sprintf("spec.phases.%d.objects.%d.%s", i, j, field))
		}
	}
	for _, path := range paths {
		if set.Get(path).Exists() && err == nil {
			set, err = set.With(path, "None")
		}
	}
	return set, err
}
