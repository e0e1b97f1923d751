package keyless_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/signature"
	"olmx.dev/olmx/internal/content/signature/keyless"
)

type object = map[string]any

var (
	sum    = fmt.Sprintf("%x", sha256.Sum256([]byte("an image")))
	vendor = v1.Identity{Issuer: "https://issuer.example.com", Subject: "release@example.com"}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func rootOf(authority *ca.VirtualSigstore) map[string]string {
	logs := authority.RekorLogs()
	for id, log := range logs {
		log.ID = must(hex.DecodeString(id)) // The test authority has it as text.
	}
	trusted := must(root.NewTrustedRoot(root.TrustedRootMediaType01, authority.FulcioCertificateAuthorities(), nil, authority.TimestampingAuthorities(), logs))
	return map[string]string{keyless.Key: string(must(trusted.MarshalJSON()))}
}

// sigTag has a log entry of that time, as cosign writes it.
func sigTag(authority *ca.VirtualSigstore, at time.Time) signature.Signature {
	payload := fmt.Appendf(nil, `{"critical":{"image":{"docker-manifest-digest":"sha256:%s"},"type":"cosign container image signature"}}`, sum)
	signed := must(authority.SignAtTime(vendor.Subject, vendor.Issuer, payload, at))
	entry := must(signed.TlogEntries())[0]
	logged := tlog.RekorPayload{Body: entry.Body(), IntegratedTime: at.Unix(), LogIndex: entry.LogIndex(), LogID: must(authority.RekorLogID())}
	return signature.Signature{Payload: payload, Annotations: map[string]string{
		signature.Annotation:              base64.StdEncoding.EncodeToString(must(signed.SignatureContent()).Signature()),
		"dev.sigstore.cosign/certificate": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(signed.VerificationContent()).Certificate().Raw})),
		"dev.sigstore.cosign/bundle":      string(must(json.Marshal(object{"SignedEntryTimestamp": must(authority.RekorSignPayload(logged)), "Payload": logged}))),
	}}
}

func referrer(authority *ca.VirtualSigstore, stamped bool) signature.Signature {
	signed := must(authority.Attest(vendor.Subject, vendor.Issuer, must(json.Marshal(object{
		"_type": "https://in-toto.io/Statement/v1", "predicateType": signature.PredicateType, "predicate": object{},
		"subject": []object{{"digest": object{"sha256": sum}}},
	}))))
	material := object{"certificate": object{"rawBytes": must(signed.VerificationContent()).Certificate().Raw}}
	if stamped {
		material["timestampVerificationData"] = object{"rfc3161Timestamps": []object{{"signedTimestamp": must(signed.Timestamps())[0]}}}
	}
	return signature.Signature{Bundle: must(json.Marshal(object{
		"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "verificationMaterial": material,
		"dsseEnvelope": must(signed.SignatureContent()).EnvelopeContent().RawEnvelope(),
	}))}
}

func TestIdentities(t *testing.T) {
	authority, stranger := must(ca.NewVirtualSigstore()), must(ca.NewVirtualSigstore())
	trusted, soon := rootOf(authority), time.Now().Add(time.Minute)
	changed := sigTag(authority, soon)
	changed.Payload = append(changed.Payload, ' ')
	for name, test := range map[string]struct {
		signature signature.Signature
		identity  v1.Identity
		root      map[string]string
		want      string
	}{
		"the tag":           {sigTag(authority, soon), vendor, trusted, ""},
		"a referrer":        {referrer(authority, true), vendor, trusted, ""},
		"another key name":  {referrer(authority, true), vendor, map[string]string{"root.json": trusted[keyless.Key]}, ""},
		"another subject":   {referrer(authority, true), v1.Identity{Issuer: vendor.Issuer, Subject: ".*"}, trusted, `got "release@example.com"`},
		"another issuer":    {sigTag(authority, soon), v1.Identity{Issuer: "https://example.com", Subject: vendor.Subject}, trusted, "issuer"},
		"another authority": {referrer(stranger, true), vendor, trusted, "timestamps"},
		"another log":       {sigTag(stranger, soon), vendor, trusted, "log"},
		"no time":           {referrer(authority, false), vendor, trusted, "timestamps"},
		"after its expiry":  {sigTag(authority, time.Now().Add(30*time.Minute)), vendor, trusted, "certificate"},
		"a changed payload": {changed, vendor, trusted, "no signature of it is by"},
		"no root":           {referrer(authority, true), vendor, nil, "needs the ConfigMap olmx-trusted-root"},
		"a broken root":     {referrer(authority, true), vendor, map[string]string{keyless.Key: "{"}, "holds no trusted root"},
	} {
		t.Run(name, func(t *testing.T) {
			policy := &v1.Verification{Identities: []v1.Identity{test.identity}}
			signer, err := signature.Check(policy, "sha256:"+sum, []signature.Signature{test.signature}, func() (signature.Authority, error) {
				return keyless.NewAuthority(test.root)
			})
			if test.want != "" {
				require.ErrorIs(t, err, signature.ErrUntrusted)
				assert.ErrorContains(t, err, test.want)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, `identity "release@example.com" of "https://issuer.example.com"`, signer)
			assert.True(t, signature.Accepts(policy, signer))
		})
	}
}
