package certs

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	format     = 1
	secretType = "olmx.dev/authority"
	secretKey  = "authority.json"
)

// Store keeps each Authority in a Secret of the controller's namespace, out of the reach of tenants.
type Store struct {
	Secrets corev1client.SecretInterface
}

// SecretName returns the name of the Secret with an extension's Authority.
func SecretName(extension string) string { return "olmx-ca." + extension }

// Load returns the Authority in the named Secret, or an empty one.
func (s Store) Load(ctx context.Context, name string) (*Authority, error) {
	secret, err := s.Secrets.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &Authority{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", name, err)
	}
	authority, err := decode(secret.Data[secretKey])
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", name, err)
	}
	authority.resourceVersion = secret.ResourceVersion
	return authority, nil
}

func decode(data []byte) (*Authority, error) {
	var authority Authority
	if err := json.Unmarshal(data, &authority); err != nil {
		return nil, fmt.Errorf("it is damaged; delete it, and olmx makes a new CA: %w", err)
	}
	if authority.Format > format {
		return nil, fmt.Errorf("it has format %d, and this olmx reads up to %d", authority.Format, format)
	}
	return &authority, nil
}

// Save stores an Authority if it has changed. It fails if someone else has saved one since it was loaded.
func (s Store) Save(ctx context.Context, name string, authority *Authority) error {
	if !authority.changed {
		return nil
	}
	authority.Format = format
	data, err := json.Marshal(authority)
	if err != nil {
		return fmt.Errorf("encode the Secret %s: %w", name, err)
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: authority.resourceVersion},
		Type:       secretType,
		Data:       map[string][]byte{secretKey: data},
	}
	if authority.resourceVersion == "" {
		secret, err = s.Secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		secret, err = s.Secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("save the Secret %s: %w", name, err)
	}
	authority.changed, authority.resourceVersion = false, secret.ResourceVersion
	return nil
}

// Delete removes the named Secret, if there is one.
func (s Store) Delete(ctx context.Context, name string) error {
	if err := s.Secrets.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the Secret %s: %w", name, err)
	}
	return nil
}
