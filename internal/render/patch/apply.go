package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sort"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// applyTo returns obj with the step applied, or reports why that cannot be.
func (s *step) applyTo(obj manifest.Object, report *config.Report) (manifest.Object, bool) {
	kind, _ := bundle.KindOf(obj.GroupKind())
	before := obj.JSON()
	var (
		after []byte
		err   error
	)
	if s.Merge != nil {
		if after, err = merge(before, s.Merge, kind); err != nil {
			report.Problemf(s.mergePath, "cannot be merged into %s: %v", obj.Ref, err)
		}
	} else if after, err = applyOperations(before, s.JSON); err != nil {
		failed := sort.Search(len(s.JSON), func(i int) bool {
			_, err := applyOperations(before, s.JSON[:i+1])
			return err != nil
		})
		op := s.JSON[min(failed, len(s.JSON)-1)]
		report.Problemf(yamlfile.Index(s.path+".json", failed), "cannot %s %q in %s: %s", op.Op, *op.Path, obj.Ref, explainOperation(err))
	}
	if err != nil {
		return obj, false
	}
	return s.accept(obj, kind, after, report)
}

func merge(object, patch []byte, kind bundle.Kind) (merged []byte, err error) {
	// A CRD has no merge keys, and strategicpatch cannot follow the unions in its schema.
	if kind.Type == nil || kind.Type.Name() == manifest.CRD.Kind {
		return jsonpatch.MergePatch(object, patch)
	}
	defer func() {
		// strategicpatch panics when it compares merge keys that are mappings or lists.
		if recover() != nil {
			err = errors.New("a list's key, such as a name, is not a plain value")
		}
	}()
	return strategicpatch.StrategicMergePatch(object, patch, reflect.New(kind.Type).Interface())
}

func applyOperations(object []byte, operations []config.Operation) (patched []byte, err error) {
	encoded, err := json.Marshal(operations)
	if err != nil {
		return nil, err
	}
	patch, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return nil, err
	}
	defer func() {
		// The library panics on some operations inside a null.
		if recover() != nil {
			err = jsonpatch.ErrMissing
		}
	}()
	// Each copy can double the object.
	return patch.ApplyWithOptions(object, &jsonpatch.ApplyOptions{AccumulatedCopySizeLimit: config.MaxBytes})
}

func explainOperation(err error) string {
	switch _, tooLarge := errors.AsType[*jsonpatch.AccumulatedCopySizeError](err); {
	case tooLarge:
		return fmt.Sprintf("the copies are larger than the limit of %s", yamlfile.Size(config.MaxBytes))
	case errors.Is(err, jsonpatch.ErrTestFailed):
		return "the object has another value there"
	case errors.Is(err, jsonpatch.ErrMissing):
		return `the object has no such path; see it with "olmx render", and add a missing list or mapping as a whole`
	case errors.Is(err, jsonpatch.ErrInvalidIndex):
		return "the list has no such index"
	}
	return err.Error()
}
