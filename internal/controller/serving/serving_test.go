package serving_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/controller/serving"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/sandbox"
)

const patience, tick = time.Minute, 20 * time.Millisecond

func TestTLSFlags(t *testing.T) {
	var certificate serving.Certificate
	config, err := certificate.TLSConfig("VersionTLS13", nil)
	require.NoError(t, err)
	assert.EqualValues(t, tls.VersionTLS13, config.MinVersion)
	for _, version := range []string{"1.3", "VersionTLS11"} {
		_, err = certificate.TLSConfig(version, nil)
		assert.ErrorContains(t, err, "must be VersionTLS12 or VersionTLS13")
	}
	_, err = certificate.TLSConfig("VersionTLS12", []string{"ROT13"})
	assert.ErrorContains(t, err, "ROT13")
}

func TestEndpoints(t *testing.T) {
	const allowed, other = tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	s := sandbox.New(t, sandbox.Options{APIServerOnly: true, ControllerArgs: []string{"--metrics-secure", "--tls-cipher-suites=" + tls.CipherSuiteName(allowed)}})
	published := func() *corev1.ConfigMap {
		found := &corev1.ConfigMap{}
		require.EventuallyWithT(t, func(check *assert.CollectT) {
			require.NoError(check, s.Client.Get(t.Context(), client.ObjectKey{Namespace: install.DefaultNamespace, Name: "olmx-ca"}, found))
			require.Contains(check, found.Data["ca.crt"], "BEGIN CERTIFICATE")
		}, patience, tick)
		return found
	}
	trust := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "olmx.olmx-system.svc"}
	require.True(t, trust.RootCAs.AppendCertsFromPEM([]byte(published().Data["ca.crt"])))
	get := func(t require.TestingT, url, token string) (int, string) {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		require.NoError(t, err)
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := (&http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}).RoundTrip(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(body)
	}

	t.Run("catalogs are served under the published CA", func(t *testing.T) {
		ref, err := image.NewClient(image.Options{}).PushCatalog(t.Context(), os.DirFS(fixtures.Project(t, "catalogs/catalog")), s.Registry+"/catalog:latest")
		require.NoError(t, err)
		require.NoError(t, s.Client.Create(t.Context(), &v1.ClusterCatalog{
			ObjectMeta: metav1.ObjectMeta{Name: "tls"},
			Spec:       v1.ClusterCatalogSpec{Source: v1.CatalogSource{Type: v1.SourceTypeImage, Image: &v1.CatalogImageSource{Ref: ref}}},
		}))
		require.EventuallyWithT(t, func(check *assert.CollectT) {
			_, body := get(check, "https://"+s.Controller.WebhookAddress+"/catalogs/tls/api/v1/all", "")
			assert.Contains(check, body, "hello-operator")
		}, patience, tick)
	})

	t.Run("the CA comes back after an edit or a deletion", func(t *testing.T) {
		before := published()
		edited := before.DeepCopy()
		edited.Data["ca.crt"] = "edited"
		require.NoError(t, s.Client.Update(t.Context(), edited))
		assert.Equal(t, before.Data, published().Data)
		require.NoError(t, s.Client.Delete(t.Context(), before))
		assert.Equal(t, before.Data, published().Data)
	})

	t.Run("metrics need a token that RBAC allows", func(t *testing.T) {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "stranger"}}
		require.NoError(t, s.Client.Create(t.Context(), account))
		stranger := &authenticationv1.TokenRequest{}
		require.NoError(t, s.Client.SubResource("token").Create(t.Context(), account, stranger))
		for token, want := range map[string]int{
			"": http.StatusUnauthorized, "made-up": http.StatusUnauthorized, stranger.Status.Token: http.StatusForbidden, s.Config.BearerToken: http.StatusOK,
		} {
			code, _ := get(t, "https://"+s.Controller.MetricsAddress+"/metrics", token)
			assert.Equal(t, want, code)
		}
	})

	t.Run("only the named cipher suites are taken", func(t *testing.T) {
		for _, address := range []string{s.Controller.WebhookAddress, s.Controller.MetricsAddress} {
			for suite, taken := range map[uint16]bool{allowed: true, other: false} {
				config := trust.Clone()
				config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{suite}
				conn, err := tls.Dial("tcp", address, config)
				if assert.Equal(t, taken, err == nil, "%s: %v", tls.CipherSuiteName(suite), err) && taken {
					assert.NoError(t, conn.Close())
				}
			}
		}
	})
}
