# These do nothing unless the cluster's network plugin enforces them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
  namespace: lychgate-agents
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
  namespace: lychgate
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# No DNS: a query would carry data out past the gate.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-reach-the-gate
  namespace: lychgate-agents
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: lychgate }
          podSelector:
            matchLabels: { app.kubernetes.io/name: lychgate }
      ports: [{ port: 7450 }, { port: 7453 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gate
  namespace: lychgate
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: lychgate }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: lychgate-agents }
      ports: [{ port: 7450 }, { port: 7453 }]
    # Label each namespace that may use one of the other doors.
    - from:
        - namespaceSelector:
            matchLabels: { lychgate/adapter-door: "true" }
      ports: [{ port: 7451 }]
    - from:
        - namespaceSelector:
            matchLabels: { lychgate/people-door: "true" }
      ports: [{ port: 7452 }]
    - from:
        - namespaceSelector:
            matchLabels: { lychgate/monitor-door: "true" }
      ports: [{ port: 7459 }]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    # EDIT: narrow this to your database with a `to`.
    - ports: [{ port: 5432 }]
    # Targets on the internet. Add a rule for each private target, and for a trace collector.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{ port: 443 }]
