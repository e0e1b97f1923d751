package rollout

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	keySecret = "olmx-hash-key"
	keyField  = "v1"
)

// hashKey keys the hashes of secret values that olmx puts into annotations. A new key rolls every pod that has such a
// hash, so it is stored before its first use, and stored again if it is deleted.
type hashKey struct {
	secrets corev1client.SecretInterface

	mu     sync.Mutex
	value  []byte
	stored bool
}

func (k *hashKey) get(ctx context.Context) ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.value != nil {
		return k.value, nil
	}
	switch secret, err := k.secrets.Get(ctx, keySecret, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		k.value = []byte(rand.Text())
	case err != nil:
		return nil, fmt.Errorf("read the Secret %s: %w", keySecret, err)
	case len(secret.Data[keyField]) == 0:
		return nil, fmt.Errorf("the Secret %s has no key %s; delete it, and olmx makes a new one", keySecret, keyField)
	default:
		k.value, k.stored = secret.Data[keyField], true
	}
	return k.value, nil
}

func (k *hashKey) store(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.value == nil {
		return fmt.Errorf("the Secret %s has changed", keySecret)
	}
	if k.stored {
		return nil
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: keySecret}, Immutable: new(true), Data: map[string][]byte{keyField: k.value}}
	_, err := k.secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		k.value = nil // Someone has restored one. The next plan uses it.
	}
	if err != nil {
		return fmt.Errorf("create the Secret %s: %w", keySecret, err)
	}
	k.stored = true
	return nil
}

func (k *hashKey) lost() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stored = false
}
