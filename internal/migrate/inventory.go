// Package migrate moves operators from OLMv0 to olmx: it converts Subscriptions, hands a running operator over without
// restarting it, and hands it back.
//
// OLMv0 keeps running meanwhile, and undoes whatever it notices, so the order of the writes matters. Each step is
// derived from what the cluster shows, so an interrupted run is finished by the next one.
package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/shape"
	"olmx.dev/olmx/internal/format/yamlfile"
)

const olmGroup = "operators.coreos.com"

// OLMv0's kinds.
var (
	catalogSourceKind = schema.GroupVersionKind{Group: olmGroup, Version: "v1alpha1", Kind: "CatalogSource"}
	csvKind           = schema.GroupVersionKind{Group: olmGroup, Version: "v1alpha1", Kind: "ClusterServiceVersion"}
	installPlanKind   = schema.GroupVersionKind{Group: olmGroup, Version: "v1alpha1", Kind: "InstallPlan"}
	subscriptionKind  = schema.GroupVersionKind{Group: olmGroup, Version: "v1alpha1", Kind: "Subscription"}
	operatorGroupKind = schema.GroupVersionKind{Group: olmGroup, Version: "v1", Kind: "OperatorGroup"}
	operatorKind      = schema.GroupVersionKind{Group: olmGroup, Version: "v1", Kind: "Operator"}
	conditionKind     = manifest.OperatorCondition.WithVersion("v2")
)

// Key names an object of a namespace.
type Key = types.NamespacedName

func keyOf(obj metav1.Object) Key { return Key{Namespace: obj.GetNamespace(), Name: obj.GetName()} }

func sortedKeys[T any](objects map[Key]T) []Key {
	return slices.SortedFunc(maps.Keys(objects), func(a, b Key) int { return cmp.Compare(a.String(), b.String()) })
}

// subscription keeps its config as JSON: Go's types would lose an empty nodeSelector.
type subscription struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Package         string            `json:"name"`
		Channel         string            `json:"channel"`
		Source          string            `json:"source"`
		SourceNamespace string            `json:"sourceNamespace"`
		StartingCSV     string            `json:"startingCSV"`
		Approval        v1alpha1.Approval `json:"installPlanApproval"`
		Config          json.RawMessage   `json:"config"`
	} `json:"spec"`
	Status struct {
		InstalledCSV   string       `json:"installedCSV"`
		CurrentCSV     string       `json:"currentCSV"`
		InstallPlanRef manifest.Ref `json:"installPlanRef"`
	} `json:"status"`

	origin Origin
}

func (s *subscription) source() Key {
	return Key{Namespace: cmp.Or(s.Spec.SourceNamespace, s.Namespace), Name: s.Spec.Source}
}

func (s *subscription) isManual() bool { return s.Spec.Approval == v1alpha1.ApprovalManual }

type operatorGroup struct {
	Spec struct {
		TargetNamespaces   []string              `json:"targetNamespaces"`
		Selector           *metav1.LabelSelector `json:"selector"`
		ServiceAccountName string                `json:"serviceAccountName"`
	} `json:"spec"`
	Status struct {
		Namespaces []string `json:"namespaces"`
	} `json:"status"`
}

type catalogSource struct {
	Spec struct {
		Image          string   `json:"image"`
		Priority       int32    `json:"priority"`
		Secrets        []string `json:"secrets"`
		UpdateStrategy struct {
			RegistryPoll *struct {
				Interval string `json:"interval"`
			} `json:"registryPoll"`
		} `json:"updateStrategy"`
	} `json:"spec"`
}

// conditions is what operators and admins write into an OperatorCondition's spec.
type conditions struct {
	Conditions []json.RawMessage `json:"conditions,omitempty"`
	Overrides  []json.RawMessage `json:"overrides,omitempty"`
}

func (c conditions) isEmpty() bool { return len(c.Conditions)+len(c.Overrides) == 0 }

type operatorCondition struct {
	Spec   conditions `json:"spec"`
	Status conditions `json:"status"`
}

// Inventory is what is known of an OLMv0 installation, from files or from a cluster.
type Inventory struct {
	subscriptions map[Key]*subscription
	groups        map[Key]*operatorGroup
	sources       map[Key]*catalogSource
	csvs          map[Key]*v1alpha1.ClusterServiceVersion
	conditions    map[Key]*operatorCondition
	// extensions holds the namespace and the package of each ClusterExtension, by its name.
	extensions map[string]Key
	// manual names, for a namespace, a Subscription with Manual approval that is there, or was until it moved.
	manual map[string]string
}

// NewInventory returns an empty inventory.
func NewInventory() *Inventory {
	return &Inventory{
		subscriptions: map[Key]*subscription{}, groups: map[Key]*operatorGroup{}, sources: map[Key]*catalogSource{},
		csvs: map[Key]*v1alpha1.ClusterServiceVersion{}, conditions: map[Key]*operatorCondition{},
		extensions: map[string]Key{}, manual: map[string]string{},
	}
}

// Origin says where a document comes from. It is empty for the cluster.
type Origin struct {
	// Namespace is for objects that name none.
	Namespace string
	// Locate returns the file and the line of a path in the document.
	Locate func(path string) string
}

func (o Origin) item(i int) Origin {
	if locate := o.Locate; locate != nil {
		o.Locate = func(path string) string {
			return locate(yamlfile.Join(yamlfile.Index("items", i), yamlfile.Split(path)...))
		}
	}
	return o
}

// subject is how a message about an object, or about one of its fields, begins.
func (o Origin) subject(kind string, key Key, path string) string {
	subject := kind + " " + strings.TrimPrefix(key.String(), "/")
	if o.Locate == nil {
		return subject
	}
	return o.Locate(path) + ": " + subject
}

// Add takes an object or a List, as JSON, and passes over whatever has no bearing on a migration.
func (inv *Inventory) Add(data []byte, from Origin) (found Findings) {
	inv.add(gjson.ParseBytes(data), from, &found)
	return found
}

func (inv *Inventory) add(root gjson.Result, from Origin, found *Findings) {
	kind := schema.FromAPIVersionAndKind(root.Get("apiVersion").Str, root.Get("kind").Str)
	if strings.HasSuffix(kind.Kind, "List") {
		for i, item := range root.Get("items").Array() {
			inv.add(item, from.item(i), found)
		}
		return
	}
	key := Key{Namespace: cmp.Or(root.Get("metadata.namespace").Str, from.Namespace), Name: root.Get("metadata.name").Str}
	if kind.GroupKind() == extensionKind.GroupKind() {
		inv.extensions[key.Name] = Key{Namespace: root.Get("spec.namespace").Str, Name: root.Get("spec.source.catalog.packageName").Str}
	}
	if kind.Group != olmGroup || root.Get("status.reason").Str == string(v1alpha1.CSVReasonCopied) {
		return
	}
	replaced, err := inv.put(kind.Kind, key, []byte(root.Raw), from)
	switch misfit, isMisfit := errors.AsType[*json.UnmarshalTypeError](err); {
	case isMisfit:
		found.problemf("%s: %s: %s", from.subject(kind.Kind, key, misfit.Field), misfit.Field, explainMisfit(misfit))
	case err != nil:
		found.problemf("%s: %v", from.subject(kind.Kind, key, ""), err)
	case replaced:
		found.notef("%s is there twice, and this one counts", from.subject(kind.Kind, key, ""))
	}
}

func explainMisfit(misfit *json.UnmarshalTypeError) string {
	wanted := shape.Of(misfit.Type).Kind
	if wanted == shape.String && (misfit.Value == "number" || misfit.Value == "bool") {
		return "must be text; quote it"
	}
	return "must be " + wanted.String()
}

func (inv *Inventory) put(kind string, key Key, data []byte, from Origin) (replaced bool, err error) {
	switch kind {
	case operatorGroupKind.Kind:
		return decodeInto(inv.groups, key, data)
	case catalogSourceKind.Kind:
		return decodeInto(inv.sources, key, data)
	case csvKind.Kind:
		return decodeInto(inv.csvs, key, data)
	case conditionKind.Kind:
		return decodeInto(inv.conditions, key, data)
	case subscriptionKind.Kind:
		if replaced, err = decodeInto(inv.subscriptions, key, data); err == nil {
			inv.subscriptions[key].Namespace, inv.subscriptions[key].origin = key.Namespace, from
		}
	}
	return replaced, err
}

func decodeInto[T any](objects map[Key]*T, key Key, data []byte) (replaced bool, _ error) {
	obj := new(T)
	if err := kjson.Unmarshal(data, obj); err != nil {
		return false, err
	}
	_, replaced = objects[key]
	objects[key] = obj
	return replaced, nil
}

// csvOf returns the CSV that a Subscription has installed, or nil.
func (inv *Inventory) csvOf(sub *subscription) *v1alpha1.ClusterServiceVersion {
	return inv.csvs[Key{Namespace: sub.Namespace, Name: cmp.Or(sub.Status.InstalledCSV, sub.Spec.StartingCSV)}]
}

// groupsIn returns the OperatorGroups of a namespace.
func (inv *Inventory) groupsIn(namespace string) []Key {
	return slices.DeleteFunc(sortedKeys(inv.groups), func(key Key) bool { return key.Namespace != namespace })
}

// manualIn names a Subscription that holds back the upgrades of a whole namespace, or returns "".
func (inv *Inventory) manualIn(namespace string) string {
	for _, key := range sortedKeys(inv.subscriptions) {
		if key.Namespace == namespace && inv.subscriptions[key].isManual() {
			return key.Name
		}
	}
	return inv.manual[namespace]
}
