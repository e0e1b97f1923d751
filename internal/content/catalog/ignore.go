package catalog

import (
	"path"
	"slices"
	"strings"
)

const ignoreFile = ".indexignore"

// ignoreRules are lines of gitignore syntax, the outer directories' first.
type ignoreRules []ignoreRule

type ignoreRule struct {
	// dir holds the rule's file. It is "" or ends in a slash.
	dir               string
	pattern           []string
	negated, dirsOnly bool
}

func parseIgnoreRules(dir, text string) ignoreRules {
	var rules ignoreRules
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, " \r\n")
		if line == "" || line[0] == '#' {
			continue
		}
		rule := ignoreRule{dir: strings.TrimPrefix(dir+"/", "./")}
		line, rule.negated = strings.CutPrefix(line, "!")
		line, rule.dirsOnly = strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		rule.pattern = strings.Split(strings.ReplaceAll(strings.TrimPrefix(line, "/"), "[!", "[^"), "/")
		rules = append(rules, rule)
	}
	return rules
}

// excludes lets the last rule that matches decide. Unlike in Git, a file can be taken back from an excluded directory:
// catalogs rely on "**/*" followed by "!*.yaml".
func (rules ignoreRules) excludes(file string) bool {
	for _, rule := range slices.Backward(rules) {
		if below, ok := strings.CutPrefix(file, rule.dir); ok && rule.matches(strings.Split(below, "/")) {
			return !rule.negated
		}
	}
	return false
}

// matches reports whether the pattern matches the file or a directory above it.
func (r ignoreRule) matches(parts []string) bool {
	// reached[n] says that the pattern so far matches the first n parts.
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for i, segment := range r.pattern {
		next := make([]bool, len(reached))
		for n := range reached {
			switch {
			case segment == "**" && i < len(r.pattern)-1:
				next[n] = reached[n] || n > 0 && next[n-1]
			case n > 0 && reached[n-1]:
				next[n], _ = path.Match(segment, parts[n-1])
			}
		}
		reached = next
	}
	if r.dirsOnly {
		reached = reached[:len(parts)]
	}
	return slices.Contains(reached, true)
}
