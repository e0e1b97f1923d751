apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: gate-operator.v1.0.0
spec:
  displayName: Gate Operator
  description: A sample operator with admission and conversion webhooks.
  version: 1.0.0
  installModes:
    - {type: OwnNamespace, supported: false}
    - {type: SingleNamespace, supported: false}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: gates.gate.example.com, version: v1, kind: Gate}
      - {name: gates.gate.example.com, version: v1alpha1, kind: Gate}
  webhookdefinitions:
    - type: ValidatingAdmissionWebhook
      generateName: validate.gate.example.com
      deploymentName: gate-operator
      containerPort: 9443
      webhookPath: /validate
      admissionReviewVersions: [v1]
      sideEffects: None
      failurePolicy: Fail
      rules:
        - {apiGroups: [gate.example.com], apiVersions: [v1], resources: [gates], operations: [CREATE, UPDATE]}
    - type: MutatingAdmissionWebhook
      generateName: mutate.gate.example.com
      deploymentName: gate-operator
      containerPort: 9443
      webhookPath: /mutate
      admissionReviewVersions: [v1]
      sideEffects: None
      failurePolicy: Fail
      rules:
        - {apiGroups: [gate.example.com], apiVersions: [v1], resources: [gates], operations: [CREATE, UPDATE]}
    - type: ConversionWebhook
      generateName: convert.gate.example.com
      deploymentName: gate-operator
      containerPort: 9443
      webhookPath: /convert
      admissionReviewVersions: [v1]
      sideEffects: None
      conversionCRDs: [gates.gate.example.com]
  install:
    strategy: deployment
    spec:
      clusterPermissions:
        - serviceAccountName: gate-operator
          rules:
            - {apiGroups: [gate.example.com], resources: [gates], verbs: [get, list, watch, update]}
      deployments:
        - name: gate-operator
          spec:
            replicas: 1
            selector:
              matchLabels: {app: gate-operator}
            template:
              metadata:
                labels: {app: gate-operator}
              spec:
                serviceAccountName: gate-operator
                initContainers:
                  - name: setup
                    image: example.com/gate-operator:1.0.0
                    args: [setup]
                containers:
                  - name: manager
                    image: example.com/gate-operator:1.0.0
                    ports:
                      - {name: webhook, containerPort: 9443}
