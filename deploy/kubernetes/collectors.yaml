# The kernel collector on each GPU node, and one collector of the API's objects.
# Set FABRICLOG_LOG and the two images before you apply it. See docs/deploying.md.
apiVersion: v1
kind: Namespace
metadata:
  name: fabriclog
  labels:
    # No stricter level allows a node's folders to be mounted.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: fabriclog, namespace: fabriclog}
data:
  FABRICLOG_LOG: kafka://kafka.example:9092/prod
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: collect-kernel, namespace: fabriclog}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fabriclog-collect-kernel}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fabriclog-collect-kernel}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {nvidia.com/gpu.present: "true"}
      # A node that is tainted for a fault is the one whose log matters.
      tolerations: [{operator: Exists}]
      containers:
        - name: collector
          image: fabriclog
          args: [collect, kernel, --host, $(NODE_NAME)]
          envFrom: [{configMapRef: {name: fabriclog}}]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            requests: {cpu: 20m, memory: 256Mi}
          # Root owns the journal's files, so it reads them with no capability. /dev/kmsg would
          # need a privileged container.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: journal, mountPath: /var/log/journal, readOnly: true}
            - {name: volatile-journal, mountPath: /run/log/journal, readOnly: true}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: home, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # With no type, a node may lack either of the two.
        - {name: journal, hostPath: {path: /var/log/journal}}
        - {name: volatile-journal, hostPath: {path: /run/log/journal}}
        - {name: machine-id, hostPath: {path: /etc/machine-id, type: File}}
        # The position and the spool must outlive the pod.
        - {name: home, hostPath: {path: /var/lib/fabriclog-collect, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: collect-kubernetes, namespace: fabriclog}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fabriclog-collect}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fabriclog-collect}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fabriclog-collect}
subjects: [{kind: ServiceAccount, name: collect-kubernetes, namespace: fabriclog}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: collect-kubernetes, namespace: fabriclog}
spec:
  replicas: 1
  serviceName: collect-kubernetes
  selector:
    matchLabels: {app.kubernetes.io/name: fabriclog-collect-kubernetes}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fabriclog-collect-kubernetes}
    spec:
      serviceAccountName: collect-kubernetes
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: collector
          image: fabriclog-with-kubectl
          args: [collect, kubernetes]
          envFrom: [{configMapRef: {name: fabriclog}}]
          env: [{name: HOME, value: /tmp}]
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes: [{name: tmp, emptyDir: {}}]
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
