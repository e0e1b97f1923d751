package migration

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"olmx.dev/olmx/test/harness"
)

const csvFinalizer = "operators.coreos.com/csv-cleanup"

// asOLM writes under OLMv0's field manager.
func asOLM() client.Client { return client.WithFieldOwner(cluster.Client, "olm") }

// load creates what is missing of the objects, in order, with their status. Owner references get the cluster's UIDs.
func load(t testing.TB, objects ...*object) {
	t.Helper()
	for _, saved := range objects {
		obj := saved.DeepCopy()
		owners := obj.GetOwnerReferences()
		for i, owner := range owners {
			kind, namespace := owner.Kind, obj.GetNamespace()
			if kind == "customresourcedefinition" { // So OLMv0 spells it.
				kind = "CustomResourceDefinition"
			}
			owners[i].UID = get(t, kind, namespace, owner.Name).GetUID()
		}
		if current := obj.DeepCopy(); cluster.Exists(t, obj.GetNamespace(), obj.GetName(), current) {
			if len(owners) > len(current.GetOwnerReferences()) {
				current.SetOwnerReferences(owners)
				require.NoError(t, asOLM().Update(ctx, current))
			}
			continue
		}
		obj.SetOwnerReferences(owners)
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		if err := asOLM().Create(ctx, obj); obj.GetKind() != "Namespace" || !apierrors.IsAlreadyExists(err) { // Parallel tests share some.
			require.NoError(t, err, idOf(obj))
		}
		if status := saved.Object["status"]; status != nil && obj.GroupVersionKind().Group == "operators.coreos.com" {
			obj.Object["status"] = status
			require.NoError(t, asOLM().Status().Update(ctx, obj), idOf(obj))
		}
	}
}

// runOLMv0 does for the CSVs of a namespace, until the test ends, those things of OLMv0's that can harm a move.
func runOLMv0(t testing.TB, namespace string) {
	running, stop := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	for _, kind := range []string{csvKind, "Subscription"} {
		events, err := cluster.Client.Watch(running, listOf(kind), client.InNamespace(namespace), harness.FromCache())
		require.NoError(t, err)
		watchers.Go(func() {
			for range events.ResultChan() {
				assert.NoError(t, syncCSVs(namespace))
			}
		})
	}
	t.Cleanup(func() {
		stop()
		watchers.Wait()
	})
}

func syncCSVs(namespace string) error {
	patient := wait.Backoff{Steps: 50, Duration: 10 * time.Millisecond, Jitter: 1}
	return retry.RetryOnConflict(patient, func() error { return client.IgnoreNotFound(syncOnce(namespace)) })
}

func syncOnce(namespace string) error {
	csvs := listOf(csvKind)
	if err := cluster.Client.List(ctx, csvs, client.InNamespace(namespace)); err != nil {
		return err
	}
	for _, obj := range csvs.Items {
		var csv v1alpha1.ClusterServiceVersion
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &csv)
		switch {
		case err != nil || csv.IsCopied():
		case csv.DeletionTimestamp != nil && controllerutil.RemoveFinalizer(&obj, csvFinalizer):
			if err = cleanUpAfter(&csv); err == nil {
				err = asOLM().Update(ctx, &obj)
			}
		case csv.DeletionTimestamp != nil:
		case controllerutil.AddFinalizer(&obj, csvFinalizer):
			err = asOLM().Update(ctx, &obj)
		case csv.Status.Reason != frozenReason && csv.Spec.MinKubeVersion != "999.0.0":
			err = redeployIfUnsubscribed(&csv)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cleanUpAfter is the finalizer, which pays no heed to orphan propagation.
func cleanUpAfter(csv *v1alpha1.ClusterServiceVersion) error {
	var errs []error
	owned := client.MatchingLabels{"olm.owner": csv.Name, "olm.owner.kind": csvKind, "olm.owner.namespace": csv.Namespace}
	for _, kind := range append([]string{"ClusterRole", "ClusterRoleBinding"}, webhookKinds...) {
		errs = append(errs, cluster.Client.DeleteAllOf(ctx, named(kind, "", ""), owned))
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		for _, name := range webhook.ConversionCRDs {
			patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"conversion":{"strategy":"None","webhook":null}}}`))
			errs = append(errs, asOLM().Patch(ctx, named("CustomResourceDefinition", "", name), patch))
		}
	}
	copies := listOf(csvKind)
	errs = append(errs, cluster.Client.List(ctx, copies, client.MatchingLabels{"olm.copiedFrom": csv.Namespace}))
	gone := slices.DeleteFunc(copies.Items, func(copied object) bool { return copied.GetName() != csv.Name })
	for _, kind := range []string{"OperatorCondition", "Role", "RoleBinding"} {
		gone = append(gone, *named(kind, csv.Namespace, csv.Name))
	}
	for _, obj := range gone {
		errs = append(errs, client.IgnoreNotFound(cluster.Client.Delete(ctx, &obj)))
	}
	return errors.Join(errs...)
}

// redeployIfUnsubscribed restarts the pods without the config, once no Subscription says that it installed the CSV.
func redeployIfUnsubscribed(csv *v1alpha1.ClusterServiceVersion) error {
	subscriptions := listOf("Subscription")
	if err := cluster.Client.List(ctx, subscriptions, client.InNamespace(csv.Namespace)); err != nil {
		return err
	}
	if slices.ContainsFunc(subscriptions.Items, func(sub object) bool { return text(&sub, "status", "installedCSV") == csv.Name }) {
		return nil
	}
	// OLMv0 writes the CSV's status first, which fails when that has changed.
	now := named(csvKind, csv.Namespace, csv.Name)
	if err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(now), now); err != nil || now.GetResourceVersion() != csv.ResourceVersion {
		return err
	}
	for _, spec := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		var d appsv1.Deployment
		if err := cluster.Client.Get(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: spec.Name}, &d); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		d.Spec.Template.Spec.Containers[0].Env = spec.Spec.Template.Spec.Containers[0].Env
		if err := asOLM().Update(ctx, &d); err != nil {
			return err
		}
	}
	return nil
}
