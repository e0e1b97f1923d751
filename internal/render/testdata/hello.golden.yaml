---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.hello.example.com
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  group: hello.example.com
  names:
    kind: Greeting
    listKind: GreetingList
    plural: greetings
    singular: greeting
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              message:
                type: string
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hello-operator
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: demo-greetings.hello.example.com-admin-571da5140f
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups:
  - hello.example.com
  resources:
  - greetings
  verbs:
  - '*'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: demo-greetings.hello.example.com-edit-972cd7ec9e
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups:
  - hello.example.com
  resources:
  - greetings
  verbs:
  - create
  - update
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: demo-greetings.hello.example.com-view-6ef34d94dc
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups:
  - hello.example.com
  resources:
  - greetings
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - greetings.hello.example.com
  resources:
  - customresourcedefinitions
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: demo-hello-operator-cluster-3a221d441d
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: demo-hello-operator-cluster-3a221d441d
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: demo-hello-operator-cluster-3a221d441d
subjects:
- kind: ServiceAccount
  name: hello-operator
  namespace: ops
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello-settings
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
data:
  template: Hello, {{ .Name }}!
---
apiVersion: operators.coreos.com/v2
kind: OperatorCondition
metadata:
  name: hello-operator.v1.0.0
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo-hello-operator-48d3b07943
  namespace: a
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - hello.example.com
  resources:
  - greetings
  verbs:
  - get
  - list
  - watch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo-hello-operator-48d3b07943
  namespace: b
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - hello.example.com
  resources:
  - greetings
  verbs:
  - get
  - list
  - watch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo-hello-operator-48d3b07943
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - hello.example.com
  resources:
  - greetings
  verbs:
  - get
  - list
  - watch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo-operator-condition-67490e1f92
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
rules:
- apiGroups:
  - operators.coreos.com
  resourceNames:
  - hello-operator.v1.0.0
  resources:
  - operatorconditions
  verbs:
  - get
  - update
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-hello-operator-48d3b07943
  namespace: a
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo-hello-operator-48d3b07943
subjects:
- kind: ServiceAccount
  name: hello-operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-hello-operator-48d3b07943
  namespace: b
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo-hello-operator-48d3b07943
subjects:
- kind: ServiceAccount
  name: hello-operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-hello-operator-48d3b07943
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo-hello-operator-48d3b07943
subjects:
- kind: ServiceAccount
  name: hello-operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-operator-condition-67490e1f92
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo-operator-condition-67490e1f92
subjects:
- kind: ServiceAccount
  name: hello-operator
  namespace: ops
---
apiVersion: v1
kind: Service
metadata:
  name: hello
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
spec:
  ports:
  - name: http
    port: 80
    targetPort: http
  selector:
    app: hello-operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello-operator
  namespace: ops
  labels:
    olm.operatorframework.io/owner-kind: ClusterExtension
    olm.operatorframework.io/owner-name: demo
  annotations:
    example.com/team: platform
spec:
  replicas: 1
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      app: hello-operator
  template:
    metadata:
      annotations:
        capabilities: Basic Install
        example.com/team: platform
        olm.operatorGroup: demo
        olm.operatorNamespace: ops
        olm.targetNamespaces: a,b
      labels:
        app: hello-operator
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: disk
                operator: In
                values:
                - ssd
            weight: 1
      containers:
      - args:
        - --leader-elect
        env:
        - name: WATCH_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['olm.targetNamespaces']
        - name: LOG_LEVEL
          value: info
        - name: OPERATOR_CONDITION_NAME
          value: hello-operator.v1.0.0
        - name: HTTPS_PROXY
          value: http://proxy.example.com:3128
        envFrom:
        - configMapRef:
            name: extra
            optional: true
        image: example.com/hello-operator:1.0.0
        name: manager
        ports:
        - containerPort: 8080
          name: http
          protocol: TCP
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
        volumeMounts:
        - mountPath: /etc/hello
          name: settings
        - mountPath: /scratch-space
          name: scratch-space
      nodeSelector:
        kubernetes.io/os: linux
      serviceAccountName: hello-operator
      tolerations:
      - key: infra
        operator: Exists
      volumes:
      - configMap:
          name: hello-settings
        name: settings
      - emptyDir: {}
        name: scratch-space
