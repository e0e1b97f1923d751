// Package testdata locates files for tests: the project's own, and real bundles and catalogs, which are not part of it.
package testdata

import (
	"os"
	"path/filepath"
	"testing"
)

// Path returns the path of a file or directory of real data, which lives in $OLMX_TESTDATA or else in "shared" beside
// the project. Where it is absent the test is skipped, or with CI=true failed.
func Path(t testing.TB, elem ...string) string {
	t.Helper()
	dir := os.Getenv("OLMX_TESTDATA")
	if dir == "" {
		dir = Project(t, "..", "shared")
	}
	path := filepath.Join(dir, filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		report := t.Skipf
		if os.Getenv("CI") == "true" {
			report = t.Fatalf
		}
		report("this test needs real data; set OLMX_TESTDATA to its directory: %v", err)
	}
	return path
}

// Project returns the absolute path of a file or directory of the project, such as Project(t, "docs", "api.md").
func Project(t testing.TB, elem ...string) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, filepath.Join(elem...))
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			t.Fatal("the working directory is outside the project")
		}
		dir = parent
	}
}
