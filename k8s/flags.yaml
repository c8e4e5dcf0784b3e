apiVersion: v1
kind: ConfigMap
metadata:
  name: dist-ptb
  labels:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
data:
  # Any flags of `dist-ptb train`, one a line, with no quotes. Every worker reads them as it starts.
  flags: |
    --model=fast
