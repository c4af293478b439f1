# A sample agent. It needs the secret sample-agent and the config map lychgate-trust, which
# docs/serving.md describes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sample-agent
  namespace: lychgate-agents
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: sample-agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sample-agent }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostAliases:
        # EDIT: the clusterIP of the service `agent`.
        - { ip: 10.96.0.200, hostnames: [agent.lychgate.svc] }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10002
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          # EDIT: your agent.
          image: my-agent:1
          env:
            - name: LYCHGATE_TOKEN
              valueFrom:
                secretKeyRef: { name: sample-agent, key: token }
            - { name: LYCHGATE_URL, value: "https://agent.lychgate.svc:7450" }
            - { name: HTTPS_PROXY, value: "http://agent:$(LYCHGATE_TOKEN)@agent.lychgate.svc:7453" }
            - { name: https_proxy, value: "$(HTTPS_PROXY)" }
            - { name: HTTP_PROXY, value: "$(HTTPS_PROXY)" }
            - { name: http_proxy, value: "$(HTTPS_PROXY)" }
            - { name: NO_PROXY, value: agent.lychgate.svc }
            - { name: no_proxy, value: agent.lychgate.svc }
            - { name: SSL_CERT_FILE, value: /trust/authorities.pem }
            - { name: REQUESTS_CA_BUNDLE, value: /trust/authorities.pem }
            - { name: NODE_EXTRA_CA_CERTS, value: /trust/authorities.pem }
            - { name: NODE_USE_ENV_PROXY, value: "1" }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: trust, mountPath: /trust, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: trust
          configMap: { name: lychgate-trust }
        - name: tmp
          emptyDir: {}
