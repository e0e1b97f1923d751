package podcheck

import (
	"encoding/json"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Metadata checks any object's labels and annotations.
func Metadata(labels, annotations map[string]string) []Fault {
	return check("metadata", func(c cursor) {
		c.at("labels").labels(labels)
		c.at("annotations").annotations(annotations)
	})
}

func (c cursor) labels(labels map[string]string) {
	for _, key := range sortedKeys(labels) {
		c.at(key).valid(key, labelKey)
		c.at(key).valid(labels[key], labelValue)
	}
}

func (c cursor) annotations(annotations map[string]string) {
	for _, key := range sortedKeys(annotations) {
		c.at(key).valid(key, annotationKey)
	}
	if apivalidation.ValidateAnnotationsSize(annotations) != nil {
		c.failf("are together larger than the limit of %d KiB", apivalidation.TotalAnnotationSizeLimitB>>10)
	}
}

// podAnnotations adds the rules of the annotations that Kubernetes reads from a pod.
func (c cursor) podAnnotations(annotations map[string]string) {
	c.annotations(annotations)
	for _, key := range sortedKeys(annotations) {
		c, value := c.at(key), annotations[key]
		switch {
		case key == corev1.PodDeletionCost:
			if _, err := strconv.ParseInt(value, 10, 32); err != nil || value[0] == '+' || value[0] == '0' && value != "0" {
				c.failf("%q is not a 32-bit whole number", value)
			}
		case key == corev1.TolerationsAnnotationKey && value != "":
			var tolerations []corev1.Toleration
			if json.Unmarshal([]byte(value), &tolerations) != nil {
				c.failf("%q is not a JSON list of tolerations", value)
			}
			c.tolerations(tolerations)
		case key == "seccomp.security.alpha.kubernetes.io/pod", strings.HasPrefix(key, "container.seccomp.security.alpha.kubernetes.io/"):
			if file, ok := strings.CutPrefix(value, "localhost/"); ok {
				c.relativePath(file)
			} else {
				c.oneOf(value, "runtime/default", "docker/default", "unconfined", "localhost/PATH")
			}
		case strings.HasPrefix(key, appArmorPrefix) && value != "" && !strings.HasPrefix(value, "localhost/"):
			c.oneOf(value, "runtime/default", "unconfined", "localhost/NAME")
		}
	}
}

const appArmorPrefix = "container.apparmor.security.beta.kubernetes.io/"

// LabelSelector checks a selector that is at path.
func LabelSelector(path string, selector *metav1.LabelSelector) []Fault {
	return check(path, func(c cursor) { c.labelSelector(selector) })
}

func (c cursor) labelSelector(selector *metav1.LabelSelector) {
	if selector == nil {
		return
	}
	c.at("matchLabels").labels(selector.MatchLabels)
	for i, expression := range selector.MatchExpressions {
		c := c.at("matchExpressions").item(i)
		c.at("key").requiredValid(expression.Key, labelKey)
		if c.at("operator").required(string(expression.Operator)) {
			c.at("operator").oneOf(string(expression.Operator), "In", "NotIn", "Exists", "DoesNotExist")
		}
		c.at("values").operands(string(expression.Operator), expression.Values)
		c.at("values").labelValues(expression.Values)
	}
}

func (c cursor) operands(operator string, values []string) {
	switch {
	case (operator == "In" || operator == "NotIn") && len(values) == 0:
		c.missingf("needs at least one value with the operator %s", operator)
	case (operator == "Exists" || operator == "DoesNotExist") && len(values) > 0:
		c.failf("%q must be left out with the operator %s", values, operator)
	}
}

func (c cursor) labelValues(values []string) {
	for i, value := range values {
		c.item(i).valid(value, labelValue)
	}
}
