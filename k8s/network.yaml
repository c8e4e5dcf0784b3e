# Gives each pod the name POD.SERVICE, from the moment it has an address.
apiVersion: v1
kind: Service
metadata:
  name: dist-ptb
  labels:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
---
# TensorFlow's server authenticates nobody, so only this job's pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dist-ptb
  labels:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: dist-ptb
      app.kubernetes.io/instance: dist-ptb
  policyTypes: [Ingress]
  ingress:
    # On every port, since NCCL picks its own.
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: dist-ptb
              app.kubernetes.io/instance: dist-ptb
