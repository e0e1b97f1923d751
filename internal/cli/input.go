package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/podcheck"
)

// maxFileBytes bounds a file that a user names. It leaves room for a stream of many manifests.
const maxFileBytes = 16 << 20

// inputFile is a user's file, or standard input.
type inputFile struct {
	name string
	docs []yamlfile.Document
}

// readInput reads the named YAML or JSON file, or standard input for "-". A fault in its text is a refusal.
func readInput(cmd *cobra.Command, name string) (*inputFile, error) {
	source := cmd.InOrStdin()
	if name == "-" {
		name = "stdin"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	docs, err := yamlfile.Read(data, maxFileBytes)
	if err == nil {
		return &inputFile{name, docs}, nil
	}
	causes := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	var found findings
	for _, cause := range causes {
		if fault, ok := errors.AsType[*yamlfile.Error](cause); ok {
			found = append(found, finding{File: name, Line: fault.Line, Message: fault.Message})
		}
	}
	return nil, refuse(found)
}

// finding is a problem or a warning, with as much of its place as is known.
type finding struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
}

// String has the form that editors know from compilers: "config.yaml:4: path: message".
func (f finding) String() string {
	text := config.Problem{Path: f.Path, Message: f.Message}.String()
	switch {
	case f.Line > 0:
		return fmt.Sprintf("%s:%d: %s", f.File, f.Line, text)
	case f.File != "":
		return f.File + ": " + text
	}
	return text
}

// findings is an error of one line for each.
type findings []finding

func (f findings) Error() string {
	var lines []string
	for _, one := range f {
		lines = append(lines, one.String())
	}
	return strings.Join(lines, "\n")
}

// source is where in a user's file something was written.
type source struct {
	file string
	doc  yamlfile.Document
	// prefix is its path in the document.
	prefix string
}

// locate gives problems their file and their lines, and puts them in that order.
func (s source) locate(problems config.Problems) findings {
	var found findings
	for _, p := range problems {
		line := s.doc.Line(yamlfile.Join(s.prefix, yamlfile.Split(p.Path)...))
		found = append(found, finding{File: s.file, Line: line, Path: p.Path, Message: p.Message})
	}
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Compare(a.Line, b.Line) })
	return found
}

// explain returns a config's problems as findings, and any other error as it is.
func (s source) explain(err error) error {
	if problems, ok := errors.AsType[config.Problems](err); ok {
		return s.locate(problems)
	}
	return err
}

// ofKind returns the file's objects of one kind, those in a List included.
func (f *inputFile) ofKind(kind string) []source {
	var sources []source
	for _, doc := range f.docs {
		for _, item := range append([]yamlfile.Document{doc}, doc.Items("items")...) {
			if item.Text("kind") == kind {
				sources = append(sources, source{file: f.name, doc: item})
			}
		}
	}
	return sources
}

// decodeStrictly reads an object as the API server would for kubectl, which refuses unknown fields.
func decodeStrictly[T any](s source, apiVersion string) (*T, config.Problems) {
	object := new(T)
	data, mismatches, err := s.doc.Normalize(yamlfile.SchemaFor[T]().With("status", yamlfile.Ignore), yamlfile.NewBudget(maxFileBytes))
	var problems config.Problems
	for _, mismatch := range mismatches {
		problems = append(problems, config.Problem{Path: mismatch.Path, Message: mismatch.Message})
	}
	if err == nil {
		err = json.Unmarshal(data, object)
	}
	if err != nil {
		problems = append(problems, config.Problem{Message: err.Error()})
	}
	if written := s.doc.Text("apiVersion"); written != apiVersion {
		problems = append(problems, config.Problem{Path: "apiVersion", Message: fmt.Sprintf("%q must be %s", written, apiVersion)})
	}
	return object, problems
}

// extensionFile is a ClusterExtension from a user's file. Its source is that of its inline config.
type extensionFile struct {
	*v1.ClusterExtension
	source
	// problems are those outside the inline config.
	problems findings
}

// extensions returns the file's ClusterExtensions, and passes over other objects.
func (f *inputFile) extensions() []extensionFile {
	var all []extensionFile
	for _, s := range f.ofKind("ClusterExtension") {
		ext, problems := decodeStrictly[v1.ClusterExtension](s, v1.GroupVersion.String())
		if len(problems) == 0 {
			problems = checkSpec("spec", &ext.Spec)
			if reason := checkName(ext.Name); reason != "" {
				problems = append(problems, config.Problem{Path: "metadata.name", Message: reason})
			}
		}
		all = append(all, extensionFile{ext, source{s.file, s.doc, "spec.config.inline"}, s.locate(problems)})
	}
	return all
}

// checkName returns why a name cannot be an extension's, or "".
func checkName(name string) string {
	if len(name) > validation.LabelValueMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Sprintf("%q is not a valid name: that is 1 to 63 lower-case letters, digits, dashes and dots", name)
	}
	return ""
}

func checkNamespace(name string) string {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Sprintf("%q is not a valid namespace: that is 1 to 63 lower-case letters, digits and dashes", name)
	}
	return ""
}

// checkSpec finds the everyday mistakes that the CRD would refuse, so that they show without a cluster.
func checkSpec(path string, spec *v1.ClusterExtensionSpec) config.Problems {
	var problems config.Problems
	fail := func(field, message string) {
		if message != "" {
			problems = append(problems, config.Problem{Path: path + "." + field, Message: message})
		}
	}
	oneOf := func(field, value string, allowed ...string) {
		if !slices.Contains(allowed, value) {
			fail(field, podcheck.NotOneOf(value, allowed))
		}
	}
	fail("namespace", checkNamespace(spec.Namespace))
	source := spec.Source
	oneOf("source.sourceType", source.SourceType, v1.SourceTypeCatalog, v1.SourceTypeImage)
	known := source.SourceType == v1.SourceTypeCatalog || source.SourceType == v1.SourceTypeImage
	for sourceType, set := range map[string]bool{v1.SourceTypeCatalog: source.Catalog != nil, v1.SourceTypeImage: source.Image != nil} {
		if known && set != (source.SourceType == sourceType) {
			fail("source."+strings.ToLower(sourceType), "must be set if, and only if, sourceType is "+sourceType)
		}
	}
	if c := source.Catalog; c != nil {
		if c.PackageName == "" {
			fail("source.catalog.packageName", "is required")
		}
		if _, err := catalog.InRange(c.Version, "0.0.0"); c.Version != "" && err != nil {
			fail("source.catalog.version", err.Error())
		}
		oneOf("source.catalog.upgradeConstraintPolicy", string(cmp.Or(c.UpgradeConstraintPolicy, v1.UpgradeConstraintPolicyCatalogProvided)),
			string(v1.UpgradeConstraintPolicyCatalogProvided), string(v1.UpgradeConstraintPolicySelfCertified))
	}
	if source.Image != nil {
		if err := image.CheckReference(source.Image.Ref); err != nil {
			fail("source.image.ref", err.Error())
		}
	}
	if spec.Config != nil {
		oneOf("config.configType", string(spec.Config.ConfigType), string(v1.ClusterExtensionConfigTypeInline))
	}
	oneOf("deletionPolicy", string(cmp.Or(spec.DeletionPolicy, v1.DeletionPolicyKeepData)),
		string(v1.DeletionPolicyKeepData), string(v1.DeletionPolicyDelete), string(v1.DeletionPolicyOrphan))
	if minutes := spec.ProgressDeadlineMinutes; minutes != 0 && (minutes < 10 || minutes > 720) {
		fail("progressDeadlineMinutes", fmt.Sprintf("%d is not between 10 and 720", minutes))
	}
	return problems.Sorted()
}
