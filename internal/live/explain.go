package live

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// podsToExplain bounds the read: the pods of one workload mostly fail alike.
const podsToExplain = 50

// Explain says why a workload's pods are not ready, in the words of a pod or of what creates them.
// It returns "" while nothing has gone wrong.
func Explain(ctx context.Context, client *kube.Client, workload *Object) (string, error) {
	selector, err := metav1.LabelSelectorAsSelector(workload.Workload.Selector)
	if err != nil {
		return "", fmt.Errorf("read the selector of %s: %w", workload.Ref, err)
	}
	matching := metav1.ListOptions{LabelSelector: selector.String(), Limit: podsToExplain}
	pods, err := client.Typed.CoreV1().Pods(workload.Namespace).List(ctx, matching)
	if err != nil {
		return "", fmt.Errorf("list the pods of %s: %w", workload.Ref, err)
	}
	var starting *corev1.Pod
	for i := range pods.Items {
		pod := &pods.Items[i]
		if pod.DeletionTimestamp != nil || isReady(pod) {
			continue
		}
		if trouble := podTrouble(pod); trouble != "" {
			return "pod " + pod.Name + ": " + trouble, nil
		}
		starting = pod
	}
	if starting != nil {
		// A failed mount or probe shows in no status.
		return lastWarning(ctx, client, starting.Namespace, "pod "+starting.Name+": ", string(starting.UID))
	}
	if workload.Is(manifest.DaemonSet) {
		return lastWarning(ctx, client, workload.Namespace, "", string(workload.UID))
	}
	return creationTrouble(ctx, client, workload)
}

func isReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

func podTrouble(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return words(condition.Reason, condition.Message)
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, status := range statuses {
			if trouble := containerTrouble(status); trouble != "" {
				return "container " + status.Name + ": " + trouble
			}
		}
	}
	return words(pod.Status.Reason, pod.Status.Message)
}

// containerTrouble never quotes a termination message: that may be a log's tail, and hold anything.
func containerTrouble(status corev1.ContainerStatus) string {
	waiting, ended := status.State.Waiting, status.State.Terminated
	switch {
	case ended != nil && ended.ExitCode != 0:
		return fmt.Sprintf("%s, exit code %d", ended.Reason, ended.ExitCode)
	case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		return ""
	case status.LastTerminationState.Terminated != nil:
		last := status.LastTerminationState.Terminated
		return fmt.Sprintf("%s (last run: %s, exit code %d)", words(waiting.Reason, waiting.Message), last.Reason, last.ExitCode)
	default:
		return words(waiting.Reason, waiting.Message)
	}
}

// creationTrouble finds why a ReplicaSet cannot create pods: a quota, Pod Security, a missing PriorityClass.
func creationTrouble(ctx context.Context, client *kube.Client, workload *Object) (string, error) {
	var deployment appsv1.Deployment
	if _, err := client.Get(ctx, workload.Ref, &deployment); err != nil {
		return "", err
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return words(condition.Reason, condition.Message), nil
		}
	}
	return "", nil
}

func lastWarning(ctx context.Context, client *kube.Client, namespace, prefix, uid string) (string, error) {
	about := fields.Set{"involvedObject.uid": uid, "type": corev1.EventTypeWarning}
	events, err := client.Typed.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	if err != nil {
		return "", fmt.Errorf("list events in %s: %w", namespace, err)
	}
	if len(events.Items) == 0 {
		return "", nil
	}
	last := events.Items[0]
	for _, event := range events.Items[1:] {
		if !event.LastTimestamp.Before(&last.LastTimestamp) {
			last = event
		}
	}
	return prefix + words(last.Reason, last.Message), nil
}

func words(reason, message string) string {
	return strings.Trim(reason+": "+message, ": ")
}
