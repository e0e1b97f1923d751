package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/patch"
)

// settings applies the bindings of a bundle's author, and remembers what they wrote.
type settings struct {
	// bindings are those whose setting has a value.
	bindings []*binding
	report   *config.Report
	written  map[manifest.ID][]write
}

type binding struct {
	bundle.Binding
	target  config.Target
	value   config.Setting
	matched bool
}

// write is a field that a setting has set, and the object as it was before.
type write struct {
	field  []string
	path   string
	before manifest.Object
}

func newSettings(b *bundle.Bundle, cfg *config.Config, report *config.Report) *settings {
	s := &settings{report: report, written: map[manifest.ID][]write{}}
	for _, bound := range ptr.Deref(b.Settings, bundle.Settings{}).Bindings {
		target, err := targetOf(bound)
		if value, ok := cfg.Settings[bound.Setting]; ok && err == nil {
			s.bindings = append(s.bindings, &binding{Binding: bound, target: target, value: value})
		}
	}
	return s
}

func targetOf(b bundle.Binding) (config.Target, error) {
	target := config.Target{Kind: b.Target.Kind, Group: b.Target.Group, Name: b.Target.Name}
	if len(b.Target.LabelSelector) == 0 {
		return target, nil
	}
	if err := json.Unmarshal(b.Target.LabelSelector, &target.LabelSelector); err != nil {
		return target, err
	}
	_, err := target.LabelSelector.Parse()
	return target, err
}

// applyToWorkload comes before the rest of the config, which works on the typed Deployment.
func (s *settings) applyToWorkload(w *workload) error {
	if len(s.bindings) == 0 {
		return nil
	}
	data, err := manifest.Marshal(w.Deployment)
	if err != nil {
		return err
	}
	obj, err := manifest.Parse(data)
	if err != nil {
		return err
	}
	obj, kept := s.apply(obj)
	w.Deployment, w.excluded = &appsv1.Deployment{}, !kept
	for _, b := range s.bindings {
		// A default is the author's count, which an autoscaler may change.
		if b.Path == "/spec/replicas" && b.value.Given && patch.Matches(b.target, obj) {
			w.replicasPath = b.value.Path
		}
	}
	return obj.Into(w.Deployment)
}

// applyToObjects takes all objects but the workloads, and so comes after those.
func (s *settings) applyToObjects(objects []manifest.Object) (kept []manifest.Object) {
	for _, obj := range objects {
		if obj, ok := s.apply(obj); ok {
			kept = append(kept, obj)
		}
	}
	for _, b := range s.bindings {
		if !b.matched && b.value.Given {
			s.report.Warnf(b.value.Path, "the bundle binds it to a %s or a container that it does not have", b.target.Kind)
		}
	}
	return kept
}

// apply reports false for an object that is to be left out.
func (s *settings) apply(obj manifest.Object) (_ manifest.Object, kept bool) {
	kept = true
	for _, b := range s.bindings {
		if !patch.Matches(b.target, obj) {
			continue
		}
		if b.Include != nil {
			b.matched, kept = true, kept && string(b.value.JSON) == strconv.FormatBool(*b.Include)
		}
		for _, edit := range editsOf(b.Binding, b.value, obj) {
			b.matched = true
			s.written[obj.ID()] = append(s.written[obj.ID()], write{patch.Fields(edit.pointer), b.value.Path, obj})
			obj, _ = patch.Set(obj, edit.pointer, edit.value, b.value.Path, s.report)
		}
	}
	return obj, kept
}

type edit struct {
	pointer string
	value   json.RawMessage
}

// editsOf turns a binding into the fields that it sets in an object.
func editsOf(b bundle.Binding, value config.Setting, obj manifest.Object) (edits []edit) {
	if b.Path != "" {
		return []edit{{b.Path, value.JSON}}
	}
	var deployment appsv1.Deployment
	if b.Include != nil || obj.Into(&deployment) != nil {
		return nil
	}
	visit := func(list string, containers []corev1.Container) {
		for i, c := range containers {
			if ok, _ := path.Match(cmp.Or(b.Container, "*"), c.Name); !ok {
				continue
			}
			set := func(field string, to any) {
				data, _ := json.Marshal(to) // Strings and variables always encode.
				edits = append(edits, edit{fmt.Sprintf("/spec/template/spec/%s/%d/%s", list, i, field), data})
			}
			if b.Env != "" {
				config.ApplyToContainer(&c, &config.DeploymentConfig{Env: []corev1.EnvVar{{Name: b.Env, Value: value.Text()}}})
				set("env", c.Env)
				continue
			}
			config.SetArgs(&c, []string{b.Arg + "=" + value.Text()})
			if set("args", append([]string{}, c.Args...)); len(c.Command) > 0 {
				set("command", c.Command)
			}
		}
	}
	if visit("containers", deployment.Spec.Template.Spec.Containers); b.Container != "" {
		visit("initContainers", deployment.Spec.Template.Spec.InitContainers)
	}
	return edits
}

// origin returns the path of the last setting that wrote a field, or "".
func (s *settings) origin(id manifest.ID, field []string) string {
	for _, w := range slices.Backward(s.written[id]) {
		if shared := min(len(w.field), len(field)); slices.Equal(w.field[:shared], field[:shared]) {
			return w.path
		}
	}
	return ""
}

// CheckSettings tells a bundle's author of bindings that match nothing or can never work, and of defaults that are
// refused. The error is a bundle.Faults.
func CheckSettings(b *bundle.Bundle) error {
	if b.Settings == nil {
		return nil
	}
	plain := *b
	plain.Settings = nil
	var objects []manifest.Object
	inputs := trialInputs(&plain)
	for _, in := range inputs {
		if rendered, err := Render(&plain, in); err == nil {
			objects = append(objects, rendered.Objects...)
		}
	}
	report := config.NewReport()
	for i, bound := range b.Settings.Bindings {
		checkBinding(yamlfile.Index("bindings", i), bound, objects, report)
	}
	if report.Err() == nil {
		_, err := Render(b, inputs[0])
		problems, _ := errors.AsType[config.Problems](err)
		for _, p := range problems {
			if yamlfile.Within(p.Path, "settings") && p.Message != config.RequiredSetting {
				report.Problemf("schema", "the default of %s", strings.TrimPrefix(p.String(), "settings."))
			}
		}
	}
	var faults bundle.Faults
	for _, line := range report.Problems().Lines() {
		faults = append(faults, bundle.SettingsFile+": "+line)
	}
	if len(faults) > 0 {
		return faults
	}
	return nil
}

// trialInputs has an input for each install mode that the bundle takes, since some objects exist in only one.
func trialInputs(b *bundle.Bundle) []Input {
	var inputs []Input
	for _, watch := range []string{``, `"watchNamespace":"own",`, `"watchNamespace":"other",`, `"watchNamespaces":["one","other"],`} {
		inline := []byte(`{` + watch + `"aggregateRoles":true}`)
		if _, report := config.Parse(inline, b, "own"); report.Err() == nil {
			inputs = append(inputs, Input{Name: dnsName(b.Package), Namespace: "own", Config: inline})
		}
	}
	return inputs
}

func checkBinding(at string, b bundle.Binding, objects []manifest.Object, report *config.Report) {
	target, err := targetOf(b)
	if err != nil {
		report.Problemf(at+".target.labelSelector", "%v", err)
		return
	}
	matches := slices.DeleteFunc(slices.Clone(objects), func(obj manifest.Object) bool { return !patch.Matches(target, obj) })
	if len(matches) == 0 {
		report.Problemf(at+".target", "%s", patch.ExplainNoMatch(target, objects))
		return
	}
	var containers []string
	reached := b.Include != nil
	for _, obj := range matches {
		// Null fits any field, so what is refused is the place and not the value.
		for _, edit := range editsOf(b, config.Setting{JSON: []byte("null")}, obj) {
			reached = true
			patch.Set(obj, edit.pointer, edit.value, at, report)
		}
		for _, name := range obj.Get("spec.template.spec.[containers,initContainers].@flatten.#.name").Array() {
			containers = append(containers, name.Str)
		}
	}
	if containers = slices.Compact(slices.Sorted(slices.Values(containers))); !reached {
		report.Problemf(at+".container", "matches nothing: there is no container %q, only %s%s", b.Container, strings.Join(containers, ", "), message.Hint(b.Container, containers))
	}
}
