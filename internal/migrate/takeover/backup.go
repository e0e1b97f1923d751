package takeover

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/gzipped"
	"olmx.dev/olmx/internal/plan"
)

const (
	// partBytes is a multiple of three, so that the parts' base64 can be joined as it is.
	partBytes = 999_999
)

// ApplyOptions are those of a migration's own writes.
var ApplyOptions = metav1.ApplyOptions{FieldManager: plan.CarrierManager, Force: true}

// Backups keeps one installer's backups, gzipped, in Secrets of olmx's namespace.
type Backups struct {
	Client    *kube.Client
	Namespace string
	// Label marks the Secrets, and Key is where each has its data. Type may be empty.
	Label, Key string
	Type       corev1.SecretType
	// Split cuts a backup into the Secrets NAME.0000 and so on. Without it a backup is one Secret, and so one write.
	Split bool
}

// Check refuses a backup that Save could not store.
func (b Backups) Check(data []byte) error {
	_, err := b.parts(data)
	return err
}

func (b Backups) parts(data []byte) ([][]byte, error) {
	packed := gzipped.Pack(data)
	switch {
	case b.Split:
		return slices.Collect(slices.Chunk(packed, partBytes)), nil
	case len(packed) > corev1.MaxSecretSize:
		return nil, fmt.Errorf("its backup has %d bytes, and a Secret holds at most %d",
			len(packed), corev1.MaxSecretSize)
	default:
		return [][]byte{packed}, nil
	}
}

// Save stores a backup in place of any earlier one of that name.
func (b Backups) Save(ctx context.Context, name, labelValue string, data []byte) error {
	parts, err := b.parts(data)
	if err != nil {
		return err
	}
	var written []string
	for i, part := range parts {
		secretName := name
		if b.Split {
			secretName = fmt.Sprintf("%s.%04d", name, i)
		}
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: secretName, Labels: map[string]string{b.Label: labelValue}},
			Type:       b.Type,
			Data:       map[string][]byte{b.Key: part},
		}
		if err := b.put(ctx, secret); err != nil {
			return fmt.Errorf("save the backup in the Secret %s/%s: %w", b.Namespace, secretName, err)
		}
		written = append(written, secretName)
	}
	if !b.Split {
		return nil
	}
	return b.deleteExcept(ctx, name, written) // The earlier one may have been longer.
}

func (b Backups) put(ctx context.Context, secret *corev1.Secret) error {
	secrets := b.Client.Typed.CoreV1().Secrets(b.Namespace)
	_, err := secrets.Get(ctx, secret.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	case err == nil:
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

// Load returns every backup, by its name.
func (b Backups) Load(ctx context.Context) (map[string][]byte, error) {
	secrets, err := b.list(ctx)
	if err != nil {
		return nil, err
	}
	backups := map[string][]byte{}
	for _, secret := range secrets {
		name := b.nameOf(secret.Name)
		backups[name] = append(backups[name], secret.Data[b.Key]...)
	}
	for name, packed := range backups {
		if backups[name], err = gzipped.Unpack(bytes.NewReader(packed)); err != nil {
			return nil, fmt.Errorf("read the Secret %s/%s: %w", b.Namespace, name, err)
		}
	}
	return backups, nil
}

// Delete deletes a backup.
func (b Backups) Delete(ctx context.Context, name string) error {
	return b.deleteExcept(ctx, name, nil)
}

func (b Backups) deleteExcept(ctx context.Context, name string, kept []string) error {
	secrets, err := b.list(ctx)
	if err != nil {
		return err
	}
	for _, secret := range secrets {
		if b.nameOf(secret.Name) != name || slices.Contains(kept, secret.Name) {
			continue
		}
		err := b.Client.Typed.CoreV1().Secrets(b.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{})
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the Secret %s/%s: %w", b.Namespace, secret.Name, err)
		}
	}
	return nil
}

// list returns the Secrets sorted by name, which is the order of a backup's parts.
func (b Backups) list(ctx context.Context) ([]corev1.Secret, error) {
	list, err := b.Client.Typed.CoreV1().Secrets(b.Namespace).List(ctx, metav1.ListOptions{LabelSelector: b.Label})
	if err != nil {
		return nil, fmt.Errorf("list the backups: %w", err)
	}
	slices.SortFunc(list.Items, func(a, b corev1.Secret) int { return strings.Compare(a.Name, b.Name) })
	return list.Items, nil
}

func (b Backups) nameOf(secret string) string {
	dot := strings.LastIndex(secret, ".")
	if !b.Split || dot < 0 {
		return secret
	}
	return secret[:dot]
}
