package admission

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/cluster/observe"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/plan/certs"
	"olmx.dev/olmx/internal/plan/live"
)

const (
	authoritySecret = "olmx-admission-ca"
	retryDelay      = time.Second
)

var errNoCertificate = errors.New("the admission certificate is not loaded yet")

// certificate keeps the server's certificate fresh and trusted. Every replica runs one: where two write at once, the
// loser reads what the winner has saved.
type certificate struct {
	client    *kube.Client
	namespace string
	store     *ledger.Ledger
	current   atomic.Pointer[tls.Certificate]
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*certificate) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (c *certificate) Start(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	configurations := admissionv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations")
	go observe.Watch(ctx, c.client, configurations, "", metav1.ListOptions{FieldSelector: "metadata.name=" + install.AdmissionName}, func(_, _ *live.Object) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	for {
		delay := retryDelay
		if next, err := c.refresh(ctx); err == nil {
			delay = min(time.Until(next), time.Hour)
		} else if ctx.Err() == nil {
			ctrl.Log.Error(err, "Cannot refresh the admission certificate")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(delay):
		}
	}
}

func (c *certificate) refresh(ctx context.Context) (time.Time, error) {
	authority, err := c.store.Authority(ctx, authoritySecret)
	if err != nil {
		return time.Time{}, err
	}
	host := certs.Host(install.ServiceName, c.namespace)
	next, err := authority.Renew("admission", []string{host}, time.Now())
	if err == nil {
		err = c.store.SaveAuthority(ctx, authoritySecret, authority)
	}
	if err == nil {
		err = c.trust(ctx, authority.Bundle())
	}
	if err != nil {
		return time.Time{}, err
	}
	pair, err := tls.X509KeyPair(authority.Serving[host].Cert, authority.Serving[host].Key)
	if err == nil {
		c.current.Store(&pair)
	}
	return next, err
}

// trust sets the caBundle of each webhook. It does not bring back a configuration that an admin has deleted.
func (c *certificate) trust(ctx context.Context, bundle []byte) error {
	ref := manifest.Ref{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: manifest.ValidatingWebhooks.Kind, Name: install.AdmissionName}
	var current admissionv1.ValidatingWebhookConfiguration
	if found, err := c.client.Get(ctx, ref, &current); !found {
		return err
	}
	type trusting struct {
		Name         string                          `json:"name"`
		ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
	}
	var webhooks []trusting
	upToDate := true
	for _, webhook := range current.Webhooks {
		webhooks = append(webhooks, trusting{webhook.Name, admissionv1.WebhookClientConfig{CABundle: bundle}})
		upToDate = upToDate && bytes.Equal(webhook.ClientConfig.CABundle, bundle)
	}
	if upToDate {
		return nil
	}
	obj, err := manifest.Object{Ref: ref}.With("webhooks", webhooks)
	if err == nil {
		_, err = c.client.Apply(ctx, obj, kube.ApplyOptions{UID: current.UID, MetadataOnly: true})
	}
	return err
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := c.current.Load(); current != nil {
		return current, nil
	}
	return nil, errNoCertificate
}

func (c *certificate) ready(*http.Request) error {
	_, err := c.get(nil)
	return err
}
