package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/render/profile"
)

// awaitStatuses waits until each status is ready or stalled, and is newer than the last change that it depends on.
func awaitStatuses(
	cmd *cobra.Command, flags *connect.ClusterFlags, reader *kube.Client, names []string, timeout time.Duration,
) ([]Summary, error) {
	writer, err := flags.Client(cmd)
	if err != nil {
		return nil, err
	}
	waiter := statusWaiter{reader, writer, names}
	parent := cmd.Context()
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	cmd.SetContext(ctx) // One timeout covers both waits.
	defer cmd.SetContext(parent)

	var cause string
	err = wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		pending, err := waiter.pendingInput(ctx)
		if pending != "" && pending != cause {
			cause = pending
			fmt.Fprintln(cmd.ErrOrStderr(), "waiting for", pending)
		}
		return pending == "", err
	})
	if err == nil {
		err = waiter.requestRechecks(ctx)
	}
	if err != nil {
		return nil, explainWait(err, timeout)
	}
	return Follow(cmd, reader, names, timeout, func(s Summary) bool { return s.Ready || s.Stalled })
}

// explainWait says why a wait has ended early.
func explainWait(err error, timeout time.Duration) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("not ready after %s", timeout)
	case errors.Is(err, context.Canceled):
		return errors.New("the wait was interrupted; the controller goes on")
	default:
		return err
	}
}

// statusWaiter deals with the changes that an extension's own generation and annotations do not show.
type statusWaiter struct {
	reader *kube.Client
	writer client.Client
	// names has one extension or set, or is empty for all.
	names []string
}

// extensions returns those that the wait is about.
func (w statusWaiter) extensions(ctx context.Context) ([]*v1.ClusterExtension, error) {
	if len(w.names) == 0 {
		return connect.ListExtensions(ctx, w.reader)
	}
	name, onlySet := strings.CutPrefix(w.names[0], setPrefix)
	if !onlySet {
		ext, err := connect.GetExtension(ctx, w.reader, name)
		if !ui.IsRefusal(err) {
			return []*v1.ClusterExtension{ext}, err
		}
	}
	all, err := connect.ListExtensions(ctx, w.reader)
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	return slices.DeleteFunc(all, func(ext *v1.ClusterExtension) bool {
		return ext.Labels[profile.SetLabel] != name
	}), err
}

// catalogs returns none to someone who may not read them.
func (w statusWaiter) catalogs(ctx context.Context) ([]v1.ClusterCatalog, error) {
	var list v1.ClusterCatalogList
	err := w.writer.List(ctx, &list)
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	return list.Items, err
}

// pendingInput names a set or a catalog whose latest edit has not reached the extensions yet, or returns "".
func (w statusWaiter) pendingInput(ctx context.Context) (string, error) {
	extensions, err := w.extensions(ctx)
	if err != nil {
		return "", err
	}
	sets, err := readSetStatuses(ctx, w.reader)
	if err != nil {
		return "", err
	}
	catalogs, err := w.catalogs(ctx)
	if err != nil {
		return "", err
	}
	for _, ext := range extensions {
		for _, set := range sets {
			if set.Reason == ReasonPending && ext.Labels[profile.SetLabel] == set.Name {
				return "the set " + set.Name, nil
			}
		}
		for _, catalog := range catalogs {
			if selects(ext, &catalog) && isLoading(&catalog) {
				return "the catalog " + catalog.Name, nil
			}
		}
	}
	return "", nil
}

func isLoading(catalog *v1.ClusterCatalog) bool {
	progressing := meta.FindStatusCondition(catalog.Status.Conditions, v1.TypeProgressing)
	return catalog.Status.ObservedGeneration != catalog.Generation ||
		progressing != nil && progressing.Reason == v1.ReasonRollingOut
}

func selects(ext *v1.ClusterExtension, catalog *v1.ClusterCatalog) bool {
	filter := ext.Spec.Source.Catalog
	if filter == nil || filter.Selector == nil {
		return filter != nil
	}
	selector, err := metav1.LabelSelectorAsSelector(filter.Selector)
	name := labels.Set{v1.MetadataNameLabel: catalog.Name}
	return err == nil && selector.Matches(labels.Merge(catalog.Labels, name))
}

// requestRechecks asks the controller for a new status where the present one may be out of date. Someone who may only
// read gets the present one.
func (w statusWaiter) requestRechecks(ctx context.Context) error {
	extensions, err := w.extensions(ctx)
	if err != nil {
		return err
	}
	catalogs, err := w.catalogs(ctx)
	if err != nil {
		return err
	}
	now := time.Now().UTC().Format(time.RFC3339Nano)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1.AnnotationRecheck, now)
	for _, ext := range extensions {
		if !needsRecheck(ext, catalogs) {
			continue
		}
		err := w.writer.Patch(ctx, ext, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(connect.FieldManager))
		if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// needsRecheck is true of a stalled extension, since its cause may have been fixed anywhere on the cluster, and of one
// whose status is older than a change of its catalogs.
func needsRecheck(ext *v1.ClusterExtension, catalogs []v1.ClusterCatalog) bool {
	if !ext.StatusIsCurrent() {
		return false
	}
	if meta.IsStatusConditionTrue(ext.Status.Conditions, v1.TypeStalled) {
		return true
	}
	var written time.Time
	for _, entry := range ext.ManagedFields {
		if entry.Subresource == "status" && entry.Time != nil && entry.Time.After(written) {
			written = entry.Time.Time
		}
	}
	// These times count whole seconds, so an equal one may be the later.
	isLater := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Time != nil && !entry.Time.Time.Before(written)
	}
	return slices.ContainsFunc(catalogs, func(catalog v1.ClusterCatalog) bool {
		return selects(ext, &catalog) && slices.ContainsFunc(catalog.ManagedFields, isLater)
	})
}
