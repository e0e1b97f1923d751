package image

import (
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Mirror redirects the pulls of every repository at or below From to the same place below To.
type Mirror struct{ From, To string }

// ParseMirrors reads mirrors of the form FROM=TO.
func ParseMirrors(texts []string) ([]Mirror, error) {
	var mirrors []Mirror
	for _, text := range texts {
		from, to, _ := strings.Cut(text, "=")
		mirror := Mirror{From: strings.TrimSuffix(from, "/"), To: strings.TrimSuffix(to, "/")}
		for _, prefix := range []string{mirror.From, mirror.To} {
			if _, err := name.NewRepository(prefix + "/repository"); err != nil || prefix == "" || strings.Contains(prefix, "//") {
				return nil, fmt.Errorf("mirror %q: write FROM=TO, each a registry with an optional path, such as quay.io=mirror.example.com/quay", text)
			}
		}
		mirrors = append(mirrors, mirror)
	}
	return mirrors, nil
}

// CheckReference returns an error that matches ErrInvalid unless ref is an image reference.
func CheckReference(ref string) error {
	_, err := parse(ref)
	return err
}

func parse(ref string) (name.Reference, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil || strings.Contains(ref, "://") {
		return nil, invalidf("not an image reference: write REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@sha256:DIGEST, with the repository in lower case")
	}
	return parsed, nil
}

// repositoryOf returns ref as it was written, less its tag and digest.
func repositoryOf(ref string) string {
	ref, _, _ = strings.Cut(ref, "@")
	if colon := strings.LastIndexByte(ref, ':'); colon > strings.LastIndexByte(ref, '/') {
		return ref[:colon]
	}
	return ref
}

// canonical gives Docker Hub's several names one spelling.
func canonical(repository string) string {
	for _, alias := range []string{name.DefaultRegistry, "registry-1.docker.io"} {
		if within(repository, alias) {
			return "docker.io" + repository[len(alias):]
		}
	}
	return repository
}

// mirrored returns the repository to pull from: that of the mirror with the longest prefix, if any has one.
func mirrored(repository name.Repository, mirrors []Mirror) string {
	full := canonical(repository.Name())
	best, longest := repository.Name(), 0
	for _, mirror := range mirrors {
		if from := canonical(mirror.From); within(full, from) && len(from) > longest {
			best, longest = mirror.To+full[len(from):], len(from)
		}
	}
	return best
}

// repository parses a repository's name, and marks it for plain HTTP where that is allowed.
func (c *Client) repository(text string) (name.Repository, error) {
	repository, err := name.NewRepository(text)
	if err == nil && c.transport.allowsHTTP(repository.RegistryStr()) {
		repository, err = name.NewRepository(text, name.Insecure)
	}
	if err != nil {
		return name.Repository{}, invalidf("repository %s: %w", text, err)
	}
	return repository, nil
}
