package rollout

import (
	"context"
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/release"
)

// KeptTemplateAnnotation marks a Deployment whose pod template is OLMv0's. That has extras which olmx does not render,
// and removing them would restart the pods, so it stays until the rendered template first changes.
// A migration sets it to KeepTemplate, and the first revision to a hash of the template that it stands in for.
const (
	KeptTemplateAnnotation = "olmx.dev/kept-template"
	KeepTemplate           = "true"
)

func (e *Engine) keepTemplates(ctx context.Context, rev, head *release.Revision) error {
	for i, obj := range rev.Objects {
		if !obj.Is(manifest.Deployment) {
			continue
		}
		hash := fmt.Sprintf("%.16x", sha256.Sum256([]byte(obj.Get("spec.template").Raw)))
		var holder appsv1.Deployment
		var err error
		if recorded, ok := head.Object(obj.Ref); ok && recorded.Annotations[KeptTemplateAnnotation] == hash {
			err = recorded.Into(&holder)
		} else if head == nil {
			_, err = e.Client.Get(ctx, obj.Ref, &holder)
		}
		if err != nil {
			return err
		}
		if mark := holder.Annotations[KeptTemplateAnnotation]; mark != hash && mark != KeepTemplate {
			continue
		}
		delete(holder.Spec.Template.Annotations, "kubectl.kubernetes.io/restartedAt") // That stays kubectl's.
		if obj, err = obj.With("spec.template", holder.Spec.Template); err != nil {
			return err
		}
		rev.Objects[i] = obj.WithAnnotations(map[string]string{KeptTemplateAnnotation: hash})
	}
	return nil
}
