package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"olmx.dev/olmx/internal/format/shape"
	"olmx.dev/olmx/internal/format/suggest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/podcheck"
	"olmx.dev/olmx/schema"
)

// explain says in a user's words why a value breaks a keyword of its schema.
func (at position) explain(keyword string) string {
	text, _ := at.value.(string)
	switch {
	case keyword == "type":
		return at.explainType()
	case keyword == "enum":
		var allowed []string
		for _, value := range at.node.Enum {
			if word, _ := value.(string); word != "" {
				allowed = append(allowed, word)
			}
		}
		return podcheck.NotOneOf(text, allowed)
	case keyword == "minimum":
		return fmt.Sprintf("%v must be at least %d", at.value, *at.node.Minimum)
	case keyword == "maximum":
		return fmt.Sprintf("%v must be at most %d", at.value, *at.node.Maximum)
	case at.isQuantity():
		return fmt.Sprintf("%q is not a quantity; %s", text, quantityHint(text))
	case text == "":
		return `"" is not a namespace; to watch all namespaces, leave the key out`
	case strings.Contains(text, ","):
		return fmt.Sprintf("%q is not a namespace; list several under watchNamespaces", text)
	}
	return fmt.Sprintf("%q is not a namespace: that is at most 63 lower-case letters, digits and dashes", text)
}

func (at position) isQuantity() bool { return at.node == at.root.Definitions[schema.Quantity] }

var typeNames = map[string]string{
	"object": "a mapping", "array": "a list", "string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false",
}

func (at position) explainType() string {
	var wanted []string
	for _, name := range at.node.Type {
		if name != "null" {
			wanted = append(wanted, typeNames[name])
		}
	}
	if at.isQuantity() {
		wanted = []string{"a quantity, such as 500m or 1Gi"}
	}
	wants := func(name string) bool { return slices.Contains(at.node.Type, name) && !at.isQuantity() }

	got, fix := "null", ""
	switch value := at.value.(type) {
	case map[string]any:
		if got = "a mapping"; wants("array") {
			fix = `; start each item with "- "`
		}
	case []any:
		if got = "a list"; wants("object") {
			fix = `; write "key: value" without a dash`
		}
	case string:
		if got = fmt.Sprintf("the text %q", value); (wants("integer") || wants("boolean")) && bareLiteral.MatchString(value) {
			fix = "; remove the quotes"
		}
	case bool:
		if got = fmt.Sprintf("the boolean %t", value); wants("string") {
			fix = "; quote it (YAML also reads yes, no, on and off as booleans)"
		}
	case int64, float64:
		if got = fmt.Sprintf("the number %v", value); wants("string") {
			fix = "; quote it"
		}
	}
	return fmt.Sprintf("must be %s, not %s%s", strings.Join(wanted, " or "), got, fix)
}

var (
	bareLiteral  = regexp.MustCompile(`^(-?[0-9]+|true|false)$`)
	nearQuantity = regexp.MustCompile(`(?i)^\s*([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgtpe])(i?)b?|(b|bytes?|cores?|v?cpus?))\s*$`)
)

func quantityHint(text string) string {
	match := nearQuantity.FindStringSubmatch(text)
	if dotted := strings.Replace(text, ",", ".", 1); match == nil && shape.QuantityPattern.MatchString(dotted) {
		return "write it without a comma, and any fraction with a point"
	}
	if match == nil {
		return "write a number with an optional suffix, such as 500m, 2 or 1Gi"
	}
	number, unit := match[1], strings.ToUpper(match[2])
	switch {
	case unit == "":
		return fmt.Sprintf("did you mean %q?", number)
	case match[3] != "":
		return fmt.Sprintf("did you mean %q?", number+unit+"i")
	case strings.HasSuffix(text, " m"):
		return fmt.Sprintf("did you mean %q?", number+"m")
	}
	return fmt.Sprintf("did you mean %q or %q?", number+strings.Replace(unit, "K", "k", 1), number+unit+"i")
}

func (at position) explainUnknown(key string, known []string) string {
	steps := yamlfile.Split(at.path)
	inDeploymentConfig := len(steps) > 0 && steps[len(steps)-1] == "deploymentConfig"
	hint := suggest.Hint(key, known)
	names := strings.Join(known, ", ")
	switch {
	case at.path == "workloads" && len(known) == 0:
		return "the bundle has no Deployment"
	case at.path == "workloads":
		return "the bundle has no such Deployment, only " + names + hint
	case len(steps) == 3 && steps[0] == "workloads" && steps[2] == "containers":
		return "the Deployment has no such container, only " + names + hint
	case inDeploymentConfig && key == "selector":
		return "not supported (OLMv0 ignores it); remove it"
	case hint != "":
		return "unknown field" + hint
	case inDeploymentConfig && key == "replicas":
		return "unknown field; set it under workloads, by the Deployment's name"
	case at.node.Properties["deploymentConfig"] != nil && at.root.Resolve(at.node.Properties["deploymentConfig"]).Properties[key] != nil:
		return "unknown field; move it under deploymentConfig"
	case inDeploymentConfig:
		return "unknown field; this takes " + names + ", and patches can set anything else"
	case len(known) <= 10:
		return "unknown field; this takes " + names
	}
	return "unknown field"
}
