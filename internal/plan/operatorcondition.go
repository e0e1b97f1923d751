package plan

import (
	"slices"

	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/release"
)

// CarrierManager is the field manager of what olmx carries over but does not render, and so must not own.
const CarrierManager = "olmx-migrate"

// conditionPatch is a JSON merge patch of an OperatorCondition as it was seen.
type conditionPatch struct {
	Metadata metadataPatch                       `json:"metadata"`
	Spec     operatorsv2.OperatorConditionSpec   `json:"spec,omitzero"`
	Status   operatorsv2.OperatorConditionStatus `json:"status,omitzero"`
}

// planConditions does OLMv0's part for OperatorConditions. It waits for no phase: an operator may not get ready
// before its status is there.
func (p *planner) planConditions() error {
	if p.Direction == Remove {
		return nil
	}
	if head := p.History.Head; p.IsNew() && head != nil && head.Bundle.Name == p.Revision.Bundle.Name {
		p.Revision.OperatorCondition = head.OperatorCondition
	}
	for _, obj := range p.Stale {
		if err := p.planCondition(obj, false); err != nil {
			return err
		}
	}
	for _, change := range p.Changes {
		if err := p.planCondition(change.Live, true); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) planCondition(obj *live.Object, isRevisions bool) error {
	if obj == nil || !obj.Is(manifest.OperatorCondition) || obj.Deleting {
		return nil
	}
	var condition operatorsv2.OperatorCondition
	if err := obj.Into(&condition); err != nil {
		return err
	}
	patch := conditionPatch{Metadata: metadataPatch{ResourceVersion: obj.ResourceVersion}}
	if recorded := p.Revision.OperatorCondition; isRevisions && isLost(recorded, &condition) {
		patch.Spec.Conditions = slices.Concat(condition.Spec.Conditions, recorded.Conditions)
		patch.Spec.Overrides = slices.Concat(condition.Spec.Overrides, recorded.Overrides)
		p.anyway("conditions", []Task{{Patch{Ref: obj.Ref, JSON: toJSON(patch), Manager: CarrierManager}}})
		return nil
	} else if now := recordOf(&condition); isRevisions && !equality.Semantic.DeepEqual(recorded, now) {
		p.Revision.OperatorCondition, p.Amended = now, true
	}
	var changed bool
	patch.Status = *condition.Status.DeepCopy()
	for _, said := range condition.Spec.Conditions {
		said.ObservedGeneration = condition.Generation
		changed = meta.SetStatusCondition(&patch.Status.Conditions, said) || changed
	}
	if changed {
		p.anyway("conditions",
			[]Task{{Patch{Ref: obj.Ref, JSON: toJSON(patch), Subresource: []string{"status"}, IfExists: true}}})
	}
	return nil
}

func upgradeable(lists ...[]metav1.Condition) []metav1.Condition {
	return filter(slices.Concat(lists...), func(c metav1.Condition) bool { return c.Type == operatorsv2.Upgradeable })
}

// recordOf returns nil unless the condition holds upgrades back. The admin's override comes first.
func recordOf(condition *operatorsv2.OperatorCondition) *release.OperatorCondition {
	spec := condition.Spec
	said := upgradeable(spec.Overrides, spec.Conditions)
	if len(said) == 0 || said[0].Status != metav1.ConditionFalse {
		return nil
	}
	return &release.OperatorCondition{
		UID: condition.UID, Conditions: upgradeable(spec.Conditions), Overrides: upgradeable(spec.Overrides),
	}
}

// isLost reports whether a condition was made anew since the hold, and nobody has said anything in it yet.
func isLost(recorded *release.OperatorCondition, condition *operatorsv2.OperatorCondition) bool {
	return recorded != nil && recorded.UID != condition.UID &&
		len(upgradeable(condition.Spec.Overrides, condition.Spec.Conditions)) == 0
}

// checkRecordedHold blocks an upgrade that only the loss of the OperatorCondition, or of its CRD, would let through.
func (p *planner) checkRecordedHold() error {
	head := p.History.Head
	if head == nil || head.OperatorCondition == nil || !head.WasHealthy() {
		return nil
	}
	for _, obj := range head.Objects {
		if !obj.Is(manifest.OperatorCondition) {
			continue
		}
		var condition operatorsv2.OperatorCondition
		if current := p.seen.Get(obj.Ref); current != nil {
			if err := current.Into(&condition); err != nil {
				return err
			}
		}
		said := upgradeable(head.OperatorCondition.Overrides, head.OperatorCondition.Conditions)
		if len(said) > 0 && isLost(head.OperatorCondition, &condition) {
			return Blocked("the operator holds upgrades back (%s: %s); an entry in spec.overrides of %s overrules it",
				said[0].Reason, said[0].Message, obj.Ref)
		}
	}
	return nil
}
