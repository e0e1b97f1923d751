package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"olmx.dev/olmx/internal/format/manifest"
)

func TestShortenKeepsTheReleasedNames(t *testing.T) {
	a := func(n int) string { return strings.Repeat("a", n) }
	assert.Equal(t, a(63), manifest.Shorten(a(63), 63, manifest.HashBytes))
	assert.Equal(t, a(52)+"-ffe054fe7a", manifest.Shorten(a(64), 63, manifest.HashBytes))
	assert.Equal(t, a(43)+"-b31d6fdd", manifest.Shorten(a(43)+"."+a(10), 53, 4), "no dot before the dash")
}
