# Console sessions, MCP sessions and the memory of origins are each one process's, so a client
# keeps to one gate.
apiVersion: v1
kind: Service
metadata:
  name: agent
  namespace: lychgate
spec:
  # EDIT: a free address in your cluster's range for services, here and in each agent's
  # hostAliases. It is fixed because agents have no DNS.
  clusterIP: 10.96.0.200
  selector: { app.kubernetes.io/name: lychgate }
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: { timeoutSeconds: 86400 }
  ports:
    - { name: agent, port: 7450, targetPort: agent }
    - { name: proxy, port: 7453, targetPort: proxy }
---
apiVersion: v1
kind: Service
metadata:
  name: adapter
  namespace: lychgate
spec:
  selector: { app.kubernetes.io/name: lychgate }
  sessionAffinity: ClientIP
  ports:
    - { name: adapter, port: 7451, targetPort: adapter }
---
apiVersion: v1
kind: Service
metadata:
  name: people
  namespace: lychgate
spec:
  selector: { app.kubernetes.io/name: lychgate }
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: { timeoutSeconds: 86400 }
  ports:
    - { name: people, port: 443, targetPort: people }
---
# Headless, so that a scraper finds every gate, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: monitor
  namespace: lychgate
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: lychgate }
  ports:
    - { name: monitor, port: 7459, targetPort: monitor }
