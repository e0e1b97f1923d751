# Valid pieces of a deploymentConfig. The differential and property tests combine and mutate them.
- env: [{name: A, value: b}, {name: NODE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}]
- env: [{name: L, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}]
- env: [{name: MEM, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]
- env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m, containerName: manager}}}]
- env: [{name: S, valueFrom: {secretKeyRef: {name: s, key: k}}}, {name: C, valueFrom: {configMapKeyRef: {name: c, key: k, optional: true}}}]
- envFrom: [{prefix: P_, configMapRef: {name: c}}, {secretRef: {name: s, optional: true}}]
- resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: 1, memory: 1Gi, ephemeral-storage: 1G}}
- resources: {requests: {example.com/gpu: 1, cpu: 0.5}, limits: {example.com/gpu: 1}}
- resources: {requests: {hugepages-2Mi: 4Mi}, limits: {hugepages-2Mi: 4Mi, memory: 1Gi}}
- nodeSelector: {disk: ssd, node-role.kubernetes.io/infra: ""}
- annotations: {example.com/team: data, Note: any text}
- annotations: {controller.kubernetes.io/pod-deletion-cost: "10", container.apparmor.security.beta.kubernetes.io/manager: runtime/default}
- tolerations: [{key: k, operator: Equal, value: v, effect: NoSchedule}, {operator: Exists}]
- tolerations: [{key: example.com/k, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]
- affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [a, b]}, {key: cores, operator: Gt, values: ["4"]}, {key: gpu, operator: Exists}]
          - matchFields: [{key: metadata.name, operator: NotIn, values: [node-1]}]
- affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, preference: {matchExpressions: [{key: disk, operator: In, values: [ssd]}]}}]
- affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, namespaces: [ops], labelSelector: {matchLabels: {app: db}}, matchLabelKeys: [app, rev], mismatchLabelKeys: [tenant]}
- affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
            namespaceSelector: {matchExpressions: [{key: team, operator: DoesNotExist}]}
- volumes: [{name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]
  volumeMounts: [{name: tmp, mountPath: /a, subPath: a}, {name: tmp, mountPath: /b, subPathExpr: $(A), mountPropagation: HostToContainer}]
- volumes: [{name: host, hostPath: {path: /var/log, type: Directory}}]
  volumeMounts: [{name: host, mountPath: /host, readOnly: true, recursiveReadOnly: IfPossible}]
- volumeMounts: [{name: settings, mountPath: /etc/other}]
- volumes: [{name: sec, secret: {secretName: s, defaultMode: 256, items: [{key: k, path: dir/k, mode: 420}]}}]
- volumes: [{name: cm, configMap: {name: c, items: [{key: k, path: k}]}}, {name: pvc, persistentVolumeClaim: {claimName: data}}]
- volumes:
    - name: down
      downwardAPI:
        items:
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: cpu, resourceFieldRef: {containerName: manager, resource: limits.cpu}}
- volumes:
    - name: all
      projected:
        defaultMode: 420
        sources:
          - secret: {name: s, items: [{key: k, path: a}]}
          - configMap: {name: c, items: [{key: k, path: b}]}
          - downwardAPI: {items: [{path: c, fieldRef: {fieldPath: metadata.name}}]}
          - serviceAccountToken: {path: token, audience: vault, expirationSeconds: 3600}
- volumes: [{name: csi, csi: {driver: secrets-store.csi.k8s.io, readOnly: true, volumeAttributes: {class: vault}, nodePublishSecretRef: {name: s}}}]
- volumes:
    - name: eph
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {a: b}}
          spec:
            accessModes: [ReadWriteOnce]
            storageClassName: fast
            volumeMode: Filesystem
            resources: {requests: {storage: 1Gi}}
            dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: snap}
- volumes: [{name: nfs, nfs: {server: nfs.example.com, path: /export}}, {name: git, gitRepo: {repository: example.com/r, directory: r}}]
- volumes:
    - {name: iscsi, iscsi: {targetPortal: "iscsi.example.com:3260", iqn: "iqn.2001-04.com.example:disk", lun: 1}}
    - {name: fc, fc: {targetWWNs: [500a0982991b8dc5], lun: 2}}
- volumes:
    - {name: rbd, rbd: {monitors: [m], image: i}}
    - {name: ceph, cephfs: {monitors: [m]}}
    - {name: gluster, glusterfs: {endpoints: e, path: p}}
    - {name: flex, flexVolume: {driver: example.com/d, options: {a: b}}}
- volumes:
    - {name: ebs, awsElasticBlockStore: {volumeID: v, partition: 1}}
    - {name: gce, gcePersistentDisk: {pdName: d}}
    - {name: file, azureFile: {secretName: s, shareName: share}}
    - {name: disk, azureDisk: {diskName: d, diskURI: /subscriptions/d, kind: Managed}}
    - {name: cinder, cinder: {volumeID: v, secretRef: {name: s}}}
- volumes:
    - {name: vsphere, vsphereVolume: {volumePath: p}}
    - {name: photon, photonPersistentDisk: {pdID: d}}
    - {name: portworx, portworxVolume: {volumeID: v}}
    - {name: scaleio, scaleIO: {gateway: g, system: s, volumeName: v, secretRef: {name: s}}}
    - {name: storageos, storageos: {volumeName: v, volumeNamespace: ops}}
    - {name: quobyte, quobyte: {registry: "r:7861", volume: v}}
    - {name: flocker, flocker: {datasetName: d}}
