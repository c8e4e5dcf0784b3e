# Holds the run folder. Only rank 0 mounts it, so the other workers can run on any node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dist-ptb
  labels:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
