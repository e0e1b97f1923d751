package ledger

import (
	"context"
	"encoding/json"
	"fmt"

	helm "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

// A Helm backup is a Secret with the data of one of Helm's records. It outlives the extension that made it.
const (
	helmBackupType   = "olmx.dev/helm-backup"
	helmBackupFormat = 1
	// helmBackupLabel has the release's name, and helmBackupAnnotation a helmRecord.
	helmBackupLabel      = "olmx.dev/helm-release"
	helmBackupAnnotation = "olmx.dev/helm-record"
)

// helmRecord is all that a backup lacks of the object that it was made from. It is a stored format.
type helmRecord struct {
	Format    int               `json:"format"`
	Kind      string            `json:"kind"`
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels"`
}

// BackUpHelmRecord copies a Secret or a ConfigMap of Helm's, unless this very version of it has a copy.
func (l *Ledger) BackUpHelmRecord(ctx context.Context, record *live.Object) error {
	secret, err := asSecret(record)
	if err != nil {
		return err
	}
	// Strings always encode.
	origin, _ := json.Marshal(helmRecord{helmBackupFormat, record.Kind, record.Namespace, record.Name, secret.Labels})
	suffix := manifest.HashSuffix(string(record.UID)+record.ResourceVersion, manifest.HashBytes)
	backup := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        "olmx-helm-backup." + record.Namespace + "." + secret.Labels["name"] + suffix,
			Labels:      map[string]string{helmBackupLabel: secret.Labels["name"]},
			Annotations: map[string]string{helmBackupAnnotation: string(origin)},
		},
		Type: helmBackupType, Immutable: new(true), Data: secret.Data,
	}
	_, err = l.secrets.Create(ctx, backup, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("back up %s: %w", record.Ref, err)
	}
	return nil
}

// HelmManifest returns the manifest in a Secret or a ConfigMap of Helm's. One that Helm could not read has none.
func HelmManifest(record *live.Object) (string, error) {
	stored, err := DecodeHelmRecord(record)
	if stored == nil {
		return "", err
	}
	return stored.Manifest, nil
}

// DecodeHelmRecord returns the release in a Secret or a ConfigMap of Helm's, or nil if Helm could not read it.
func DecodeHelmRecord(record *live.Object) (*helm.Release, error) {
	secret, err := asSecret(record)
	if err != nil {
		return nil, err
	}
	return fromSecret(secret), nil
}

func asSecret(record *live.Object) (*corev1.Secret, error) {
	if record.Is(manifest.Secret) {
		secret := &corev1.Secret{}
		return secret, record.Into(secret)
	}
	var configMap corev1.ConfigMap
	err := record.Into(&configMap)
	data := map[string][]byte{releaseKey: []byte(configMap.Data[releaseKey])}
	return &corev1.Secret{ObjectMeta: configMap.ObjectMeta, Data: data}, err
}
