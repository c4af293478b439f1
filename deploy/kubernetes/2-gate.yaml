# It needs two secrets, which docs/serving.md describes: lychgate and lychgate-tls.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lychgate
  namespace: lychgate
data:
  # EDIT: your database. The rest of the project is in the ledger, as it was ratified.
  lychgate.toml: |
    store = "postgres://gate@db/lychgate"
---
# This is how a restored database is noticed, so never restore the two together.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lychgate-anchor
  namespace: lychgate
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lychgate
  namespace: lychgate
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: lychgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: lychgate }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than the drain's delay and time-out together.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: lychgate }
      containers:
        - name: gate
          # EDIT: where you pushed what deploy/Dockerfile builds.
          image: lychgate:0.1.0
          workingDir: /project
          args:
            - serve
            - --agent-listen=0.0.0.0:7450
            - --adapter-listen=0.0.0.0:7451
            - --people-listen=0.0.0.0:7452
            - --proxy-listen=0.0.0.0:7453
            - --monitor-listen=0.0.0.0:7459
            - --proxy-network-is-private
            - --proxy-authority=/secrets/gate/proxy-authority
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            - --log-format=json
            - --drain-delay=10s
            - --drain-timeout=30s
          env:
            - { name: LYCHGATE_HOME, value: /var/lib/lychgate }
            - { name: LYCHGATE_ANCHOR, value: /anchor }
            - { name: LYCHGATE_GATE_KEY, value: /secrets/gate/gate-key }
            - name: LYCHGATE_ROOT
              valueFrom:
                secretKeyRef: { name: lychgate, key: root }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: lychgate, key: database-password }
          ports:
            - { name: agent, containerPort: 7450 }
            - { name: adapter, containerPort: 7451 }
            - { name: people, containerPort: 7452 }
            - { name: proxy, containerPort: 7453 }
            - { name: monitor, containerPort: 7459 }
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: monitor }
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: project, mountPath: /project, readOnly: true }
            - { name: gate, mountPath: /secrets/gate, readOnly: true }
            - { name: tls, mountPath: /secrets/tls, readOnly: true }
            - { name: home, mountPath: /var/lib/lychgate }
            - { name: anchor, mountPath: /anchor }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: project
          configMap: { name: lychgate }
        - name: gate
          secret:
            secretName: lychgate
            defaultMode: 0440
            items:
              - { key: gate-key, path: gate-key }
              - { key: proxy-authority, path: proxy-authority }
        - name: tls
          secret: { secretName: lychgate-tls, defaultMode: 0440 }
        - name: home
          emptyDir: {}
        - name: anchor
          persistentVolumeClaim: { claimName: lychgate-anchor }
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lychgate
  namespace: lychgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: lychgate }
