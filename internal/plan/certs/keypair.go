package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"time"
)

// clockSkew backdates certificates, for an API server whose clock is behind.
const clockSkew = time.Hour

// KeyPair is a certificate and its private key, as PEM.
type KeyPair struct {
	Cert []byte `json:"cert"`
	Key  []byte `json:"key,omitempty"`
}

// Expiry returns the end of the certificate's life.
func (p KeyPair) Expiry() time.Time { return p.parsed().NotAfter }

// parsed returns an empty certificate for one that cannot be read. That has expired, and so is replaced.
func (p KeyPair) parsed() *x509.Certificate {
	if block, _ := pem.Decode(p.Cert); block != nil {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert
		}
	}
	return &x509.Certificate{}
}

func (p KeyPair) expired(now time.Time) bool { return !now.Before(p.Expiry()) }

func (p KeyPair) due() time.Time {
	cert := p.parsed()
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 3)
}

func (p KeyPair) trustedFrom() time.Time { return p.parsed().NotBefore.Add(clockSkew + trustDelay) }

func issueCA(name string, now time.Time) (KeyPair, error) {
	return sign(&x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"olmx"}, CommonName: name},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(caLife),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
}

func issueServing(host string, ca KeyPair, now time.Time) (KeyPair, error) {
	signer, err := tls.X509KeyPair(ca.Cert, ca.Key)
	if err != nil {
		return KeyPair{}, fmt.Errorf("read the CA: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"olmx"}},
		DNSNames:  []string{host, host + ".cluster.local", strings.TrimSuffix(host, ".svc")},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(servingLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if template.NotAfter.After(signer.Leaf.NotAfter) {
		template.NotAfter = signer.Leaf.NotAfter
	}
	return sign(template, &signer)
}

// sign makes a key and its certificate. Without a signer the certificate signs itself.
func sign(template *x509.Certificate, signer *tls.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, fmt.Errorf("generate a key: %w", err)
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return KeyPair{}, fmt.Errorf("sign a certificate: %w", err)
	}
	// OLMv0 wrote this encoding, so it is the one that every operator can read.
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return KeyPair{}, fmt.Errorf("encode a key: %w", err)
	}
	return KeyPair{Cert: encodeCert(cert), Key: pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})}, nil
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
