apiVersion: v1
kind: ConfigMap
metadata:
  name: hello-settings
data:
  template: "Hello, {{ .Name }}!"
