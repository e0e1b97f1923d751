package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
)

// NoneHash is the Hash of an empty config.
const NoneHash = "none"

// Hash is the same for every spelling of an inline config.
func Hash(inline []byte) string {
	var tree map[string]any
	if len(inline) == 0 || json.Unmarshal(inline, &tree) != nil || len(tree) == 0 {
		return NoneHash
	}
	sorted, _ := json.Marshal(tree) // It was just decoded.
	return fmt.Sprintf("%.16x", sha256.Sum256(sorted))
}
