package rollout

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/certs"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/release"
)

// renewalsAnnotation rolls the pods at each renewal, since many operators read their certificate only when they start.
const renewalsAnnotation = "olmx.dev/certificate-renewals"

// withCertificates adds the serving Secrets, and a caBundle to everything that calls their Services.
func (e *Engine) withCertificates(ctx context.Context, rollout *Rollout, objects []manifest.Object) ([]manifest.Object, error) {
	rev := rollout.Revision
	if len(rev.Certificates) == 0 {
		return objects, nil
	}
	authority, err := e.authorities.Load(ctx, certs.SecretName(rev.Extension))
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, cert := range rev.Certificates {
		hosts = append(hosts, certs.Host(cert.Service, rev.Namespace))
		if _, issued := authority.Serving[hosts[len(hosts)-1]]; !issued {
			if err := e.inherit(ctx, authority, rev, cert); err != nil {
				return nil, err
			}
		}
	}
	if rollout.RenewAt, err = authority.Renew(rev.Extension, hosts, e.Clock.Now()); err != nil {
		return nil, err
	}
	rollout.authority = authority

	objects = slices.Clone(objects)
	for i, cert := range rev.Certificates {
		serving := authority.Serving[hosts[i]]
		if rollout.Expiry.IsZero() || serving.Expiry().Before(rollout.Expiry) {
			rollout.Expiry = serving.Expiry()
		}
		if objects, err = withCertificate(objects, rev, cert, serving, authority.Bundle()); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func withCertificate(objects []manifest.Object, rev *release.Revision, cert release.Certificate, serving certs.Serving, trusted []byte) (_ []manifest.Object, err error) {
	ref := cert.Ref(rev.Namespace)
	objects = slices.DeleteFunc(objects, func(obj manifest.Object) bool { return obj.ID() == ref.ID() })
	for i, obj := range objects {
		for _, path := range clientConfigs(obj, rev.Namespace, cert.Service) {
			if objects[i], err = objects[i].With(path+".caBundle", trusted); err != nil {
				return nil, err
			}
		}
		if serving.Renewals > 0 && obj.IsWorkload() && mounts(obj, cert.Secret) {
			if objects[i], err = withPodAnnotations(obj, map[string]string{renewalsAnnotation: strconv.Itoa(serving.Renewals)}); err != nil {
				return nil, err
			}
		}
	}
	secret, err := manifest.From(corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, Labels: manifest.OwnerLabels(rev.Extension)},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{corev1.TLSCertKey: serving.Cert, corev1.TLSPrivateKeyKey: serving.Key, "ca.crt": trusted},
	})
	return append(objects, secret), err
}

// clientConfigs returns the paths at which obj tells the API server to call a Service.
func clientConfigs(obj manifest.Object, namespace, service string) []string {
	var paths []string
	switch {
	case obj.Is(manifest.CRD):
		paths = []string{"spec.conversion.webhook.clientConfig"}
	case obj.Is(manifest.APIService):
		paths = []string{"spec"}
	case obj.Is(manifest.MutatingWebhooks, manifest.ValidatingWebhooks):
		for i := range obj.Get("webhooks.#").Int() {
			paths = append(paths, fmt.Sprintf("webhooks.%d.clientConfig", i))
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		called := obj.Get(path + ".service")
		return called.Get("namespace").Str != namespace || called.Get("name").Str != service
	})
}

func mounts(workload manifest.Object, secret string) bool {
	return slices.ContainsFunc(workload.Get("spec.template.spec.volumes.#.secret.secretName").Array(),
		func(name gjson.Result) bool { return name.Str == secret })
}

// inherit takes over a certificate that the pods serve already. The Secret is in a tenant's reach, so it counts only if
// the CA of a cluster-scoped object has signed it.
func (e *Engine) inherit(ctx context.Context, authority *certs.Authority, rev *release.Revision, cert release.Certificate) error {
	var secret corev1.Secret
	if found, err := e.Client.Get(ctx, cert.Ref(rev.Namespace), &secret); !found {
		return err
	}
	callers, err := e.callers(ctx, rev, cert)
	if err != nil {
		return err
	}
	var trusted []byte
	for _, caller := range callers {
		for _, path := range clientConfigs(caller, rev.Namespace, cert.Service) {
			bundle, _ := base64.StdEncoding.DecodeString(caller.Get(path + ".caBundle").Str) // The server has checked it.
			trusted = append(append(trusted, bundle...), '\n')
		}
	}
	serving := certs.KeyPair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
	authority.Inherit(certs.Host(cert.Service, rev.Namespace), serving, trusted, e.Clock.Now())
	return nil
}

// callers reads what may call a Service now: the revision's own objects, and webhook configurations that a migration
// has handed over under other names.
func (e *Engine) callers(ctx context.Context, rev *release.Revision, cert release.Certificate) (callers []manifest.Object, _ error) {
	for _, obj := range rev.Objects {
		if len(clientConfigs(obj, rev.Namespace, cert.Service)) == 0 {
			continue
		}
		var current manifest.Object
		if _, err := e.Client.Get(ctx, obj.Ref, &current); err != nil {
			return nil, err
		}
		callers = append(callers, current)
	}
	for _, kind := range []schema.GroupKind{manifest.MutatingWebhooks, manifest.ValidatingWebhooks} {
		resource, err := e.Client.Resource(ctx, kind.WithVersion("v1"))
		if err != nil {
			return nil, err
		}
		query := kube.Query{Resource: resource.GroupVersionResource, LabelSelector: labels.Set(manifest.OwnerLabels(rev.Extension)).String()}
		for current, err := range kube.List[manifest.Object](ctx, e.Client, query) {
			if err != nil {
				return nil, err
			}
			current.APIVersion, current.Kind = resource.GroupVersion().String(), kind.Kind // A list's items lack them.
			callers = append(callers, *current)
		}
	}
	return callers, nil
}
