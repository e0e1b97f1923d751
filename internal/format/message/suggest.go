package message

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Closest returns the candidate that word most likely misspells, if any is near. The candidates' order does not matter.
func Closest(word string, candidates []string) (string, bool) {
	folded := fold(word)
	best, bestDistance := "", min(len(folded)/3, 3)+1
	for _, candidate := range slices.Sorted(slices.Values(candidates)) {
		if candidate == word || candidate == "" {
			continue
		}
		if d := distance(folded, fold(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best, best != ""
}

// Hint returns `; did you mean "x"?` for the end of a message, or "" when no candidate is near.
func Hint(word string, candidates []string) string {
	if near, ok := Closest(word, candidates); ok {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes node_selector and NodeSelector the same word.
func fold(word string) string { return separators.Replace(strings.ToLower(word)) }

// distance counts edits. Two swapped letters, the commonest slip, are one.
func distance(a, b string) int {
	if gap := max(len(a)-len(b), len(b)-len(a)); gap > 3 {
		return gap
	}
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			if a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:] {
				return 1
			}
			break
		}
	}
	return levenshtein.ComputeDistance(a, b)
}
