package manifest

// OLMv0Group is the API group of OLMv0's kinds.
const OLMv0Group = "operators.coreos.com"

// The labels and annotations by which OLMv0 knows its objects.
const (
	OLMv0OwnerLabel          = "olm.owner"
	OLMv0OwnerKindLabel      = "olm.owner.kind"
	OLMv0OwnerNamespaceLabel = "olm.owner.namespace"
	// OLMv0CopiedFromLabel names the namespace of the original, on a copy of a CSV or of its RBAC.
	OLMv0CopiedFromLabel = "olm.copiedFrom"
	// OLMv0ComponentPrefix, followed by PACKAGE.NAMESPACE, labels what an Operator object lists.
	OLMv0ComponentPrefix = OLMv0Group + "/"
	// OLMv0AlongsidePrefix starts the annotations that name the CSVs which a CRD was installed with.
	OLMv0AlongsidePrefix = "operatorframework.io/installed-alongside-"
	// OLMv0PropertiesAnnotation holds the catalog's properties of a CSV.
	OLMv0PropertiesAnnotation = "operatorframework.io/properties"
	// OLMv0TargetsAnnotation lists the namespaces that an operator watches, on its CSV and its pods.
	OLMv0TargetsAnnotation = "olm.targetNamespaces"
)
