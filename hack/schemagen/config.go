package main

import (
	"fmt"
	"reflect"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/schema"
)

const (
	draft = "http://json-schema.org/draft-07/schema#"
	// excluded is the one field of SubscriptionConfig that OLMv0 never honoured.
	excluded = "selector"
)

type properties = map[string]*schema.Node

func configSchema(models map[string]*spec.Schema) (*schema.Node, error) {
	c := &converter{models: models, definitions: properties{}, descriptions: true}
	pod, container, err := c.subscriptionFields()
	if err != nil {
		return nil, err
	}
	namespace := func() *schema.Node {
		return &schema.Node{Type: nullable("string"), Pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", MaxLength: 63}
	}
	c.definitions[schema.Workload] = c.workload(pod, container)
	root := object(properties{
		"watchNamespace":  describe("The one namespace that the operator serves.", namespace()),
		"watchNamespaces": describe("The namespaces that the operator serves.", list(namespace())),
		"deploymentConfig": describe("Settings for every Deployment and every container, as in an OLMv0 Subscription.",
			object(pod)),
		"workloads": describe("Settings for single Deployments, by their names in the bundle or by a glob.",
			mapOf(&schema.Node{Ref: schema.RefPrefix + schema.Workload})),
		"settings": plain("object", "The settings that the bundle's author offers. They apply first."),
		"commonLabels": describe("Labels for every object and pod template. No selector gets them.",
			mapOf(plain("string", ""))),
		"namespaceLabels": describe("Labels for the install namespace, such as those of Pod Security.",
			mapOf(plain("string", ""))),
		"extraObjects": describe("Whole objects that are installed, repaired and pruned with the bundle's.",
			list(extraObject())),
		"imageMirrors": describe("Where the nodes pull the operator's and the operands' images. The longest prefix wins.",
			list(object(properties{
				"from": plain("string", "A registry with an optional path, such as quay.io."),
				"to":   plain("string", "What takes its place, such as registry.example.com/quay."),
			}, "from", "to"))),
		"objectOverrides": describe("Partial objects, matched by kind and name, and merged in.", list(override())),
		"patches":         describe("Changes to any rendered object, applied in order.", list(c.patch())),
		"rolloutOnChange": describe("Roll pods when a Secret or ConfigMap that they use changes.", object(properties{
			"enabled": plain("boolean", "Off by default."),
			"ignore":  list(plain("string", "Secret/NAME or ConfigMap/NAME.")),
		})),
		"values": plain("object", "A chart's values. They apply first, and null removes a default."),
		"valuesFrom": describe("Values files in olmx's namespace. Later ones win, and values wins over all.",
			list(object(properties{
				"kind": enum("Secret", "ConfigMap"),
				"name": plain("string", ""),
				"key":  plain("string", "values.yaml when left out."),
			}, "kind", "name"))),
		"hooks": describe("A chart's hooks.", object(properties{
			"skip": describe("The names of the hooks to leave out, or globs.", list(plain("string", ""))),
		})),
		"unknownValues": describe("What a value that the chart does not know leads to. Refuse when left out.",
			enum("Refuse", "Warn")),
		"aggregateRoles":    plain("boolean", "Add the operator's APIs to the cluster's admin, edit and view roles."),
		"operatorCondition": plain("boolean", "Give the operator an OperatorCondition, with which it can hold upgrades."),
	})
	root.Schema, root.Title = draft, "olmx inline config"
	root.Type, root.Definitions = schema.Types{"object"}, c.definitions
	return root, nil
}

// subscriptionFields returns the schema of each field of SubscriptionConfig, and of those that are a container's.
// Each is taken from the Kubernetes type that has a field of the same name and type.
func (c *converter) subscriptionFields() (all, container properties, err error) {
	all, container = properties{}, properties{}
	homes := []reflect.Type{
		reflect.TypeFor[corev1.Container](), reflect.TypeFor[corev1.PodSpec](), reflect.TypeFor[metav1.ObjectMeta](),
	}
	for name, field := range yamlfile.JSONFields(reflect.TypeFor[v1alpha1.SubscriptionConfig]()) {
		if name == excluded {
			continue
		}
		for i, home := range homes {
			if twin, ok := yamlfile.JSONFields(home)[name]; ok && pointee(twin.Type) == pointee(field.Type) {
				model := c.models[modelName(home)].Properties[name]
				all[name] = c.convert(field.Type, &model)
				if i == 0 {
					container[name] = all[name]
				}
				break
			}
		}
		if all[name] == nil {
			return nil, nil, fmt.Errorf("SubscriptionConfig.%s is no field of a container, a pod or its metadata", field.Name)
		}
	}
	return all, container, nil
}

func (c *converter) workload(pod, container properties) *schema.Node {
	replicas := int32Node()
	replicas.Minimum = new(int64(0))
	intOrString := reflect.TypeFor[intstr.IntOrString]()
	container["image"] = plain("string", "Replaces the image.")
	container["extraArgs"] = describe("Each flag replaces the one of its name, or is appended.", list(plain("string", "")))
	return object(properties{
		"priorityClassName": plain("string", `Replaces the bundle's. "" erases it.`),
		"imagePullSecrets":  describe("Added to the bundle's.", list(c.ref(reflect.TypeFor[corev1.LocalObjectReference]()))),
		"topologySpreadConstraints": describe("They replace the bundle's of the same topologyKey. Without a labelSelector, "+
			"one counts the workload's pods.",
			list(c.ref(reflect.TypeFor[corev1.TopologySpreadConstraint]()))),
		"workloadKind": describe("Also sets the Services' traffic policy, a disruption budget and the pods' placement.",
			enum("Deployment", "DaemonSet")),
		"replicas": describe("The number of pods. A DaemonSet ignores it.", replicas),
		"podDisruptionBudget": object(properties{
			"enabled": plain("boolean", "True when left out."),
			"maxUnavailable": describe("A number or a percentage. 1 when neither this nor minAvailable is set.",
				c.ref(intOrString)),
			"minAvailable": describe("A number or a percentage.", c.ref(intOrString)),
		}),
		"deploymentConfig": describe("Applied after the general deploymentConfig.", object(pod)),
		"containers": describe("Settings for single containers and init containers, by name or by a glob.",
			mapOf(object(container))),
	})
}

const optionalText = "Matching nothing is no error."

func override() *schema.Node {
	return &schema.Node{Type: schema.Types{"object"}, Required: []string{"kind", "metadata"}, Properties: properties{
		"apiVersion": plain("string", ""),
		"kind":       plain("string", ""),
		"metadata": {
			Type: schema.Types{"object"}, Required: []string{"name"}, Properties: properties{"name": plain("string", "")},
		},
		"optional": plain("boolean", optionalText),
	}}
}

func extraObject() *schema.Node {
	node := override()
	node.Required = []string{"apiVersion", "kind", "metadata"}
	delete(node.Properties, "optional")
	return node
}

func (c *converter) patch() *schema.Node {
	selector := *c.definitions[modelName(reflect.TypeFor[metav1.LabelSelector]())]
	selector.Type = nullable("string", "object")
	return object(properties{
		"target": object(properties{
			"kind":          plain("string", ""),
			"group":         plain("string", "The API group, where two have the kind."),
			"name":          plain("string", "A name, or a glob such as opa-*."),
			"labelSelector": describe("As for kubectl -l, or with matchLabels and matchExpressions.", &selector),
		}, "kind"),
		"merge": plain("object", "A strategic merge for a built-in kind, and a JSON merge for others."),
		"json": describe("A JSON patch (RFC 6902).", list(object(properties{
			"op":    enum("add", "remove", "replace", "move", "copy", "test"),
			"path":  plain("string", "A JSON pointer, such as /spec/replicas."),
			"from":  plain("string", "The source of a move or a copy."),
			"value": {},
		}, "op", "path"))),
		"delete":   plain("boolean", "Leave the object out."),
		"optional": plain("boolean", optionalText),
	}, "target")
}

func describe(description string, node *schema.Node) *schema.Node {
	node.Description = description
	return node
}

func plain(kind, description string) *schema.Node {
	return &schema.Node{Type: nullable(kind), Description: description}
}

func enum(values ...any) *schema.Node {
	return &schema.Node{Type: nullable("string"), Enum: append(values, nil)}
}

func list(item *schema.Node) *schema.Node { return &schema.Node{Type: nullable("array"), Items: item} }

func mapOf(value *schema.Node) *schema.Node {
	return &schema.Node{Type: nullable("object"), AdditionalProperties: &schema.Additional{Values: value}}
}
