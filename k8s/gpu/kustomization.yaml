# The same job with one GPU a worker. It reads the folder above, which `apply -k` would not allow:
#   kubectl kustomize --load-restrictor LoadRestrictionsNone k8s/gpu | kubectl apply -f -
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../claim.yaml
  - ../flags.yaml
  - ../jobs.yaml
  - ../network.yaml
patches:
  - target: {kind: Job}
    patch: |
      apiVersion: batch/v1
      kind: Job
      metadata: {name: each}
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: trainer
                image: dist-ptb:gpu
                env:
                  # Where some device plugins mount the driver.
                  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
                resources:
                  requests: {cpu: "2", memory: 8Gi}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                volumeMounts:
                  - {name: shm, mountPath: /dev/shm}
            volumes:
              # NCCL needs more shared memory than a container's default 64 MB.
              - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
  # A pod that is given no usable GPU fails with the reason, and does not train on its CPU.
  - target: {kind: Job}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --require_gpu}
