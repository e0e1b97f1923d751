package migration

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/migrate/olmv0"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/render/expand"
	"olmx.dev/olmx/test/harness"
)

var errCut = errors.New("the connection is cut")

// migrator is what the CLI runs, with a test between it and the API server.
type migrator struct {
	olmv0.Migrator
	t    testing.TB
	keys []olmv0.Key
	next http.RoundTripper
	// writes lists those that have succeeded in the latest run, as "METHOD path body".
	writes []string
	// limit, unless 0, is the number of writes after which no request gets through.
	limit      int
	afterWrite func(write string)
}

func newMigrator(t testing.TB, fixtures ...*fixture) *migrator {
	m := &migrator{t: t, afterWrite: func(string) {}}
	config := rest.CopyConfig(cluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		m.next = next
		return m
	})
	client, err := kube.New(config)
	require.NoError(t, err)
	images := image.NewClient(image.Options{CacheDir: t.TempDir()})
	m.Migrator = olmv0.Migrator{
		Client: client, Namespace: install.DefaultNamespace, Report: func(olmv0.Key, string) {},
		Pull: func(ctx context.Context, ref string) (*bundle.Bundle, error) {
			pulled, err := pipeline.New(pipeline.Options{Client: client, Namespace: install.DefaultNamespace}).PullImage(ctx, images, "", ref)
			if err != nil {
				return nil, err
			}
			return expand.AsBundle(pulled.Bundle)
		},
	}
	for _, f := range fixtures {
		index, err := catalog.Load(ctx, f.catalog, io.Discard)
		require.NoError(t, err)
		m.Catalogs = append(m.Catalogs, catalog.Source{Name: f.Name, Index: index})
		m.keys = append(m.keys, olmv0.Key{Namespace: f.Namespace, Name: f.Name})
	}
	return m
}

func (m *migrator) RoundTrip(request *http.Request) (*http.Response, error) {
	if m.limit > 0 && len(m.writes) >= m.limit {
		return nil, errCut
	}
	response, err := m.next.RoundTrip(request)
	if err != nil || request.Method == http.MethodGet || request.URL.Query().Has("dryRun") || response.StatusCode >= http.StatusMultipleChoices {
		return response, err
	}
	write := &strings.Builder{}
	write.WriteString(request.Method + " " + request.URL.Path + " ")
	body, err := request.GetBody()
	if err == nil && !strings.Contains(request.URL.Path, "/"+install.DefaultNamespace+"/secrets") {
		_, err = io.Copy(write, body)
	}
	m.writes = append(m.writes, write.String())
	m.afterWrite(write.String())
	return response, err
}

func (m *migrator) check() []*olmv0.SubscriptionPlan {
	plans, err := m.Check(ctx, m.keys)
	require.NoError(m.t, err)
	return plans
}

// apply runs until limit writes, or with 0 to the end. It reports whether it got there.
func (m *migrator) apply(limit int) bool {
	m.t.Helper()
	return m.run(m.check(), m.Apply, limit)
}

func (m *migrator) rollback(limit int) bool {
	m.t.Helper()
	plans, err := m.PlanRollback(ctx, m.keys, nil)
	require.NoError(m.t, err)
	return m.run(plans, m.Rollback, limit)
}

func (m *migrator) run(plans []*olmv0.SubscriptionPlan, do func(context.Context, *olmv0.SubscriptionPlan) error, limit int) bool {
	m.t.Helper()
	m.writes, m.limit = nil, limit
	defer func() { m.limit = 0 }()
	bounded, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	for _, plan := range plans {
		require.Empty(m.t, plan.Problems)
		err := do(bounded, plan)
		if errors.Is(err, errCut) {
			return false
		}
		require.NoError(m.t, err)
		require.Empty(m.t, plan.Problems)
	}
	return true
}
