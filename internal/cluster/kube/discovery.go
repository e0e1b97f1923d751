package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrNotServed says that the cluster has no such API.
var ErrNotServed = errors.New("the cluster does not serve this API")

// Resource is where the API server keeps a kind.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
}

// apis remembers the kinds that were found. One that was not is asked for again each time, since it may appear.
type apis struct {
	mu    sync.RWMutex
	known map[schema.GroupVersionKind]Resource
}

// Resource finds a kind, reading the discovery document of its group and version alone.
func (c *Client) Resource(ctx context.Context, gvk schema.GroupVersionKind) (Resource, error) {
	if resource, ok := c.apis.get(gvk); ok {
		return resource, nil
	}
	result := c.rest.Get().AbsPath(apiPath(gvk.GroupVersion())).SetHeader("Accept", acceptJSON).Timeout(requestTimeout).Do(ctx)
	body, err := result.Raw()
	if err == nil {
		var list metav1.APIResourceList
		if err = json.Unmarshal(body, &list); err == nil {
			c.apis.add(gvk.GroupVersion(), list.APIResources)
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return Resource{}, fmt.Errorf("discover %s: %w", gvk.GroupVersion(), err)
	}
	if resource, ok := c.apis.get(gvk); ok {
		return resource, nil
	}
	return Resource{}, fmt.Errorf("%s %s: %w", gvk.GroupVersion(), gvk.Kind, ErrNotServed)
}

// Serves reports whether the cluster has an API.
func (c *Client) Serves(ctx context.Context, gvk schema.GroupVersionKind) (bool, error) {
	_, err := c.Resource(ctx, gvk)
	if errors.Is(err, ErrNotServed) {
		return false, nil
	}
	return err == nil, err
}

// ForgetAPIs drops what the client knows of a group, after one of its CRDs has changed.
func (c *Client) ForgetAPIs(group string) {
	c.apis.mu.Lock()
	defer c.apis.mu.Unlock()
	maps.DeleteFunc(c.apis.known, func(gvk schema.GroupVersionKind, _ Resource) bool { return gvk.Group == group })
}

func (a *apis) get(gvk schema.GroupVersionKind) (Resource, bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	resource, ok := a.known[gvk]
	return resource, ok
}

func (a *apis) add(gv schema.GroupVersion, resources []metav1.APIResource) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.known == nil {
		a.known = map[schema.GroupVersionKind]Resource{}
	}
	for _, resource := range resources {
		if isSubresource := strings.Contains(resource.Name, "/"); !isSubresource {
			a.known[gv.WithKind(resource.Kind)] = Resource{gv.WithResource(resource.Name), resource.Namespaced}
		}
	}
}

func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.Group + "/" + gv.Version
}
