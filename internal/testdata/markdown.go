package testdata

import (
	"os"
	"regexp"
	"testing"
)

// CodeBlocks returns the fenced blocks of one language in a Markdown file of the project, so that tests can run the
// manual's examples. It fails the test when there is none.
func CodeBlocks(t testing.TB, page, language string) []string {
	t.Helper()
	text, err := os.ReadFile(Project(t, page))
	if err != nil {
		t.Fatal(err)
	}
	var blocks []string
	for _, match := range regexp.MustCompile("(?ms)^```"+regexp.QuoteMeta(language)+"\n(.*?)^```").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(match[1]))
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}
