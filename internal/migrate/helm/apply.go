package helm

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "olmx.dev/olmx/api/v1"
)

const pollInterval = 200 * time.Millisecond

// Apply carries a plan out, and waits until the extension is ready. After an interruption, check and apply again.
func (m Migrator) Apply(ctx context.Context, p *ReleasePlan) error {
	ref := m.Identity.Extension(p.Extension.Name)
	if !p.Resumes {
		if err := m.saveValues(ctx, p); err != nil {
			return err
		}
		if _, err := m.Client.Create(ctx, ref, toJSON(p.Extension), false); err != nil {
			return err
		}
	}
	said := "the controller has not looked at it"
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		ext, err := m.extension(ctx, ref.Name)
		if ext == nil || !ext.StatusIsCurrent() {
			return false, err
		}
		if ready := meta.FindStatusCondition(ext.Status.Conditions, v1.TypeReady); ready != nil {
			said = ready.Message
		}
		if meta.IsStatusConditionTrue(ext.Status.Conditions, v1.TypeStalled) {
			return false, fmt.Errorf("it is stalled")
		}
		return meta.IsStatusConditionTrue(ext.Status.Conditions, v1.TypeReady), nil
	})
	if err != nil {
		return fmt.Errorf("the ClusterExtension %s is not ready (%w): %s", ref.Name, err, said)
	}
	// Or every later version could take whatever stands in its way.
	_, err = m.Client.EditMetadata(ctx, ref, func(ext *metav1.ObjectMeta) { delete(ext.Annotations, v1.AnnotationAdopt) })
	return err
}

func (m Migrator) saveValues(ctx context.Context, p *ReleasePlan) error {
	if p.secretValues == nil {
		return nil
	}
	secrets := m.Client.Typed.CoreV1().Secrets(m.Namespace)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: valuesSecret(p.Extension.Name)},
		Data:       map[string][]byte{"values.yaml": p.secretValues},
	}
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}
