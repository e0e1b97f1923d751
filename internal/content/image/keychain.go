package image

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
)

// Keychain holds the credentials of Docker config files. As with the kubelet, a key is a host, which may have
// wildcards (*.example.com), and an optional path. The longest key that matches wins, and then the first.
type Keychain []credential

type credential struct {
	host, path string
	auth       authn.AuthConfig
}

// ParseDockerConfig reads the "auths" of a config.json, an auth.json or a kubernetes.io/dockerconfigjson Secret.
func ParseDockerConfig(data []byte) (Keychain, error) {
	var file struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	if json.Unmarshal(data, &file) != nil {
		// The decoder's own message might quote a password.
		return nil, errors.New(`not a Docker config: want JSON like {"auths": {"HOST": {"auth": "BASE64 of USER:PASSWORD"}}}`)
	}
	var keys Keychain
	for _, key := range slices.Sorted(maps.Keys(file.Auths)) {
		location := strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://")
		host, below, _ := strings.Cut(canonical(strings.TrimSuffix(location, "/")), "/")
		if below == "v1" || below == "v2" {
			below = ""
		}
		if auth := file.Auths[key]; auth.Username != "" || auth.Password != "" || auth.IdentityToken != "" || auth.RegistryToken != "" {
			keys = append(keys, credential{host: host, path: "/" + below, auth: auth})
		}
	}
	return keys, nil
}

// Resolve implements authn.Keychain.
func (k Keychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	host, below, _ := strings.Cut(canonical(target.String()), "/")
	best, longest := authn.Anonymous, 0
	for _, key := range k {
		// With dots as separators, a wildcard stands for one label.
		matches, _ := path.Match(strings.ReplaceAll(key.host, ".", "/"), strings.ReplaceAll(host, ".", "/"))
		if length := len(key.host) + len(key.path); (matches || key.host == host) && within("/"+below, key.path) && length > longest {
			best, longest = authn.FromConfig(key.auth), length
		}
	}
	return best, nil
}

// UserKeychain returns the credentials of "docker login", with its helpers, and of "podman login".
func UserKeychain() authn.Keychain {
	// The library's keychain reads Podman's files only when Docker has none.
	podman := Keychain{}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		podman = readAuthFile(filepath.Join(dir, "containers", "auth.json"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		podman = append(podman, readAuthFile(filepath.Join(home, ".config", "containers", "auth.json"))...)
	}
	return authn.NewMultiKeychain(readAuthFile(os.Getenv("REGISTRY_AUTH_FILE")), authn.DefaultKeychain, podman)
}

// readAuthFile returns no credentials for a file that is absent or broken: a registry that needs them then says so.
func readAuthFile(file string) Keychain {
	data, _ := os.ReadFile(file)
	keys, _ := ParseDockerConfig(data)
	return keys
}
