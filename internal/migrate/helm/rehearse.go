package helm

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"olmx.dev/olmx/internal/cluster/verify"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/migrate/takeover/report"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/render/config"
)

// rehearse plans the first rollout as the controller will. It lets unknown values pass, since the release runs
// with them.
func (m Migrator) rehearse(
	ctx context.Context, p *ReleasePlan, inline *inlineConfig, running []manifest.Object, secrets []string,
) error {
	forecastWith := func() (*pipeline.Forecast, error) {
		setConfig(p.Extension, *inline)
		return m.Forecast(ctx, p.Extension)
	}
	forecast, err := forecastWith()
	if err == nil && forecast.End.OfKind(choose.InvalidConfig) {
		inline.UnknownValues = config.UnknownValuesWarn
		forecast, err = forecastWith()
	}
	switch {
	case err != nil:
		return err
	case forecast.End != nil:
		p.Problemf("%s", message.Redact(forecast.End.Error(), secrets))
		return nil
	case !forecast.Checked || len(forecast.Changes) == 0:
		p.Problemf("the takeover cannot be rehearsed without the right to read the Secrets in %s", m.Namespace)
		return nil
	}
	steps, err := forecast.PlanToEnd(ctx, forecast.Changes[0])
	if err != nil {
		return err
	}
	for _, warning := range steps.Rendered.ConfigWarnings {
		p.Notef("%s", message.Redact(warning.String(), secrets))
	}
	previews, err := m.Verifier.Preview(ctx, steps)
	for _, preview := range previews {
		p.judge(preview)
	}
	for _, change := range steps.Changes {
		if change.Live != nil {
			p.judgeLive(change, running)
		}
	}
	return err
}

const differs = "the repository's chart may not be the one that runs, or something has changed its objects"

func (p *ReleasePlan) judge(preview verify.Preview) {
	change := report.Change{Action: string(preview.Action), Ref: preview.Ref}
	switch {
	case preview.Before == nil || preview.After == nil:
	case preview.RestartsPods:
		p.Problemf("the pods of %s would restart; %s", preview.Ref, differs)
	case preview.Is(manifest.Secret) && !bytes.Equal(preview.Before.Body, preview.After.Body):
		p.Problemf("the values of %s would change; %s", preview.Ref, differs)
	default:
		var patch map[string]any
		data, _ := jsonpatch.CreateMergePatch(preview.Before.Body, preview.After.Body) // The server wrote both.
		_ = json.Unmarshal(data, &patch)
		change.Fields = convert.PathsOf(patch, "")
	}
	p.Changes = append(p.Changes, change)
}

// judgeLive finds what a dry run does not show: the fields that go once olmx has taken them from their managers.
func (p *ReleasePlan) judgeLive(change plan.Change, running []manifest.Object) {
	obj, current := change.Object, change.Live
	const trackingID, instance = "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"
	if current.Get("metadata.annotations").Map()[trackingID].Exists() ||
		current.Get("metadata.labels").Map()[instance].Exists() {
		text := "Argo CD tracks its objects; take them out of their Application first"
		if !slices.Contains(p.Problems, text) {
			p.Problemf("%s", text)
		}
	}
	if !obj.IsWorkload() {
		return
	}
	const template = "spec.template"
	i := slices.IndexFunc(running, func(other manifest.Object) bool { return other.ID() == obj.ID() })
	if i >= 0 && !live.Includes(obj.Get(template), running[i].Get(template)) {
		p.Problemf("the pod template of %s is not the one in Helm's manifest; %s", obj.Ref, differs)
	}
	for _, entry := range current.Get("metadata.managedFields").Array() {
		manager, fields := entry.Get("manager").Str, live.Fields(entry.Get("fieldsV1").Raw)
		isHelm := manager == helmManager || manager == "helm-controller" || fields.Has("spec", "selector")
		if !isHelm && fields.Has("spec", "template") && fields.Overlap(obj) {
			p.Problemf("%s has edited the pod template of %s, which the takeover would undo; "+
				"put that into the values with Helm first",
				manager, obj.Ref)
		}
	}
}
