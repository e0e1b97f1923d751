package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const (
	finalizer = "example.com/sample"
	// The operator writes these annotations on each resource.
	answerAnnotation  = "example.com/answer"
	versionAnnotation = "example.com/operator-version"
	// holdAnnotation keeps the finalizer on a resource, as a slow clean-up would.
	holdAnnotation = "example.com/hold"
)

func operate(ctx context.Context, s settings) error {
	kind, _ := schema.ParseKindArg(os.Getenv("SAMPLE_KIND"))
	if kind == nil {
		return errors.New("set SAMPLE_KIND to KIND.VERSION.GROUP")
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	options := ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}
	if s.WatchNamespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{}
		for namespace := range strings.SplitSeq(s.WatchNamespace, ",") {
			options.Cache.DefaultNamespaces[namespace] = cache.Config{}
		}
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), kind: *kind, settings: s}
	// Annotations are no reason to reconcile, or an old and a new pod would answer each other.
	changed := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectNew.GetGeneration() != e.ObjectOld.GetGeneration() || e.ObjectNew.GetDeletionTimestamp() != nil
	}}
	if err := ctrl.NewControllerManagedBy(mgr).For(r.empty()).WithEventFilter(changed).Complete(r); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return mgr.Start(ctx) })
	group.Go(func() error { return serve(ctx, func() any { return s }, webhooks()) })
	return group.Wait()
}

type reconciler struct {
	client client.Client
	kind   schema.GroupVersionKind
	settings
}

func (r *reconciler) empty() *unstructured.Unstructured {
	resource := &unstructured.Unstructured{}
	resource.SetGroupVersionKind(r.kind)
	return resource
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	resource := r.empty()
	if err := r.client.Get(ctx, request.NamespacedName, resource); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if resource.GetDeletionTimestamp() != nil {
		return ctrl.Result{}, client.IgnoreNotFound(r.finalize(ctx, resource))
	}
	if err := r.answer(ctx, resource); err != nil {
		return ctrl.Result{}, err
	}
	// There is no leader, so during a rollout an old pod may write last.
	return ctrl.Result{RequeueAfter: 2 * time.Second}, nil
}

func (r *reconciler) answer(ctx context.Context, resource *unstructured.Unstructured) error {
	before := resource.DeepCopy()
	answer := strings.ReplaceAll(r.Template, "{{ .Name }}", resource.GetName())
	resource.SetAnnotations(labels.Merge(resource.GetAnnotations(), labels.Set{
		answerAnnotation: answer, versionAnnotation: r.Version,
	}))
	controllerutil.AddFinalizer(resource, finalizer)
	if !equality.Semantic.DeepEqual(before, resource) {
		if err := r.client.Update(ctx, resource); err != nil {
			return err
		}
		slog.Info("answered", "name", resource.GetName(), "answer", answer)
	}
	if r.OperandImage == "" {
		return nil
	}
	//nolint:staticcheck // The typed object is shorter.
	return r.client.Patch(ctx, r.operand(resource), client.Apply, client.FieldOwner("sample-operator"))
}

func (r *reconciler) finalize(ctx context.Context, resource *unstructured.Unstructured) error {
	if _, held := resource.GetAnnotations()[holdAnnotation]; held || !controllerutil.RemoveFinalizer(resource, finalizer) {
		return nil
	}
	if r.OperandImage != "" {
		if err := r.client.Delete(ctx, r.operand(resource)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the operand: %w", err)
		}
	}
	slog.Info("finalized", "name", resource.GetName())
	return r.client.Update(ctx, resource)
}

// operand has no owner reference, so that only the finalizer removes it.
func (r *reconciler) operand(resource client.Object) *appsv1.Deployment {
	name := resource.GetName() + "-operand"
	app := map[string]string{"app": name}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Namespace: resource.GetNamespace(), Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: app},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: app},
				Spec: corev1.PodSpec{
					Containers: []corev1.Container{{Name: "operand", Image: r.OperandImage, Args: []string{"operand"}}},
				},
			},
		},
	}
}
