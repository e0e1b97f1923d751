package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	masterminds "github.com/Masterminds/semver/v3"
	blang "github.com/blang/semver/v4"
	lru "github.com/hashicorp/golang-lru/v2"
)

// order places a bundle among its package's others.
type order struct {
	version blang.Version
	release []string
}

func parseOrder(version, release string) (order, error) {
	parsed, err := blang.ParseTolerant(version)
	if err != nil {
		return order{}, fmt.Errorf("%q is not a semantic version: %w", version, err)
	}
	if release == "" {
		return order{parsed, parsed.Build}, nil
	}
	return order{parsed, strings.Split(release, ".")}, nil
}

func (o order) compare(other order) int {
	if c := o.version.Compare(other.version); c != 0 {
		return c
	}
	return slices.CompareFunc(o.release, other.release, compareReleasePart)
}

// compareReleasePart puts numbers, of any length, in their order and before words.
func compareReleasePart(a, b string) int {
	isNumber := func(s string) bool { return strings.Trim(s, "0123456789") == "" }
	switch {
	case isNumber(a) && isNumber(b):
		a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	case isNumber(a):
		return -1
	case isNumber(b):
		return 1
	}
	return cmp.Compare(a, b)
}

// versionRange is a user's range. The zero value holds every version, pre-releases too.
type versionRange struct{ constraints *masterminds.Constraints }

// parsedRanges spares the regular expressions, which take most of a resolution's time.
var parsedRanges, _ = lru.New[string, versionRange](64) // It fails only for a size below one.

func parseRange(text string) (versionRange, error) {
	if strings.TrimSpace(text) == "" {
		return versionRange{}, nil
	}
	if parsed, known := parsedRanges.Get(text); known {
		return parsed, nil
	}
	constraints, err := masterminds.NewConstraint(strings.TrimSpace(text))
	if err != nil {
		return versionRange{}, fmt.Errorf("%q is not a version range: write a version such as 1.2.3, "+
			"or a range such as 1.2.x, ~1.2, ^1 or \">=1.2, <2\"", text)
	}
	parsedRanges.Add(text, versionRange{constraints})
	return versionRange{constraints}, nil
}

func (r versionRange) holds(v blang.Version) bool {
	if r.constraints == nil {
		return true
	}
	pre := make([]string, len(v.Pre))
	for i, part := range v.Pre {
		pre[i] = part.String()
	}
	return r.constraints.Check(masterminds.New(v.Major, v.Minor, v.Patch, strings.Join(pre, "."), ""))
}

// InRange reports whether a user's range holds a version. The empty range holds all.
func InRange(userRange, version string) (bool, error) {
	r, err := parseRange(userRange)
	if err != nil {
		return false, err
	}
	o, err := parseOrder(version, "")
	return err == nil && r.holds(o.version), err
}

// ExactVersion returns the one version that a user's range names, such as 1.2.3 for "=v1.2.3".
func ExactVersion(userRange string) (version string, ok bool) {
	text := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(userRange), "="))
	parsed, err := blang.Parse(strings.TrimPrefix(text, "v"))
	if err != nil {
		return "", false
	}
	return parsed.String(), true
}
