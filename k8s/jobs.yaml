# Rank 0 is a Job of its own because it alone mounts the claim, and a Job has one pod template.
# For N workers in all, set both WORKERS to N, and the second Job's completions and parallelism to N - 1.
apiVersion: batch/v1
kind: Job
metadata:
  name: dist-ptb-chief
  labels:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
spec:
  completions: 1
  parallelism: 1
  completionMode: Indexed
  # Counted by index, since one loss ends every pod, and each would double a shared restart delay.
  backoffLimitPerIndex: 2
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      # A mistake in the flags, the data or the run folder: trying again will not help.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
      # A lost peer, SIGTERM or an eviction: the next pod resumes, and no retry is used up.
      - action: Ignore
        onExitCodes: {operator: In, values: [75, 143]}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dist-ptb
        app.kubernetes.io/instance: dist-ptb
        app.kubernetes.io/component: chief
    spec:
      subdomain: dist-ptb
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      # As process 1, a trainer that is still starting would ignore SIGTERM.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: dist-ptb:cpu
          imagePullPolicy: IfNotPresent
          command: [python, -m, dist_ptb.pod]
          args:
            # Longer than the ten minutes for which a Job may hold back a replacement pod.
            - --join_timeout=900
            - --flagfile=/config/flags
            - --strategy=multi_worker
            - --save_path=/volume/run
          env:
            - {name: SERVICE, value: dist-ptb}
            - {name: WORKERS, value: "2"}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: volume, mountPath: /volume}
      volumes:
        - {name: config, configMap: {name: dist-ptb}}
        - {name: tmp, emptyDir: {}}
        - {name: volume, persistentVolumeClaim: {claimName: dist-ptb}}
---
# Ranks 1 and up: the same, without the claim.
apiVersion: batch/v1
kind: Job
metadata:
  name: dist-ptb-worker
  labels:
    app.kubernetes.io/name: dist-ptb
    app.kubernetes.io/instance: dist-ptb
spec:
  completions: 1
  parallelism: 1
  completionMode: Indexed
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
        app.kubernetes.io/instance: dist-ptb
        app.kubernetes.io/component: worker
    spec:
      subdomain: dist-ptb
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: dist-ptb:cpu
          imagePullPolicy: IfNotPresent
          command: [python, -m, dist_ptb.pod]
          args:
            - --join_timeout=900
            - --flagfile=/config/flags
            - --strategy=multi_worker
            - --save_path=/volume/run
          env:
            - {name: SERVICE, value: dist-ptb}
            - {name: WORKERS, value: "2"}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: dist-ptb}}
        - {name: tmp, emptyDir: {}}
