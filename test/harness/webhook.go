package harness

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ServeWebhooks answers for an Operator's pods, at its Service's cluster IP and with the certificate in its Secret.
// It denies what is named "forbidden", and converts between spec.size in v1 and spec.count in v2.
func (e Extension) ServeWebhooks() (stop func()) {
	e.t.Helper()
	service := &corev1.Service{}
	Eventually(e.t, func(t *assert.CollectT) { Get(t, e.c, e.Name, e.Name+"-service", service) })
	listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", service.Spec.ClusterIP, WebhookPort))
	require.NoError(e.t, err)

	mux := http.NewServeMux()
	mux.HandleFunc("/validate", review(admit))
	mux.HandleFunc("/convert", review(convert))
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: Patience, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{GetCertificate: e.certificate, NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true},
	}
	server.SetKeepAlivesEnabled(false) // So that every call checks the certificate.
	go func() { _ = server.Serve(tls.NewListener(listener, server.TLSConfig)) }()
	stop = func() { _ = server.Close() }
	e.t.Cleanup(stop)
	return stop
}

func (e Extension) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	var secret corev1.Secret
	if err := e.c.Client.Get(context.Background(), client.ObjectKey{Namespace: e.Name, Name: e.Name + "-service-cert"}, &secret); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	return &pair, err
}

func review[Review any](answer func(*Review) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body Review
		err := json.NewDecoder(r.Body).Decode(&body)
		if err == nil {
			err = answer(&body)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body)
	}
}

func admit(review *admissionv1.AdmissionReview) error {
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: review.Request.Name != "forbidden", Result: &metav1.Status{Message: "that name is taken"},
	}
	return nil
}

func convert(review *apiextensionsv1.ConversionReview) error {
	review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	from, to := "size", "count"
	if strings.HasSuffix(review.Request.DesiredAPIVersion, "/v1") {
		from, to = to, from
	}
	for _, raw := range review.Request.Objects {
		var obj unstructured.Unstructured
		if err := obj.UnmarshalJSON(raw.Raw); err != nil {
			return err
		}
		obj.SetAPIVersion(review.Request.DesiredAPIVersion)
		if spec, ok := obj.Object["spec"].(map[string]any); ok && spec[from] != nil {
			spec[to] = spec[from]
			delete(spec, from)
		}
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: &obj})
	}
	return nil
}
