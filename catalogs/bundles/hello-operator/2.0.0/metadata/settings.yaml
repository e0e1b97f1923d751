schema:
  type: object
  additionalProperties: false
  properties:
    logLevel: {enum: [debug, info, error], default: info, description: How much to log.}
    replicas: {type: integer, minimum: 1, description: The number of pods.}
    leaderElection: {type: boolean, description: Whether only one pod works at a time.}
    service: {type: boolean, default: true, description: Whether the pods have a Service.}
bindings:
  - {setting: logLevel, target: {kind: Deployment, name: hello-operator}, container: manager, env: LOG_LEVEL}
  - {setting: leaderElection, target: {kind: Deployment, name: hello-operator}, container: manager, arg: --leader-elect}
  - {setting: replicas, target: {kind: Deployment, name: hello-operator}, path: /spec/replicas}
  - {setting: service, target: {kind: Service}, include: true}
