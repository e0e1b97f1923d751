// Package keyless checks signatures that were made with a short-lived certificate. It is a package of its own since it
// links in most of sigstore-go, which keys do not need.
package keyless

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	common "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	rekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/signature"
)

// The ConfigMap that holds the trusted root, and its key.
const (
	ConfigMap = "olmx-trusted-root"
	Key       = "trusted_root.json"
)

// NewAuthority reads the ConfigMap's data. Its only key may have any name.
func NewAuthority(data map[string]string) (signature.Authority, error) {
	text := data[Key]
	for _, only := range data {
		if len(data) == 1 {
			text = only
		}
	}
	if text == "" {
		return nil, signature.Untrustedf("verify.identities needs the ConfigMap %s, with the key %s, in the controller's namespace", ConfigMap, Key)
	}
	trusted, err := root.NewTrustedRootFromJSON([]byte(strings.TrimPrefix(text, "\ufeff")))
	if err != nil {
		return nil, signature.Untrustedf("the ConfigMap %s holds no trusted root: %w", ConfigMap, err)
	}
	return func(s signature.Signature, digest string, identities []v1.Identity) (v1.Identity, error) {
		return identify(trusted, s, digest, identities)
	}, nil
}

func identify(trusted root.TrustedMaterial, s signature.Signature, digest string, identities []v1.Identity) (none v1.Identity, err error) {
	signed, artifact := &bundle.Bundle{}, verify.WithArtifact(bytes.NewReader(s.Payload))
	if s.Bundle == nil {
		signed, err = bundleOf(s)
	} else {
		algorithm, text, _ := strings.Cut(digest, ":")
		sum, _ := hex.DecodeString(text) // A registry client has parsed it.
		artifact, err = verify.WithArtifactDigest(algorithm, sum), signed.UnmarshalJSON(s.Bundle)
	}
	if err != nil {
		return none, err
	}
	// The certificate has long expired, so a log or a timestamp authority must say when it was used.
	options := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if len(signed.GetVerificationMaterial().GetTlogEntries()) > 0 && len(trusted.RekorLogs()) > 0 {
		options = append(options, verify.WithTransparencyLog(1))
	}
	verifier, err := verify.NewVerifier(trusted, options...)
	if err != nil {
		return none, err
	}
	var wanted []verify.PolicyOption
	for _, id := range identities {
		identity, err := verify.NewShortCertificateIdentity(id.Issuer, "", id.Subject, "")
		if err != nil {
			return none, err
		}
		wanted = append(wanted, verify.WithCertificateIdentity(identity))
	}
	result, err := verifier.Verify(signed, verify.NewPolicy(artifact, wanted...))
	if err != nil {
		return none, err
	}
	return v1.Identity{Issuer: result.VerifiedIdentity.Issuer.Issuer, Subject: result.VerifiedIdentity.SubjectAlternativeName.SubjectAlternativeName}, nil
}

// bundleOf puts a layer of the .sig tag into the only form that the library reads.
func bundleOf(s signature.Signature) (*bundle.Bundle, error) {
	const prefix = "dev.sigstore.cosign/"
	certificate, _ := pem.Decode([]byte(s.Annotations[prefix+"certificate"]))
	if certificate == nil {
		return nil, errors.New("a signature has no certificate")
	}
	material := &protobundle.VerificationMaterial{Content: &protobundle.VerificationMaterial_X509CertificateChain{
		X509CertificateChain: &common.X509CertificateChain{Certificates: []*common.X509Certificate{{RawBytes: certificate.Bytes}}},
	}}
	if text := s.Annotations[prefix+"bundle"]; text != "" {
		entry, err := logEntry(text)
		if err != nil {
			return nil, fmt.Errorf("a signature's log entry: %w", err)
		}
		material.TlogEntries = []*rekor.TransparencyLogEntry{entry}
	}
	if text := s.Annotations[prefix+"rfc3161timestamp"]; text != "" {
		var stamp struct{ SignedRFC3161Timestamp []byte }
		if err := json.Unmarshal([]byte(text), &stamp); err != nil {
			return nil, fmt.Errorf("a signature's timestamp: %w", err)
		}
		material.TimestampVerificationData = &protobundle.TimestampVerificationData{
			Rfc3161Timestamps: []*common.RFC3161SignedTimestamp{{SignedTimestamp: stamp.SignedRFC3161Timestamp}},
		}
	}
	raw, err := base64.StdEncoding.DecodeString(s.Annotations[signature.Annotation])
	if err != nil {
		return nil, fmt.Errorf("a signature: %w", err)
	}
	sum := sha256.Sum256(s.Payload)
	return bundle.NewBundle(&protobundle.Bundle{
		MediaType: "application/vnd.dev.sigstore.bundle+json;version=0.1", VerificationMaterial: material,
		Content: &protobundle.Bundle_MessageSignature{MessageSignature: &common.MessageSignature{
			MessageDigest: &common.HashOutput{Algorithm: common.HashAlgorithm_SHA2_256, Digest: sum[:]}, Signature: raw,
		}},
	})
}

func logEntry(text string) (*rekor.TransparencyLogEntry, error) {
	var (
		promise struct {
			SignedEntryTimestamp []byte
			Payload              struct {
				Body                     []byte
				IntegratedTime, LogIndex int64
				LogID                    string
			}
		}
		body struct{ Kind, APIVersion string }
	)
	if err := json.Unmarshal([]byte(text), &promise); err != nil {
		return nil, err
	}
	logged := promise.Payload
	id, err := hex.DecodeString(logged.LogID)
	if err := errors.Join(err, json.Unmarshal(logged.Body, &body)); err != nil {
		return nil, err
	}
	return &rekor.TransparencyLogEntry{
		LogIndex: logged.LogIndex, LogId: &common.LogId{KeyId: id}, IntegratedTime: logged.IntegratedTime, CanonicalizedBody: logged.Body,
		KindVersion:      &rekor.KindVersion{Kind: body.Kind, Version: body.APIVersion},
		InclusionPromise: &rekor.InclusionPromise{SignedEntryTimestamp: promise.SignedEntryTimestamp},
	}, nil
}
