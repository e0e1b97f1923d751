---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gates.gate.example.com
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
  annotations:
    cert-manager.io/inject-ca-from: ops/gate-operator-service-cert
spec:
  group: gate.example.com
  names:
    kind: Gate
    listKind: GateList
    plural: gates
    singular: gate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              open:
                type: boolean
            type: object
        type: object
    served: true
    storage: false
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              state:
                type: string
            type: object
        type: object
    served: true
    storage: true
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: gate-operator-service
          namespace: ops
          path: /convert
          port: 9443
      conversionReviewVersions:
      - v1
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gate-operator
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gate-operator-service-cert
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  dnsNames:
  - gate-operator-service.ops
  - gate-operator-service.ops.svc
  - gate-operator-service.ops.svc.cluster.local
  duration: 17520h0m0s
  issuerRef:
    kind: Issuer
    name: demo-selfsigned-3a847e7d9b
  secretName: gate-operator-service-cert
  subject:
    organizations:
    - olmx
  usages:
  - server auth
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: demo-gate-operator-cluster-5459cae475
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - gate.example.com
  resources:
  - gates
  verbs:
  - get
  - list
  - watch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: demo-gate-operator-auth-delegator-e72e738332
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:auth-delegator
subjects:
- kind: ServiceAccount
  name: gate-operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: demo-gate-operator-cluster-5459cae475
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: demo-gate-operator-cluster-5459cae475
subjects:
- kind: ServiceAccount
  name: gate-operator
  namespace: ops
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: demo-selfsigned-3a847e7d9b
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  selfSigned: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gate-operator
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: gate-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo-gate-operator-service-cert-reader-da16979d0e
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - ""
  resourceNames:
  - gate-operator-service-cert
  resources:
  - secrets
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-gate-operator-auth-reader-4dfc8b40bb
  namespace: kube-system
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: gate-operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-gate-operator-service-cert-reader-da16979d0e
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo-gate-operator-service-cert-reader-da16979d0e
subjects:
- kind: ServiceAccount
  name: gate-operator
  namespace: ops
---
apiVersion: v1
kind: Service
metadata:
  name: gate-operator-service
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  ports:
  - name: "443"
    port: 443
    protocol: TCP
    targetPort: 443
  - name: "9443"
    port: 9443
    protocol: TCP
    targetPort: 9443
  selector:
    app: gate-operator
  internalTrafficPolicy: Cluster
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gate-operator
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  replicas: 2
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      app: gate-operator
  template:
    metadata:
      annotations:
        olm.operatorGroup: demo
        olm.operatorNamespace: ops
        olm.targetNamespaces: ""
      labels:
        app: gate-operator
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app: gate-operator
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - image: example.com/gate-operator:1.0.0
        name: manager
        ports:
        - containerPort: 9443
          name: webhook
          protocol: TCP
        volumeMounts:
        - mountPath: /tmp/k8s-webhook-server/serving-certs
          name: webhook-cert
          readOnly: true
        - mountPath: /apiserver.local.config/certificates
          name: apiservice-cert
          readOnly: true
      initContainers:
      - args:
        - setup
        image: example.com/gate-operator:1.0.0
        name: setup
      serviceAccountName: gate-operator
      volumes:
      - name: webhook-cert
        secret:
          items:
          - key: tls.crt
            path: tls.crt
          - key: tls.key
            path: tls.key
          secretName: gate-operator-service-cert
      - name: apiservice-cert
        secret:
          items:
          - key: tls.crt
            path: apiserver.crt
          - key: tls.key
            path: apiserver.key
          secretName: gate-operator-service-cert
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.up.example.com
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
  annotations:
    cert-manager.io/inject-ca-from: ops/gate-operator-service-cert
spec:
  group: up.example.com
  groupPriorityMinimum: 2000
  service:
    name: gate-operator-service
    namespace: ops
    port: 443
  version: v1
  versionPriority: 15
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: demo-mutate.gate.example.com-20cd9ca9c1
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
    olm.webhook-description-generate-name: mutate.gate.example.com
  annotations:
    cert-manager.io/inject-ca-from: ops/gate-operator-service-cert
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: gate-operator-service
      namespace: ops
      path: /mutate
      port: 9443
  failurePolicy: Fail
  name: mutate.gate.example.com
  rules:
  - apiGroups:
    - gate.example.com
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - gates
  sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: demo-validate.gate.example.com-d6b1c13328
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
    olm.webhook-description-generate-name: validate.gate.example.com
  annotations:
    cert-manager.io/inject-ca-from: ops/gate-operator-service-cert
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: gate-operator-service
      namespace: ops
      path: /validate
      port: 9443
  failurePolicy: Fail
  name: validate.gate.example.com
  rules:
  - apiGroups:
    - gate.example.com
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - gates
  sideEffects: None
