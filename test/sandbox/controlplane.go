package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// AdminUser is the user of Sandbox.Config, as Writes knows it.
const AdminUser = "admin"

// The files of the state directory.
const (
	servingCertFile   = "serving.crt"
	servingKeyFile    = "serving.key"
	accountKeyFile    = "service-accounts.key"
	tokensFile        = "tokens.csv"
	managerKubeconfig = "kube-controller-manager.kubeconfig"
	auditPolicyFile   = "audit-policy.yaml"
)

// With no kubelet to report on the Nodes, the node lifecycle controllers would evict every pod, so they stay off.
var kubeControllers = []string{
	"clusterrole-aggregation", "daemonset", "deployment", "disruption", "endpoint", "endpointslice", "garbagecollector",
	"job", "namespace", "pvc-protection", "replicaset", "resourcequota", "root-ca-cert-publisher", "serviceaccount",
	"serviceaccount-token", "statefulset",
}

func (s *Sandbox) startAPIServer(ctx context.Context) error {
	var etcdClients, etcdPeers, address string
	if err := freeAddresses(&etcdClients, &etcdPeers, &address); err != nil {
		return err
	}
	etcd, err := startProcess(s.path("etcd.log"), filepath.Join(s.assets, "etcd"),
		"--data-dir="+s.path(stateDir, "etcd"),
		"--listen-client-urls=http://"+etcdClients,
		"--advertise-client-urls=http://"+etcdClients,
		"--listen-peer-urls=http://"+etcdPeers,
		"--unsafe-no-fsync",
		"--heartbeat-interval=10",
		"--election-timeout=100",
	)
	if err != nil {
		return err
	}
	s.onStop(etcd.kill)
	if err := s.writeCredentials("https://" + address); err != nil {
		return err
	}
	if err := s.connect(); err != nil {
		return err
	}
	// An API server that finds no etcd backs off for a second.
	err = etcd.waitUntil(ctx, func(ctx context.Context) error { return getOK(ctx, "http://"+etcdClients+"/health") })
	if err != nil {
		return err
	}

	_, port, _ := net.SplitHostPort(address)
	command := []string{
		filepath.Join(s.assets, "kube-apiserver"),
		"--etcd-servers=http://" + etcdClients,
		"--secure-port=" + port,
		// Cluster IPs on loopback keep webhook calls on this machine, where a test can answer them.
		"--service-cluster-ip-range=127.100.0.0/16",
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--tls-cert-file=" + s.path(stateDir, servingCertFile),
		"--tls-private-key-file=" + s.path(stateDir, servingKeyFile),
		"--token-auth-file=" + s.path(stateDir, tokensFile),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + s.path(stateDir, accountKeyFile),
		"--service-account-signing-key-file=" + s.path(stateDir, accountKeyFile),
		"--allow-privileged",
		"--disable-admission-plugins=" + s.disabledAdmission(),
	}
	if s.opts.Audit {
		flags, err := s.auditFlags()
		if err != nil {
			return err
		}
		command = append(command, flags...)
	}
	s.onStop(func() {
		if s.apiServer != nil {
			s.apiServer.kill()
		}
	})
	return s.runAPIServer(ctx, command)
}

// disabledAdmission names the plugins that wait for a controller that the sandbox does not run.
func (s *Sandbox) disabledAdmission() string {
	if s.opts.APIServerOnly {
		return "TaintNodesByCondition,ServiceAccount"
	}
	return "TaintNodesByCondition"
}

func (s *Sandbox) runAPIServer(ctx context.Context, command []string) (err error) {
	if s.apiServer, err = startProcess(s.path("kube-apiserver.log"), command...); err != nil {
		return err
	}
	return s.apiServer.waitUntil(ctx, func(ctx context.Context) error {
		if err := s.Clientset.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		_, err := s.Clientset.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// RestartAPIServer kills the API server, and returns once a new one is ready at the same address.
func (s *Sandbox) RestartAPIServer(ctx context.Context) error {
	s.apiServer.kill()
	return s.runAPIServer(ctx, s.apiServer.cmd.Args)
}

func (s *Sandbox) writeCredentials(server string) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	adminToken, managerToken := rand.Text(), rand.Text()
	s.simulatorToken = rand.Text()
	tokens := fmt.Sprintf("%s,%s,1,system:masters\n%s,system:kube-controller-manager,2,system:masters\n%s,pod-simulator,3,system:masters\n",
		adminToken, AdminUser, managerToken, s.simulatorToken)

	s.Config = &rest.Config{Host: server, BearerToken: adminToken, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}, QPS: -1}
	s.Kubeconfig = s.path("kubeconfig")
	return errors.Join(
		os.WriteFile(s.path(stateDir, servingCertFile), certificate, 0o600),
		os.WriteFile(s.path(stateDir, servingKeyFile), key, 0o600),
		os.WriteFile(s.path(stateDir, accountKeyFile), accountKey, 0o600),
		os.WriteFile(s.path(stateDir, tokensFile), []byte(tokens), 0o600),
		s.writeKubeconfig(s.path(stateDir, managerKubeconfig), managerToken),
		s.writeKubeconfig(s.Kubeconfig, adminToken),
	)
}

func (s *Sandbox) writeKubeconfig(path, token string) error {
	const name = "sandbox"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: s.Config.Host, CertificateAuthorityData: s.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

func (s *Sandbox) configWithToken(token string) *rest.Config {
	config := rest.CopyConfig(s.Config)
	config.BearerToken = token
	return config
}

func (s *Sandbox) startControllerManager() (err error) {
	binary := filepath.Join(s.assets, "kube-controller-manager")
	if !exists(binary) {
		return fmt.Errorf("%s has no kube-controller-manager, so no Deployment would get pods: install micromamba and "+
			"remove that directory, or set KUBEBUILDER_ASSETS to one that has it", s.assets)
	}
	s.controllerManager, err = startProcess(s.path("kube-controller-manager.log"), binary,
		"--kubeconfig="+s.path(stateDir, managerKubeconfig),
		"--controllers="+strings.Join(kubeControllers, ","),
		"--service-account-private-key-file="+s.path(stateDir, accountKeyFile),
		"--root-ca-file="+s.path(stateDir, servingCertFile),
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=1000",
		"--kube-api-burst=2000",
	)
	if err != nil {
		return err
	}
	s.onStop(s.controllerManager.kill)
	return nil
}

func (s *Sandbox) waitForControllerManager(ctx context.Context) error {
	return s.controllerManager.waitUntil(ctx, func(ctx context.Context) error {
		_, err := s.Clientset.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}
