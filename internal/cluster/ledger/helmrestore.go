package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	helm "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// HelmBackup is the backup of one revision of a Helm release.
type HelmBackup struct {
	Release *helm.Release
	secret  corev1.Secret
	origin  helmRecord
}

// HelmBackups returns the backups of a release that can be read, the one that was deployed last at the end.
func (l *Ledger) HelmBackups(ctx context.Context, name types.NamespacedName) (backups []HelmBackup, _ error) {
	list, err := l.secrets.List(ctx, metav1.ListOptions{LabelSelector: labels.Set{helmBackupLabel: name.Name}.String()})
	if err != nil {
		return nil, fmt.Errorf("list the backups of %s: %w", name, err)
	}
	for _, secret := range list.Items {
		backup := HelmBackup{secret: secret}
		_ = json.Unmarshal([]byte(secret.Annotations[helmBackupAnnotation]), &backup.origin) // Then it has no namespace.
		backup.Release = fromSecret(&secret)
		isWhole := backup.Release != nil && backup.Release.Info != nil && backup.Release.Chart != nil
		if isWhole && backup.origin.Format == helmBackupFormat && backup.origin.Namespace == name.Namespace {
			backups = append(backups, backup)
		}
	}
	slices.SortFunc(backups, func(a, b HelmBackup) int {
		return cmp.Or(a.Release.Info.LastDeployed.Compare(b.Release.Info.LastDeployed.Time),
			a.Release.Version-b.Release.Version)
	})
	if len(backups) == 0 {
		return nil, nil
	}
	// An earlier release of the same name may have been taken over too.
	installed := backups[len(backups)-1].Release.Info.FirstDeployed
	return slices.DeleteFunc(backups, func(b HelmBackup) bool {
		return !b.Release.Info.FirstDeployed.Equal(installed)
	}), nil
}

// RestoreHelmRecords gives Helm its records back, and then deletes their backups. The newest goes last, so that the
// next call can finish the work.
func (l *Ledger) RestoreHelmRecords(ctx context.Context, client *kube.Client, backups []HelmBackup) (err error) {
	for _, backup := range slices.Backward(backups) {
		origin, data := backup.origin, backup.secret.Data
		meta := metav1.ObjectMeta{Name: origin.Name, Labels: origin.Labels}
		if origin.Kind == manifest.ConfigMap.Kind {
			record := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{releaseKey: string(data[releaseKey])}}
			_, err = client.Typed.CoreV1().ConfigMaps(origin.Namespace).Create(ctx, record, metav1.CreateOptions{})
		} else {
			record := &corev1.Secret{ObjectMeta: meta, Type: "helm.sh/release.v1", Data: data}
			_, err = client.Typed.CoreV1().Secrets(origin.Namespace).Create(ctx, record, metav1.CreateOptions{})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("restore %s: %w", origin.Name, err)
		}
	}
	for _, backup := range backups {
		err := l.secrets.Delete(ctx, backup.secret.Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete the backup %s: %w", backup.secret.Name, err)
		}
	}
	return nil
}
