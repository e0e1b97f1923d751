package preflight

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/content/bundle"
)

// Requirements checks what bundles need of the cluster.
type Requirements struct {
	Client *kube.Client
	// Extensions returns the versions of a package that ClusterExtensions have installed.
	Extensions func(ctx context.Context, pkg string) ([]string, error)
	// Catalogs may be nil.
	Catalogs Offers
}

// Offers tells what could meet a requirement.
type Offers interface {
	Providers(schema.GroupVersionKind) []string
	Has(pkg string) bool
}

// UnmetError names the requirements that hold an install back.
type UnmetError struct {
	// APIs are those of them that the cluster may start to serve.
	APIs  []schema.GroupVersionKind
	lines []string
}

func (e *UnmetError) Error() string {
	return "the bundle requires " + strings.Join(e.lines, ";\nand ") +
		"\nolmx goes on once that is met, or with the annotation olmx.dev/ignore-requirements: \"true\""
}

// Check returns an *UnmetError unless the cluster meets all of needs.
func (r Requirements) Check(ctx context.Context, needs bundle.Requirements) error {
	var unmet UnmetError
	for _, api := range needs.APIs {
		if served, err := r.Client.Serves(ctx, api); err != nil {
			return err
		} else if !served && !slices.Contains(unmet.APIs, api) {
			unmet.APIs = append(unmet.APIs, api)
			unmet.lines = append(unmet.lines, fmt.Sprintf("the API %s %s%s", api.GroupVersion(), api.Kind, r.providers(api)))
		}
	}
	for _, pkg := range needs.Packages {
		if line, err := r.checkPackage(ctx, pkg); err != nil {
			return err
		} else if line != "" && !slices.Contains(unmet.lines, line) {
			unmet.lines = append(unmet.lines, line)
		}
	}
	if line, err := r.checkVersion(needs.MinKubeVersion); err != nil {
		return err
	} else if line != "" {
		unmet.lines = append(unmet.lines, line)
	}
	if len(unmet.lines) > 0 {
		return &unmet
	}
	return nil
}

func (r Requirements) providers(api schema.GroupVersionKind) string {
	if r.Catalogs != nil {
		if packages := r.Catalogs.Providers(api); len(packages) > 0 {
			return " (in the catalogs: " + strings.Join(packages, ", ") + ")"
		}
	}
	return ""
}

func (r Requirements) checkPackage(ctx context.Context, pkg bundle.PackageRequirement) (string, error) {
	versions, err := r.Extensions(ctx, pkg.Name)
	if err != nil {
		return "", err
	}
	olmv0, err := r.olmv0Versions(ctx, pkg.Name)
	if err != nil {
		return "", err
	}
	versions = slices.Concat(versions, olmv0)
	inRange, rangeErr := semver.ParseRange(pkg.Range)
	for _, installed := range versions {
		// Any version meets a range that cannot be read.
		if parsed, err := semver.ParseTolerant(installed); rangeErr != nil || err == nil && inRange(parsed) {
			return "", nil
		}
	}
	line := strings.TrimSpace("the package " + pkg.Name + " " + pkg.Range)
	switch {
	case len(versions) > 0:
		line += " (installed: " + strings.Join(versions, ", ") + ")"
	case r.Catalogs != nil && r.Catalogs.Has(pkg.Name):
		line += " (in the catalogs: " + pkg.Name + ")"
	}
	return line, nil
}

func (r Requirements) olmv0Versions(ctx context.Context, pkg string) (versions []string, err error) {
	type csv struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Version string `json:"version"`
		} `json:"spec"`
	}
	query := kube.Query{
		Resource:      schema.GroupVersionResource{Group: "operators.coreos.com", Version: "v1alpha1", Resource: "clusterserviceversions"},
		LabelSelector: "!olm.copiedFrom",
		PageSize:      20,
	}
	for item, err := range kube.List[csv](ctx, r.Client, query) {
		if kube.IsAbsent(err) {
			break
		}
		if err != nil {
			return nil, err
		}
		if isOfPackage(item.Metadata, pkg) {
			versions = append(versions, item.Spec.Version)
		}
	}
	return versions, nil
}

func isOfPackage(csv metav1.ObjectMeta, pkg string) bool {
	if _, ok := csv.Labels["operators.coreos.com/"+pkg+"."+csv.Namespace]; ok {
		return true
	}
	// OLMv0 cuts that label short when it is too long.
	var annotation struct {
		Properties []struct {
			Type  string `json:"type"`
			Value struct {
				PackageName string `json:"packageName"`
			} `json:"value"`
		} `json:"properties"`
	}
	_ = json.Unmarshal([]byte(csv.Annotations["operatorframework.io/properties"]), &annotation) // Other properties have other shapes.
	for _, property := range annotation.Properties {
		if property.Type == "olm.package" {
			return property.Value.PackageName == pkg
		}
	}
	return strings.HasPrefix(csv.Name, pkg+".v")
}

func (r Requirements) checkVersion(minimum string) (string, error) {
	least, unreadable := version.ParseGeneric(minimum)
	if unreadable != nil {
		return "", nil //nolint:nilerr // Most bundles state none.
	}
	info, err := r.Client.Typed.Discovery().ServerVersion()
	if err != nil {
		return "", fmt.Errorf("read the cluster's version: %w", err)
	}
	if running, err := version.ParseGeneric(info.GitVersion); err == nil && running.LessThan(least) {
		return fmt.Sprintf("Kubernetes %s or later (this is %s)", minimum, running), nil
	}
	return "", nil
}
