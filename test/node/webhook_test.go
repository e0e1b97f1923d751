package node

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/test/harness"
)

// hooked returns an operator that the API server must call for each write: to admit it, and to convert it.
func hooked(t *testing.T, prefix string) *harness.Operator {
	operator := cluster.SampleOperator(unique(t, prefix), "1.0.0").Converting("v2")
	return operator.WithAdmission(operator.Group(), "widgets")
}

func TestACertificateIsRenewedUnderCalls(t *testing.T) {
	t.Parallel()
	operator := hooked(t, "renew")
	ext := cluster.Install(t, operator)
	createAnswered(t, operator, "read")
	served := func() []byte {
		return harness.Get(t, cluster, ext.Name, ext.Name+"-service-cert", &corev1.Secret{}).Data[corev1.TLSCertKey]
	}
	first := served()

	stop := harness.Throughout(t, func() error {
		time.Sleep(50 * time.Millisecond)
		return admits(operator)
	})
	replacesPods(t, ext.Name, func() {
		ageCertificates(t, ext.Name, 300*24*time.Hour)
		// The controller's timer is still set by the old dates.
		ext.Edit(harness.Annotation("example.com/aged", "true"))
	})
	stop()
	assert.NotEqual(t, first, served())
	assert.EqualValues(t, 1, ext.Ready().Status.Install.Revision)
}

// ageCertificates signs an extension's stored CA and certificates anew, with the same keys and earlier dates.
func ageCertificates(t *testing.T, extension string, age time.Duration) {
	type keyPair struct {
		Cert []byte `json:"cert"`
		Key  []byte `json:"key"`
	}
	var stored struct {
		Format  int                 `json:"format"`
		CAs     []*keyPair          `json:"cas"`
		Serving map[string]*keyPair `json:"serving"`
	}
	secret := harness.Get(t, cluster, install.DefaultNamespace, "olmx-ca."+extension, &corev1.Secret{})
	require.NoError(t, json.Unmarshal(secret.Data["authority.json"], &stored))
	ca, err := tls.X509KeyPair(stored.CAs[0].Cert, stored.CAs[0].Key)
	require.NoError(t, err)
	backdate := func(pair *keyPair) {
		parsed, err := tls.X509KeyPair(pair.Cert, pair.Key)
		require.NoError(t, err)
		leaf := parsed.Leaf
		leaf.NotBefore, leaf.NotAfter = leaf.NotBefore.Add(-age), leaf.NotAfter.Add(-age)
		der, err := x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey)
		require.NoError(t, err)
		pair.Cert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	backdate(stored.CAs[0])
	for _, pair := range stored.Serving {
		backdate(pair)
	}
	secret.Data["authority.json"], err = json.Marshal(stored)
	require.NoError(t, err)
	require.NoError(t, cluster.Client.Update(ctx, secret))
}

func TestAnAPIServiceAnswers(t *testing.T) {
	t.Parallel()
	operator := cluster.SampleOperator(unique(t, "aggregated"), "1.0.0").WithAPIService()
	ext := cluster.Install(t, operator)
	read := func() (string, error) {
		body, err := cluster.Clientset.RESTClient().Get().AbsPath("/apis/reports." + operator.Group() + "/v1/reports/daily").DoRaw(ctx)
		return string(body), err
	}
	harness.Eventually(t, func(t *assert.CollectT) {
		report, err := read()
		require.NoError(t, err)
		assert.Contains(t, report, `"name":"daily"`)
	})

	ext.Delete()
	harness.Eventually(t, func(t *assert.CollectT) {
		_, err := read()
		assert.True(t, apierrors.IsNotFound(err), "%v", err)
	})
}

func TestAWebhookAnswersAsSoonAsItsExtensionIsReady(t *testing.T) {
	t.Parallel()
	operator := hooked(t, "prompt")
	operator.Container().ReadinessProbe = nil // So its pod is ready before it listens.
	cluster.Install(t, operator)
	assert.NoError(t, admits(operator))
}

func TestPodsRollWhenTheirCertificateAndItsCAAreLost(t *testing.T) {
	t.Parallel()
	operator := hooked(t, "lost")
	ext := cluster.Install(t, operator)
	ext.Edit(harness.Annotation(v1.AnnotationPaused, "true")).Says(v1.ReasonPaused)
	cluster.Kubectl(t, "-n", install.DefaultNamespace, "delete", "secret", "olmx-ca."+ext.Name)
	cluster.Kubectl(t, "-n", ext.Name, "delete", "secret", ext.Name+"-service-cert")
	replacesPods(t, ext.Name, func() { ext.Edit(harness.Annotation(v1.AnnotationPaused, "false")) })
	assert.Contains(t, ext.Tells("CertificateReplaced"), "the pods roll")
	ext.Ready()
	harness.Eventually(t, func(t *assert.CollectT) { assert.NoError(t, admits(operator)) })
}
