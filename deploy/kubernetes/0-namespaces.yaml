# Agents have a namespace of their own, so that no pod of theirs can mount the gate's secrets.
# "restricted" also refuses hostNetwork, to which network policies may not apply.
apiVersion: v1
kind: Namespace
metadata:
  name: lychgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: lychgate-agents
  labels:
    pod-security.kubernetes.io/enforce: restricted
