package podcheck

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"olmx.dev/olmx/internal/format/suggest"
)

var standardResources = []string{"cpu", "memory", "ephemeral-storage"}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// isExtended reports whether a resource is a vendor's, such as example.com/gpu.
func isExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// rounded returns a quantity as the server stores it, in whole thousandths.
func rounded(q resource.Quantity) *resource.Quantity {
	q = q.DeepCopy()
	q.RoundUp(resource.Milli)
	return &q
}

func (c cursor) resources(r *corev1.ResourceRequirements) {
	var hugePages, cpuOrMemory bool
	for _, part := range []struct {
		key  string
		list corev1.ResourceList
	}{{"limits", r.Limits}, {"requests", r.Requests}} {
		for _, name := range sortedKeys(part.list) {
			c.at(part.key, string(name)).resource(name, rounded(part.list[name]))
			hugePages = hugePages || isHugePages(name)
			cpuOrMemory = cpuOrMemory || name == corev1.ResourceCPU || name == corev1.ResourceMemory
		}
	}
	if hugePages && !cpuOrMemory {
		c.missingf("huge pages need cpu or memory beside them")
	}
	for _, name := range sortedKeys(r.Requests) {
		_, limited := r.Limits[name]
		request, limit := rounded(r.Requests[name]), rounded(r.Limits[name])
		exact := isExtended(name) || isHugePages(name)
		switch at := c.at("requests", string(name)); {
		case exact && !limited:
			c.at("limits", string(name)).missingf("is required, and equal to the request of %s: this resource cannot be overcommitted", request)
		case exact && request.Cmp(*limit) != 0:
			at.conflictf(c.at("limits", string(name)), "%q must equal the limit of %s: this resource cannot be overcommitted", request, limit)
		case limited && request.Cmp(*limit) > 0:
			at.conflictf(c.at("limits", string(name)), "%q is above the limit of %s; lower the request or raise the limit", request, limit)
		}
	}
	seen := unique{}
	for i, claim := range r.Claims {
		c := c.at("claims").item(i)
		c.at("name").required(claim.Name)
		c.at("request").optionalValid(claim.Request, dnsLabel)
		seen.add(c, claim.Name+"/"+claim.Request, "claimed")
	}
}

func (c cursor) resource(name corev1.ResourceName, amount *resource.Quantity) {
	text := string(name)
	switch {
	case !c.valid(text, format{"resource name", labelKey.validate}):
	case isHugePages(name) && !strings.Contains(text, "/"):
		page, err := resource.ParseQuantity(strings.TrimPrefix(text, corev1.ResourceHugePagesPrefix))
		if err != nil || page.Sign() <= 0 || page.MilliValue()%1000 != 0 {
			c.failf("%q does not name a page size, as hugepages-2Mi does", text)
		} else if amount.Value()%page.Value() != 0 {
			c.failf("%q is not a multiple of the page size", amount)
		}
	case isExtended(name):
		if strings.HasPrefix(text, "requests.") || len(labelKey.validate("requests."+text)) > 0 {
			c.failf("%q is not a valid name for an extended resource", text)
		}
		if amount.MilliValue()%1000 != 0 {
			c.failf("%q must be a whole number", amount)
		}
	case !strings.Contains(text, "/") && name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage:
		c.failf("%q is not a container's resource: use cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME%s",
			text, suggest.Hint(text, standardResources))
	}
	if amount.Sign() < 0 {
		c.failf("%q must not be negative", amount)
	}
}
