package plan

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/certs"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/release"
)

// renewalsAnnotation rolls the pods at each renewal, since many operators read their certificate only when they start.
const renewalsAnnotation = "olmx.dev/certificate-renewals"

// addCertificates adds the serving Secrets, and a caBundle to everything that calls their Services.
func (p *planner) addCertificates() (err error) {
	rev := p.Revision
	if len(rev.Certificates) == 0 {
		return nil
	}
	p.Authority = p.seen.Authority.Clone()
	if !p.seen.Identity.ReplacesOLMv1() {
		p.Authority.Algorithm = certs.RSA // So that the operator can go to OLMv1 with its certificate.
	}
	var hosts []string
	for i, cert := range rev.Certificates {
		hosts = append(hosts, certs.Host(cert.Service, rev.Namespace))
		if p.servesCertManagers(cert, hosts[i]) {
			delete(p.Authority.Serving, hosts[i]) // It is from before cert-manager took over.
		}
		if _, issued := p.Authority.Serving[hosts[i]]; !issued {
			p.inherit(cert, hosts[i])
		}
	}
	if p.RenewAt, err = p.Authority.Renew(rev.Extension, hosts, p.now); err != nil {
		return err
	}
	for i, cert := range rev.Certificates {
		serving := p.Authority.Serving[hosts[i]]
		if p.Expiry.IsZero() || serving.Expiry().Before(p.Expiry) {
			p.Expiry = serving.Expiry()
		}
		if p.objects, err = p.withCertificate(cert, serving, p.Authority.Bundle()); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) withCertificate(
	cert release.Certificate, serving certs.Serving, trusted []byte,
) (_ []manifest.Object, err error) {
	objects, rev := p.objects, p.Revision
	ref := cert.Ref(rev.Namespace)
	objects = slices.DeleteFunc(objects, func(obj manifest.Object) bool { return obj.ID() == ref.ID() })
	for i, obj := range objects {
		for _, path := range clientConfigs(obj, rev.Namespace, cert.Service) {
			if objects[i], err = objects[i].With(path+".caBundle", trusted); err != nil {
				return nil, err
			}
		}
		if serving.Renewals > 0 && obj.IsWorkload() && mounts(obj, cert.Secret) {
			objects[i], err = withPodAnnotations(obj, map[string]string{renewalsAnnotation: strconv.Itoa(serving.Renewals)})
			if err != nil {
				return nil, err
			}
		}
	}
	secret, err := manifest.From(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: ref.Namespace, Name: ref.Name,
			Labels: labels.Merge(rev.CommonLabels, p.seen.Identity.OwnerLabels(rev.Extension)),
		},
		Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{
			corev1.TLSCertKey: serving.Cert, corev1.TLSPrivateKeyKey: serving.Key, "ca.crt": trusted,
			manifest.OLMv0CAKey: trusted,
		},
	})
	return append(objects, secret), err
}

// changesOnlyCAs reports whether an object differs in nothing but its caBundles, as it does once the CA's key is lost.
func (p *Plan) changesOnlyCAs(change Change) bool {
	var paths []string
	for _, cert := range p.Revision.Certificates {
		paths = append(paths, clientConfigs(change.Object, p.Revision.Namespace, cert.Service)...)
	}
	obj := change.Object.WithAnnotations(map[string]string{live.StampAnnotation: change.Live.Stamp})
	for _, path := range paths {
		var err error
		obj, err = obj.With(path+".caBundle", change.Live.Get(path+".caBundle").Str)
		if err != nil {
			return false
		}
	}
	return len(paths) > 0 && change.Live.HasValuesOf(obj)
}

// clientConfigs returns the paths at which obj tells the API server to call a Service.
func clientConfigs(obj manifest.Object, namespace, service string) []string {
	var paths []string
	switch {
	case obj.Is(manifest.CRD) && bytes.Contains(obj.Body, []byte(`"clientConfig"`)): // Get would parse all of it.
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

// caller is one place where a live object tells the API server to call a Service.
type caller struct {
	manifest.Object
	// trusted is its caBundle.
	trusted []byte
}

// callersOf finds them among the cluster-scoped objects that were read whole.
func (p *planner) callersOf(service string) (callers []caller) {
	for _, current := range p.seen.All() {
		if current.Namespace != "" || current.JSON == nil {
			continue
		}
		obj, _ := manifest.Parse(current.JSON) // The server wrote it.
		obj.Ref = current.Ref
		for _, path := range clientConfigs(obj, p.Revision.Namespace, service) {
			trusted, _ := base64.StdEncoding.DecodeString(obj.Get(path + ".caBundle").Str) // The server has checked it.
			callers = append(callers, caller{obj, trusted})
		}
	}
	return callers
}

// joinCAs adds to a PEM bundle the certificates that it lacks.
func joinCAs(bundle, more []byte) []byte {
	for block, rest := pem.Decode(more); block != nil; block, rest = pem.Decode(rest) {
		if ca := pem.EncodeToMemory(block); !bytes.Contains(bundle, ca) {
			bundle = append(bundle, ca...)
		}
	}
	return bundle
}

// servesCertManagers reports whether a Secret that olmx takes back from cert-manager holds another certificate than
// the one that olmx remembers.
func (p *planner) servesCertManagers(cert release.Certificate, host string) bool {
	ref := cert.Ref(p.Revision.Namespace)
	current := p.seen.Get(ref)
	if current == nil || !p.wasManaged(ref) {
		return false
	}
	return current.Get(`data.tls\.crt`).Str != base64.StdEncoding.EncodeToString(p.Authority.Serving[host].Cert)
}

const secretVolumes = "spec.template.spec.volumes.#.secret.secretName"

func mounts(workload manifest.Object, secret string) bool {
	return slices.ContainsFunc(workload.Get(secretVolumes).Array(),
		func(name gjson.Result) bool { return name.Str == secret })
}

// inherit takes over a certificate that the pods serve already. The Secret is in a tenant's reach, so it counts only if
// the CA of a cluster-scoped object has signed it. Where it does not, the pods get a new one, and must roll.
func (p *planner) inherit(cert release.Certificate, host string) {
	var (
		trusted  []byte
		running  bool
		renewals int
	)
	for _, c := range p.callersOf(cert.Service) {
		trusted = joinCAs(trusted, c.trusted)
	}
	for _, current := range p.seen.All() {
		obj, _ := manifest.Parse(current.JSON) // What was read without its body mounts nothing.
		obj.Ref = current.Ref
		if obj.IsWorkload() && mounts(obj, cert.Secret) {
			running, renewals = true, max(renewals, renewalsOf(current))
		}
	}
	var secret corev1.Secret
	if current := p.seen.Get(cert.Ref(p.Revision.Namespace)); current != nil {
		_ = current.Into(&secret) // Without its body there is nothing to inherit.
	}
	serving := certs.Serving{
		KeyPair:  certs.KeyPair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]},
		Renewals: renewals,
	}
	if !p.Authority.Inherit(host, serving, trusted, p.now) && running {
		p.Authority.Replace(host, renewals, trusted)
		p.Events = append(p.Events, Event{
			"CertificateReplaced", "the serving certificate of " + host + " and its CA were lost; the pods roll to a new one",
		})
	}
}

func renewalsOf(workload *live.Object) int {
	return int(workload.Get(podAnnotations).Map()[renewalsAnnotation].Int())
}
