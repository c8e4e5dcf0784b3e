# For Kubeflow Trainer 2. Change the bucket below, make the secret, and then: kubectl apply -f k8s/kubeflow/
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: dist-ptb
spec:
  mlPolicy:
    numNodes: 1
    # No PyTorch runs. This policy gives each pod its rank, the count of pods and the first one's name.
    torch: {}
  template:
    spec:
      network:
        publishNotReadyAddresses: true
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimitPerIndex: 2
              maxFailedIndexes: 0
              podFailurePolicy:
                rules:
                  - action: FailJob
                    onExitCodes: {operator: In, values: [2]}
                  - action: Ignore
                    onExitCodes: {operator: In, values: [75, 143]}
                  - action: Ignore
                    onPodConditions: [{type: DisruptionTarget, status: "True"}]
              template:
                metadata:
                  labels:
                    app.kubernetes.io/name: dist-ptb
                    app.kubernetes.io/managed-by: kubeflow
                spec:
                  restartPolicy: Never
                  automountServiceAccountToken: false
                  enableServiceLinks: false
                  shareProcessNamespace: true
                  terminationGracePeriodSeconds: 60
                  securityContext:
                    runAsNonRoot: true
                    runAsUser: 10001
                    runAsGroup: 10001
                    seccompProfile: {type: RuntimeDefault}
                  containers:
                    - name: node
                      image: dist-ptb:cpu
                      imagePullPolicy: IfNotPresent
                      command: [python, -m, dist_ptb.train, --join_timeout=900]
                      envFrom:
                        - secretRef: {name: dist-ptb-store, optional: true}
                      terminationMessagePolicy: FallbackToLogsOnError
                      securityContext:
                        allowPrivilegeEscalation: false
                        readOnlyRootFilesystem: true
                        capabilities: {drop: [ALL]}
                      volumeMounts:
                        - {name: tmp, mountPath: /tmp}
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    - {name: tmp, emptyDir: {}}
                    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: ptb
spec:
  runtimeRef: {name: dist-ptb, kind: TrainingRuntime, apiGroup: trainer.kubeflow.org}
  trainer:
    numNodes: 2
    # For GPUs: the image dist-ptb:gpu, --require_gpu, and nvidia.com/gpu among the limits.
    image: dist-ptb:cpu
    args: ["--save_path=s3://BUCKET/ptb"]
    resourcesPerNode:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {cpu: "2", memory: 4Gi}
---
# TensorFlow's server authenticates nobody, so only this runtime's pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dist-ptb-kubeflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: dist-ptb, app.kubernetes.io/managed-by: kubeflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dist-ptb, app.kubernetes.io/managed-by: kubeflow}
