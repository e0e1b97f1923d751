apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: local-storage-policy.v1.0.0
spec:
  displayName: Local Storage Policy
  description: A sample policy bundle, with no Deployment. Keeps claims on the storage class local-path.
  version: 1.0.0
  installModes:
    - {type: AllNamespaces, supported: true}
  # A bundle may ship objects of the APIs that it requires.
  nativeAPIs:
    - {group: admissionregistration.k8s.io, version: v1, kind: ValidatingAdmissionPolicy}
    - {group: admissionregistration.k8s.io, version: v1, kind: ValidatingAdmissionPolicyBinding}
  install:
    strategy: deployment
    spec:
      deployments: []
