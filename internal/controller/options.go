package controller

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"olmx.dev/olmx/internal/install"
)

// Options are the controller's flags.
type Options struct {
	Namespace    string
	CertProvider string
	CacheDir     string
	LeaderElect  bool

	RegistryCADir      string
	RegistryMirrors    []string
	InsecureRegistries []string
	PrivateRedirects   []string

	MetricsAddress, HealthAddress, CatalogAddress, WebhookAddress string
	CatalogBaseURL, ProfileAddress                                string

	MetricsSecure   bool
	TLSMinVersion   string
	TLSCipherSuites []string
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	port := func(number int) string { return fmt.Sprintf(":%d", number) }
	flags.StringVar(&o.Namespace, "namespace", install.DefaultNamespace, "the controller's own namespace, which holds the ledger, keys and pull secrets")
	flags.StringVar(&o.CertProvider, "cert-provider", "olmx", "who issues the certificates of operators' webhooks: olmx or cert-manager")
	flags.StringVar(&o.CacheDir, "cache-dir", filepath.Join(os.TempDir(), "olmx-controller"), "where to keep pulled images; safe to delete")
	flags.BoolVar(&o.LeaderElect, "leader-elect", true, "let only one replica write at a time")
	flags.StringVar(&o.RegistryCADir, "registry-ca-dir", "", "a directory of PEM certificates to trust for registries, beside the system's")
	flags.StringArrayVar(&o.RegistryMirrors, "registry-mirror", nil, "pull FROM=TO instead; repeatable, and the longest prefix wins")
	flags.StringSliceVar(&o.InsecureRegistries, "insecure-registry", nil, "a registry host that may be reached by plain HTTP; repeatable")
	flags.StringSliceVar(&o.PrivateRedirects, "allow-private-redirect", nil, "a registry host that may redirect downloads to a private address; repeatable")
	flags.StringVar(&o.MetricsAddress, "metrics-bind-address", port(install.MetricsPort), "where to serve /metrics; 0 for nowhere")
	flags.StringVar(&o.HealthAddress, "health-probe-bind-address", port(install.HealthPort), "where to serve /healthz and /readyz; 0 for nowhere")
	flags.StringVar(&o.CatalogAddress, "catalog-bind-address", port(install.CatalogPort), "where to serve catalogs by plain HTTP")
	flags.StringVar(&o.WebhookAddress, "webhook-bind-address", port(install.WebhookPort), "where to serve admission and catalogs by TLS")
	flags.BoolVar(&o.MetricsSecure, "metrics-secure", false, "serve /metrics by TLS, and only to those whom RBAC lets get it")
	flags.StringVar(&o.TLSMinVersion, "tls-min-version", "VersionTLS12", "the oldest TLS that is served: VersionTLS12 or VersionTLS13")
	flags.StringSliceVar(&o.TLSCipherSuites, "tls-cipher-suites", nil, "the cipher suites of TLS 1.2, by their IANA names (default: Go's)")
	flags.StringVar(&o.ProfileAddress, "pprof-bind-address", "0", "where to serve Go's profiles, to anyone who can connect; 0 for nowhere")
	flags.StringVar(&o.CatalogBaseURL, "catalog-base-url", "", "where clients reach the catalogs (default: olmx's Service)")
}
