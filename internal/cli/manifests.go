package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/format/shape"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/podcheck"
)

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
	data, misfits, err := s.doc.Fit(shape.For[T]().With("status", shape.Ignore), yamlfile.NewBudget(maxFileBytes))
	var problems config.Problems
	for _, misfit := range misfits {
		problems = append(problems, config.Problem{Path: misfit.Path, Message: misfit.Message})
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
