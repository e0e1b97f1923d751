apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector: {app: hello-operator}
  ports:
    - {name: http, port: 80, targetPort: http}
