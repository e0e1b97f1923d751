package plan

import (
	"slices"

	operatorcrds "github.com/operator-framework/api/crds"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

// planRollout orders the writes of a revision that has not been healthy yet. Each phase waits for those before it.
func (p *planner) planRollout() {
	p.then("conflicts", p.failOnConflicts()) // Another extension may have won a race since the revision was checked.
	p.then("marker", each(p.owned(p.History.Inventory), p.extendMarker))
	p.then("Namespaces", each(filter(p.Changes, isNamespace), p.write))
	p.then("prerequisites", p.prerequisites())
	p.then("Certificates in the way", each(p.Stale, p.dismissCertManager))
	p.then("trust both CAs", append(p.trustBothCAs(), each(p.changesOf(interceptors), p.trustChartCA)...))
	// The new pods will not convert a kind that has left their bundle.
	p.then("detach conversion webhooks", each(p.staleOf(definitions), p.detachConversionWebhook))
	p.then("CRDs", each(p.changesOf(definitions), p.writeCRD(p.writeTransitional)))
	p.then("CRDs served", each(p.changesOf(definitions), func(c Change) Task { return Task{AwaitServed{c.Object}} }))
	p.then("the chart's own kinds", p.awaitOwnKinds())
	p.thenHooks(p.rolloutEvent("pre"))
	p.then("accounts, RBAC, config and Services", each(slices.DeleteFunc(p.changesOf(support), func(c Change) bool {
		return isNamespace(c) || p.isChartJob(c)
	}), p.writeTransitional))
	p.then("harmless webhooks", each(p.changesOf(interceptors), p.createHarmless))
	p.then("budgets in the way", each(p.budgetsInTheWay(), p.prune))
	p.then("workloads in the way", each(p.DeleteFirst, func(obj *live.Object) Task {
		return deleteAndWait(obj, podsStopping)
	}))
	p.then("workloads", each(append(p.changesOf(workloads), filter(p.Changes, p.isChartJob)...), p.write))
	p.then("a pod that has run", p.awaitScaledDown())
	p.then("certificates issued", each(p.managed, p.awaitIssued))
	p.then("final forms", each(p.changesOf(support), p.writeFinal))
	p.then("webhooks take connections", each(p.objects, p.awaitConnections))
	p.then("final forms of CRDs", each(p.changesOf(definitions), p.writeFinal))
	p.then("webhooks and APIServices", each(slices.DeleteFunc(p.changesOf(interceptors), p.isHarmless), p.write))
	p.then("Jobs and claims", p.awaitJobsAndClaims())
	p.thenHooks(p.rolloutEvent("post"))
	// It may be a hook that gives them their CA.
	p.then("final forms of webhooks", each(filter(p.changesOf(interceptors), p.isHarmless), p.write))
	p.thenMarkAndPrune()
	// Last, so that no budget ever selects the pods of a DaemonSet that is on its way out.
	p.then("budgets", each(p.changesOf(budgets), p.write))
}

// planRepair restores all that it can: one object that cannot be written must not keep the pods down.
func (p *planner) planRepair() {
	exists := func(want bool) []Change {
		return filter(p.changesOf(interceptors), func(c Change) bool { return (c.Live != nil && !p.isHarmless(c)) == want })
	}
	p.anyway("prerequisites", p.prerequisites())
	p.anyway("CRDs", each(p.changesOf(definitions), p.writeCRD(p.write)))
	p.anyway("accounts, RBAC, config and Services", each(p.changesOf(support), p.write))
	p.anyway("harmless webhooks", each(p.changesOf(interceptors), p.createHarmless))
	p.anyway("workloads", each(p.changesOf(workloads), p.write))
	p.anyway("budgets", each(p.changesOf(budgets), p.write))
	// A webhook that stands keeps getting its caBundle. One that has gone stays away until its pods are back.
	p.anyway("webhooks and APIServices", each(exists(true), p.write))
	p.then("missing webhooks and APIServices", each(exists(false), p.write))
	p.thenPrune()
	p.anyway("marker", p.writeMarker(p.Retained))
	p.anyway("certificates issued", each(p.managed, p.awaitIssued))
	p.anyway("conflicts", p.failOnConflicts())
}

func (p *planner) then(name string, tasks []Task) {
	if len(tasks) > 0 {
		p.Phases = append(p.Phases, Phase{Name: name, Gated: true, Tasks: tasks})
	}
}

func (p *planner) anyway(name string, tasks []Task) {
	if len(tasks) > 0 {
		p.Phases = append(p.Phases, Phase{Name: name, Tasks: tasks})
	}
}

// each returns the task of every item that has one.
func each[Item any](items []Item, taskOf func(Item) Task) (tasks []Task) {
	for _, item := range items {
		if task := taskOf(item); len(task) > 0 {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// group is a set of kinds that are written together.
type group int

const (
	definitions  group = iota // CRDs go first: an operator that starts without its APIs crashes.
	support                   // Accounts, RBAC, config and Services.
	workloads                 // Their phase ends when their pods are ready.
	interceptors              // Webhooks, policies and APIServices, which could block their own pods.
	budgets
)

func groupOf(ref manifest.Ref) group {
	switch {
	case ref.Is(manifest.CRD):
		return definitions
	case ref.IsWorkload():
		return workloads
	case ref.Is(manifest.APIService) || ref.GroupKind().Group == manifest.AdmissionGroup:
		return interceptors
	case ref.Is(manifest.DisruptionBudget):
		return budgets
	default:
		return support
	}
}

func (p *Plan) changesOf(g group) []Change {
	return filter(p.Changes, func(c Change) bool { return groupOf(c.Object.Ref) == g })
}

func (p *Plan) staleOf(g group) []*live.Object {
	return filter(p.Stale, func(obj *live.Object) bool { return groupOf(obj.Ref) == g })
}

func (p *planner) failOnConflicts() []Task {
	if err := p.conflicts.Err(); err != nil {
		return []Task{{Fail{err}}}
	}
	return nil
}

// operatorConditionCRD is OLMv0's. It belongs to no extension, and is never removed.
var operatorConditionCRD = manifest.CRDRef("operatorconditions." + manifest.OLMv0Group)

func (p *planner) prerequisites() (tasks []Task) {
	tasks = p.prepareNamespace()
	if !slices.ContainsFunc(p.Skipped, func(ref manifest.Ref) bool { return ref.Is(manifest.OperatorCondition) }) {
		return tasks
	}
	wait := Wait{Ref: operatorConditionCRD, Reason: "it does not serve v2 yet"}
	if p.seen.Get(operatorConditionCRD) != nil {
		return append(tasks, Task{wait})
	}
	definition, err := manifest.From(operatorcrds.OperatorCondition())
	if definition.Ref = operatorConditionCRD; err != nil {
		return append(tasks, Task{Fail{err}})
	}
	return append(tasks, Task{Apply{Object: definition}, wait})
}

// budgetsInTheWay go before a DaemonSet comes: a budget that selects its pods blocks every node drain.
func (p *planner) budgetsInTheWay() []*live.Object {
	if slices.ContainsFunc(p.Changes,
		func(c Change) bool { return c.Action == Create && c.Object.Is(manifest.DaemonSet) }) {
		return p.staleOf(budgets)
	}
	return nil
}

func (p *planner) writeTransitional(change Change) Task {
	if change.Transitional != nil {
		change.Object = *change.Transitional
		if p.inSync(change.Object, change.Live) {
			return nil
		}
	}
	return p.write(change)
}

func (p *planner) writeFinal(change Change) Task {
	if change.Transitional == nil {
		return nil
	}
	return append(dropLostWebhook(change), applyStep(change.Object, change.Live))
}

// write returns the steps of one change.
func (p *planner) write(change Change) (task Task) {
	obj, current := change.Object, change.Live
	apply := applyStep(obj, current)
	switch change.Action {
	case Await:
		return Task{p.awaitDeletion(current)}
	case Share:
		sharer := set(map[string]string{live.SharerAnnotationPrefix + p.Extension.Name: p.pkg})
		return Task{metadataPatch{ResourceVersion: current.ResourceVersion, Annotations: sharer}.of(obj.Ref)}
	case Replace:
		propagation := metav1.DeletePropagationOrphan // The old pods serve until the new ones are ready.
		if change.Exclusive {
			propagation = metav1.DeletePropagationForeground
		} else if !current.Workload.IsObserved() { // What its controller is about to make is not in the ledger.
			return Task{Wait{Ref: obj.Ref, Reason: current.Workload.Waiting}}
		}
		task = Task{Delete{Object: current, Propagation: propagation}, AwaitGone{obj.Ref}}
		apply.Live = nil
	case Update, Adopt:
		task = p.prepareUpdate(change)
	}
	if replicas, due := p.carriedReplicas(change); due {
		task = append(task, applyScaled(apply, replicas)...)
	} else if change.Writes() {
		task = append(task, apply)
	}
	if obj.IsWorkload() {
		task = append(task, AwaitPods{obj.Ref, current})
	}
	return task
}

// prepareUpdate does what an apply alone cannot.
func (p *planner) prepareUpdate(change Change) (task Task) {
	task = dropLostWebhook(change)
	if change.Action == Adopt || change.Live.Patched || change.Incompatible != nil {
		task = append(task, TakeOver{Object: change.Object, Adopt: change.Action == Adopt, Incompatible: change.Incompatible})
	}
	return task
}
