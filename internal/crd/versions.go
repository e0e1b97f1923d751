package crd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"olmx.dev/olmx/internal/cluster/kube"
)

// ErrRewrite marks a failure to rewrite resources in the storage version.
var ErrRewrite = errors.New("resources stored in an older version could not be rewritten")

// ErrStorageVersionDropped marks an update that would leave stored resources unreadable.
var ErrStorageVersionDropped = errors.New("the storage version is dropped while resources exist")

// PrepareFor does what must come before the CRD is updated to next, so that the server accepts the update and every
// resource stays readable. It is safe to repeat.
func (d *Definition) PrepareFor(ctx context.Context, client *kube.Client, next *Definition) error {
	if next.Version(d.StorageVersion()) == nil {
		return d.moveStorage(ctx, client, next)
	}
	dropsStored := slices.ContainsFunc(d.Status.StoredVersions, func(v string) bool { return next.Version(v) == nil })
	losesWebhook := d.ConvertsByWebhook() && !next.ConvertsByWebhook()
	if dropsStored || losesWebhook {
		if err := d.rewrite(ctx, client); err != nil {
			return err
		}
	}
	if losesWebhook {
		// An apply would leave an injected caBundle behind, which the server refuses without a webhook.
		return d.DropWebhook(ctx, client)
	}
	return nil
}

// DropWebhook sets the conversion strategy to None, whatever that does to resources of older versions.
func (d *Definition) DropWebhook(ctx context.Context, client *kube.Client) error {
	return client.MergePatch(ctx, Ref(d.Name), specPatch{Spec: versionsPatch{Conversion: noConversion}})
}

// Disarm makes a CRD independent of its conversion webhook, which is about to go: a dead one blocks garbage collection
// and namespace deletion. Afterwards only the storage version is served.
func (d *Definition) Disarm(ctx context.Context, client *kube.Client) error {
	if !d.ConvertsByWebhook() {
		return nil
	}
	// First, while the webhook runs. Without it, the next write to an older resource would prune all of its fields.
	if err := d.rewrite(ctx, client); err != nil {
		return err
	}
	versions := slices.Clone(d.Spec.Versions)
	for i := range versions {
		versions[i].Served = versions[i].Storage
	}
	return client.MergePatch(ctx, Ref(d.Name), specPatch{Spec: versionsPatch{Versions: versions, Conversion: noConversion}})
}

// rewrite stores every resource in the storage version, and then says so in status.storedVersions.
func (d *Definition) rewrite(ctx context.Context, client *kube.Client) error {
	storage := d.StorageVersion()
	if !slices.ContainsFunc(d.Status.StoredVersions, func(v string) bool { return v != storage }) {
		return nil
	}
	for resource, err := range d.resources(ctx, client, 0) {
		if err == nil {
			// An empty patch changes no field, but the server encodes the resource anew.
			if err = client.MergePatch(ctx, d.refTo(resource), struct{}{}); kube.IsAbsent(err) {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w in %s: %w", d.Name, ErrRewrite, storage, err)
		}
	}
	return d.setStoredVersion(ctx, client, storage)
}

// moveStorage changes the storage version of a CRD without resources to next's. The server takes that only in steps.
func (d *Definition) moveStorage(ctx context.Context, client *kube.Client, next *Definition) error {
	if inUse, err := d.HasResources(ctx, client); err != nil {
		return err
	} else if inUse {
		return fmt.Errorf("%s: %w", d.Name, ErrStorageVersionDropped)
	}
	storage := *next.Version(next.StorageVersion())
	versions := []apiextensionsv1.CustomResourceDefinitionVersion{storage}
	for _, version := range d.Spec.Versions {
		if version.Name != storage.Name {
			version.Storage = false
			versions = append(versions, version)
		}
	}
	if err := client.MergePatch(ctx, Ref(d.Name), specPatch{Spec: versionsPatch{Versions: versions}}); err != nil {
		return err
	}
	return d.setStoredVersion(ctx, client, storage.Name)
}

func (d *Definition) setStoredVersion(ctx context.Context, client *kube.Client, version string) error {
	patch := map[string]map[string][]string{"status": {"storedVersions": {version}}}
	return client.MergePatch(ctx, Ref(d.Name), patch, "status")
}

type specPatch struct {
	Spec versionsPatch `json:"spec"`
}

type versionsPatch struct {
	Versions   []apiextensionsv1.CustomResourceDefinitionVersion `json:"versions,omitempty"`
	Conversion map[string]*string                                `json:"conversion,omitempty"`
}

var noConversion = map[string]*string{"strategy": new(string(apiextensionsv1.NoneConverter)), "webhook": nil}
