apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: local-storage-policy.example.com
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE]}
  validations:
    - expression: "has(object.spec.storageClassName) && object.spec.storageClassName == 'local-path'"
      message: claims on this cluster must use the storage class local-path
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: local-storage-policy.example.com
spec:
  policyName: local-storage-policy.example.com
  validationActions: [Deny]
