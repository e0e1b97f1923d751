package keyless_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/signature"
	"olmx.dev/olmx/internal/content/signature/keyless"
	"olmx.dev/olmx/test/authority"
)

func TestIdentities(t *testing.T) {
	own, stranger, vendor, digest := authority.New(), authority.New(), authority.Vendor, "sha256:"+strings.Repeat("a", 64)
	trusted, soon := own.Root(), time.Now().Add(time.Minute)
	changed := own.SigTag(digest, soon)
	changed.Payload = append(changed.Payload, ' ')
	for name, test := range map[string]struct {
		signature signature.Signature
		identity  v1.Identity
		root      map[string]string
		want      string
	}{
		"the tag":           {own.SigTag(digest, soon), vendor, trusted, ""},
		"a referrer":        {own.Referrer(digest, true), vendor, trusted, ""},
		"another key name":  {own.Referrer(digest, true), vendor, map[string]string{"root.json": trusted[keyless.Key]}, ""},
		"another subject":   {own.Referrer(digest, true), v1.Identity{Issuer: vendor.Issuer, Subject: ".*"}, trusted, `got "release@example.com"`},
		"another issuer":    {own.SigTag(digest, soon), v1.Identity{Issuer: "https://example.com", Subject: vendor.Subject}, trusted, "issuer"},
		"another authority": {stranger.Referrer(digest, true), vendor, trusted, "timestamps"},
		"another log":       {stranger.SigTag(digest, soon), vendor, trusted, "log"},
		"no time":           {own.Referrer(digest, false), vendor, trusted, "timestamps"},
		"after its expiry":  {own.SigTag(digest, time.Now().Add(30*time.Minute)), vendor, trusted, "certificate"},
		"a changed payload": {changed, vendor, trusted, "no signature of it is by"},
		"no root":           {own.Referrer(digest, true), vendor, nil, "needs the ConfigMap olmx-trusted-root"},
		"a broken root":     {own.Referrer(digest, true), vendor, map[string]string{keyless.Key: "{"}, "holds no trusted root"},
	} {
		t.Run(name, func(t *testing.T) {
			policy := &v1.Verification{Identities: []v1.Identity{test.identity}}
			signer, err := signature.Check(policy, digest, []signature.Signature{test.signature}, func() (signature.Authority, error) {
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
