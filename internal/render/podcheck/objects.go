package podcheck

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// Workload checks the spec of a Deployment. A DaemonSet's may be given as one, since they share the fields that it reads.
func Workload(spec *appsv1.DeploymentSpec) []Fault {
	return check("spec", func(c cursor) {
		c.at("replicas").notNegative(int64(ptr.Deref(spec.Replicas, 0)))
		c.at("minReadySeconds").notNegative(int64(spec.MinReadySeconds))
		c.at("revisionHistoryLimit").notNegative(int64(ptr.Deref(spec.RevisionHistoryLimit, 0)))
		c.at("strategy").strategy(spec.Strategy)
		if selector, err := metav1.LabelSelectorAsSelector(spec.Selector); err == nil && !selector.Matches(labels.Set(spec.Template.Labels)) {
			c.at("template", "metadata", "labels").failf("must match the selector %s", selector)
		}
		c.at("template").template(&spec.Template)
	})
}

func (c cursor) strategy(strategy appsv1.DeploymentStrategy) {
	rolling := strategy.RollingUpdate
	if rolling == nil {
		return
	}
	if strategy.Type == appsv1.RecreateDeploymentStrategyType {
		c.at("type").conflictf(c.at("rollingUpdate"), "Recreate may not be set together with rollingUpdate; set that to null")
	}
	c = c.at("rollingUpdate")
	if c.at("maxUnavailable").amount(rolling.MaxUnavailable, 100) == 0 && c.at("maxSurge").amount(rolling.MaxSurge, math.MaxInt32) == 0 {
		c.failf("maxUnavailable and maxSurge may not both be 0")
	}
}

// amount checks a number of pods or a percentage, and returns its figure, or -1 for none.
func (c cursor) amount(amount *intstr.IntOrString, maxPercent int) int {
	if amount == nil {
		return -1
	}
	if amount.Type == intstr.Int {
		c.notNegative(int64(amount.IntVal))
		return int(amount.IntVal)
	}
	percent, err := strconv.Atoi(strings.TrimSuffix(amount.StrVal, "%"))
	if err != nil || len(validation.IsValidPercent(amount.StrVal)) > 0 || percent > maxPercent {
		c.failf("%q is neither a number without quotes nor a percentage from 0%% to 100%%", amount.StrVal)
		return -1
	}
	return percent
}

// Budget checks the two limits of a PodDisruptionBudget whose spec is at path.
func Budget(path string, minAvailable, maxUnavailable *intstr.IntOrString) []Fault {
	return check(path, func(c cursor) {
		c.at("minAvailable").amount(minAvailable, 100)
		c.at("maxUnavailable").amount(maxUnavailable, 100)
		if minAvailable != nil && maxUnavailable != nil {
			c.at("minAvailable").conflictf(c.at("maxUnavailable"), "only one of minAvailable and maxUnavailable may be set")
		}
	})
}

// Service checks a Service's ports and selector.
func Service(spec *corev1.ServiceSpec) []Fault {
	return check("spec", func(c cursor) {
		c.at("selector").labels(spec.Selector)
		names, numbers := unique{}, unique{}
		for i, port := range spec.Ports {
			c := c.at("ports").item(i)
			if port.Name == "" && len(spec.Ports) > 1 {
				c.at("name").missingf("is required in a Service of several ports")
			}
			c.at("name").optionalValid(port.Name, dnsLabel)
			names.add(c.at("name"), port.Name, "the name of another port")
			numbers.add(c, fmt.Sprintf("%d/%s", port.Port, cmp.Or(port.Protocol, corev1.ProtocolTCP)), "a port of this Service")
			c.at("port").between(int64(port.Port), 1, math.MaxUint16)
			if port.TargetPort.IntVal != 0 || port.TargetPort.StrVal != "" {
				c.at("targetPort").portRef(port.TargetPort)
			}
		}
	})
}
