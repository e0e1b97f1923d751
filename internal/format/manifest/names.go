package manifest

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// HashBytes is the length of the hash in a generated name. Only the ledger's names differ, with 4.
// Names are stored on clusters, so neither may change.
const HashBytes = 5

// HashSuffix returns a dash and the first bytes of the hash of identity, in hex.
func HashSuffix(identity string, hashBytes int) string {
	return fmt.Sprintf("-%.*x", hashBytes, sha256.Sum256([]byte(identity)))
}

// WithSuffix appends suffix to as much of a DNS name as fits within limit.
func WithSuffix(name, suffix string, limit int) string {
	return strings.TrimRight(name[:min(len(name), limit-len(suffix))], "-.") + suffix
}

// Shorten returns a name that fits within limit as it is, and cuts a longer one and appends its hash.
func Shorten(name string, limit, hashBytes int) string {
	if len(name) <= limit {
		return name
	}
	return WithSuffix(name, HashSuffix(name, hashBytes), limit)
}
