package extension

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/message"
)

const maxWarningBytes = 1024

// statusOf returns the status that an outcome gives an extension.
func statusOf(ext *v1.ClusterExtension, result outcome, now time.Time) v1.ClusterExtensionStatus {
	s := statusBuilder{ClusterExtensionStatus: *ext.Status.DeepCopy(), now: now}
	s.ObservedGeneration = ext.Generation
	if installed := result.head.Installed(); installed != nil {
		b := installed.Bundle
		s.Install = &v1.ClusterExtensionInstallStatus{
			Bundle: v1.BundleMetadata{Name: b.Name, Version: b.Version, Release: b.Release}, Revision: int64(installed.Revision),
		}
	}
	if errors.Is(result.refusal, errPulling) && result.current && isReady(ext) {
		result.refusal = nil // An upgrade that nobody has asked for is no news until it starts.
	}
	reason, text := progress(ext, result, now)
	stalled := slices.Contains([]string{v1.ReasonInvalidConfiguration, v1.ReasonBlocked, v1.ReasonProgressDeadlineExceeded}, reason)
	// A registry that fails to deliver an upgrade takes nothing from what runs.
	ready := result.current && result.healthy() && !stalled && reason != v1.ReasonRollingOut

	s.setInstalled(reason, text)
	s.set(v1.TypeProgressing, !stalled && !result.paused, reason, text)
	if ready {
		s.set(v1.TypeReady, true, v1.ReasonSucceeded, s.Install.Bundle.Name+" is healthy")
	} else {
		s.set(v1.TypeReady, false, reason, text)
	}
	s.setWhileTrue(v1.TypeReconciling, !ready && !stalled && !result.paused, reason, text)
	s.setWhileTrue(v1.TypeStalled, stalled, reason, text)
	s.setAdvice(result.advice)
	if !result.paused && !result.removing {
		s.setWarnings(ext, result.warnings)
	}
	return s.ClusterExtensionStatus
}

func isReady(ext *v1.ClusterExtension) bool {
	return ext.Status.ObservedGeneration == ext.Generation && meta.IsStatusConditionTrue(ext.Status.Conditions, v1.TypeReady)
}

// progress returns the reason and the message of Progressing.
func progress(ext *v1.ClusterExtension, result outcome, now time.Time) (reason, text string) {
	waited := now.Sub(result.since)
	switch problem := result.problem(); {
	case result.paused:
		return v1.ReasonPaused, "the annotation " + v1.AnnotationPaused + " stops all writes" + waits(result.waiting)
	case problem != nil:
		reason, _ = classify(problem)
		return reason, problem.Error()
	case result.removing:
		return v1.ReasonRollingOut, "removing the extension" + waits(result.waiting)
	case result.healthy():
		return v1.ReasonSucceeded, "the desired state is reached"
	}
	text = fmt.Sprintf("revision %d, %s, is rolling out", result.head.Number, result.head.Bundle.Name)
	switch deadline := ext.Spec.ProgressDeadline(); {
	case waited >= deadline:
		return v1.ReasonProgressDeadlineExceeded, fmt.Sprintf("revision %d, %s, is not healthy after %.0f minutes%s",
			result.head.Number, result.head.Bundle.Name, deadline.Minutes(), waits(result.waiting))
	case waited >= settling:
		return v1.ReasonRollingOut, text + waits(result.waiting)
	default:
		return v1.ReasonRollingOut, text // Most steps are over before anyone could read of them.
	}
}

func waits(waiting []apply.Wait) string {
	var text strings.Builder
	for _, wait := range waiting {
		text.WriteString("\nwaiting for " + wait.String())
	}
	return text.String()
}

type statusBuilder struct {
	v1.ClusterExtensionStatus
	now time.Time
}

func (s *statusBuilder) set(kind string, holds bool, reason, text string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	s.setStatus(kind, status, reason, text)
}

func (s *statusBuilder) setStatus(kind string, status metav1.ConditionStatus, reason, text string) {
	meta.SetStatusCondition(&s.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message.Cut(text, v1.MaxMessageBytes),
		ObservedGeneration: s.ObservedGeneration, LastTransitionTime: metav1.NewTime(s.now),
	})
}

func (s *statusBuilder) setWhileTrue(kind string, holds bool, reason, text string) {
	if holds {
		s.set(kind, true, reason, text)
	} else {
		meta.RemoveStatusCondition(&s.Conditions, kind)
	}
}

func (s *statusBuilder) setInstalled(reason, text string) {
	switch {
	case s.Install != nil:
		s.set(v1.TypeInstalled, true, v1.ReasonSucceeded, s.Install.Bundle.Name+" is installed")
	case reason == v1.ReasonRollingOut || reason == v1.ReasonPaused:
		s.set(v1.TypeInstalled, false, v1.ReasonAbsent, "no bundle is installed yet")
	default:
		s.set(v1.TypeInstalled, false, v1.ReasonFailed, text)
	}
}

var deprecationTypes = []string{v1.TypeDeprecated, v1.TypePackageDeprecated, v1.TypeChannelDeprecated, v1.TypeBundleDeprecated}

func (s *statusBuilder) setAdvice(said *advice) {
	if said != nil {
		s.UpgradeAvailable = said.upgradeAvailable
	}
	for _, kind := range deprecationTypes {
		switch last := meta.FindStatusCondition(s.Conditions, kind); {
		case said == nil && last != nil:
			last.ObservedGeneration = s.ObservedGeneration
		case said == nil || said.deprecations == nil:
			s.setStatus(kind, metav1.ConditionUnknown, v1.ReasonDeprecationStatusUnknown, "no catalog says")
		case kind == v1.TypeBundleDeprecated && s.Install == nil:
			s.setStatus(kind, metav1.ConditionUnknown, v1.ReasonDeprecationStatusUnknown, "no bundle is installed yet")
		default:
			text, reason := deprecation(kind, said.deprecations), v1.ReasonDeprecated
			if text == "" {
				reason = v1.ReasonNotDeprecated
			}
			s.set(kind, text != "", reason, cmp.Or(text, "not deprecated"))
		}
	}
}

func deprecation(kind string, d *catalog.Deprecations) string {
	switch kind {
	case v1.TypePackageDeprecated:
		return d.Package
	case v1.TypeChannelDeprecated:
		return d.Channel
	case v1.TypeBundleDeprecated:
		return d.Bundle
	default:
		return strings.Join(slices.DeleteFunc([]string{d.Package, d.Channel, d.Bundle}, func(m string) bool { return m == "" }), "\n")
	}
}

func (s *statusBuilder) setWarnings(ext *v1.ClusterExtension, warnings []string) {
	if ext.Spec.ServiceAccount != nil {
		warnings = append([]string{v1.ServiceAccountWarning}, warnings...)
	}
	s.Warnings = nil
	for _, warning := range warnings {
		if warning = message.Cut(warning, maxWarningBytes); !slices.Contains(s.Warnings, warning) {
			s.Warnings = append(s.Warnings, warning)
		}
	}
	if len(s.Warnings) > v1.MaxWarnings {
		const shown = v1.MaxWarnings - 1
		s.Warnings = append(s.Warnings[:shown], fmt.Sprintf("and %d more", len(s.Warnings)-shown))
	}
}
