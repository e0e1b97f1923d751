package certs

import (
	"crypto/x509"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const host = "gate-service.gate.svc"

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func verifies(cert Serving, trusted []byte, now time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trusted)
	_, err := cert.parsed().Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now})
	return err
}

func TestOldAndNewAreTrustedAcrossEveryRenewal(t *testing.T) {
	var authority Authority
	next, err := authority.Renew("gate", []string{host}, start)
	require.NoError(t, err)
	assert.WithinDuration(t, start.Add(servingLife*2/3), next, clockSkew)

	for now := next; now.Before(start.AddDate(10, 0, 0)); now = next {
		oldCert, oldBundle := authority.Serving[host], authority.Bundle()
		authority.Changed = false
		_, err = authority.Renew("gate", []string{host}, now.Add(-time.Minute))
		require.NoError(t, err)
		require.Equal(t, oldCert, authority.Serving[host], "nothing is renewed early")

		next, err = authority.Renew("gate", []string{host}, now)
		require.NoError(t, err)
		require.True(t, next.After(now))
		// The Secret and the caBundle change one after the other, in any order.
		require.NoError(t, verifies(oldCert, authority.Bundle(), now))
		require.NoError(t, verifies(authority.Serving[host], oldBundle, now))
		require.LessOrEqual(t, len(authority.CAs), 2)
	}
	assert.Greater(t, authority.Serving[host].Renewals, 10)
}

func TestAnAuthorityRecoversFromYearsOfDowntime(t *testing.T) {
	var authority Authority
	for _, now := range []time.Time{start, start.AddDate(5, 0, 0)} {
		_, err := authority.Renew("gate", []string{host}, now)
		require.NoError(t, err)
		require.NoError(t, verifies(authority.Serving[host], authority.Bundle(), now))
	}
}

func TestOnlyATrustedCertificateIsInherited(t *testing.T) {
	var earlier, forger Authority
	for _, a := range []*Authority{&earlier, &forger} {
		_, err := a.Renew("other", []string{host}, start)
		require.NoError(t, err)
	}
	now := start.AddDate(0, 11, 0) // Past two thirds of its life.
	var heir Authority
	heir.Inherit(host, forger.Serving[host], earlier.Bundle(), now)
	heir.Inherit("another.gate.svc", earlier.Serving[host], earlier.Bundle(), now)
	require.Empty(t, heir.CAs)

	heir.Inherit(host, earlier.Serving[host], earlier.Bundle(), now)
	next, err := heir.Renew("gate", []string{host}, now)
	require.NoError(t, err)
	assert.Equal(t, earlier.Serving[host], heir.Serving[host], "it serves until the new CA is trusted")
	assert.Equal(t, now.Add(trustDelay), next)
	require.NoError(t, verifies(heir.Serving[host], heir.Bundle(), now))
}

// The sample's keys were made for this test, and have never protected anything.
func TestFormat1StaysReadable(t *testing.T) {
	data, err := os.ReadFile("testdata/format-1.json")
	require.NoError(t, err)
	authority, err := Decode(data)
	require.NoError(t, err)
	require.NoError(t, verifies(authority.Serving[host], authority.Bundle(), start))

	later := start.AddDate(0, 9, 0)
	trusted := authority.Bundle()
	_, err = authority.Renew("gate", []string{host}, later)
	require.NoError(t, err)
	assert.Equal(t, 1, authority.Serving[host].Renewals)
	require.NoError(t, verifies(authority.Serving[host], trusted, later), "the stored key still signs")

	_, err = Decode([]byte(`{"format": 2}`))
	assert.ErrorContains(t, err, "format 2")
}
