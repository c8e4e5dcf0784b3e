# An idle pod from which to copy the run folder: `launch/kubernetes.sh --fetch` starts and deletes it.
apiVersion: v1
kind: Pod
metadata:
  name: dist-ptb-fetch
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  # The volume may be tied to the GPU node on which rank 0 ran.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: fetch
      image: dist-ptb:cpu
      imagePullPolicy: IfNotPresent
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {cpu: "1", memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: volume, mountPath: /volume, readOnly: true}
  volumes:
    - {name: volume, persistentVolumeClaim: {claimName: dist-ptb, readOnly: true}}
