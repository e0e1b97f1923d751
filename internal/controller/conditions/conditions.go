// Package conditions writes the conditions of a status, the same way for each of olmx's kinds.
package conditions

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/message"
)

// Writer changes a list of conditions in place, and cuts each message to the API's limit.
type Writer struct {
	List       *[]metav1.Condition
	Generation int64
	// Now dates a transition. If it is zero, the system's clock does.
	Now time.Time
}

// Set sets a condition to True or False.
func (w Writer) Set(kind string, isTrue bool, reason, text string) {
	status := metav1.ConditionFalse
	if isTrue {
		status = metav1.ConditionTrue
	}
	w.SetStatus(kind, status, reason, text)
}

// SetStatus is Set for a condition that may be Unknown.
func (w Writer) SetStatus(kind string, status metav1.ConditionStatus, reason, text string) {
	meta.SetStatusCondition(w.List, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message.Cut(text, v1.MaxMessageBytes),
		ObservedGeneration: w.Generation, LastTransitionTime: metav1.NewTime(w.Now),
	})
}

// SetOrRemove keeps a condition only while it is true, as kstatus expects of Reconciling and Stalled.
func (w Writer) SetOrRemove(kind string, isTrue bool, reason, text string) {
	if isTrue {
		w.Set(kind, true, reason, text)
	} else {
		meta.RemoveStatusCondition(w.List, kind)
	}
}
