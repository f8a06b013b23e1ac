# Verifies 4 nodes with 8 GPUs each. Set the image, and the count in the three places marked NODES.
#
#   kubectl apply -f verify-job.yaml
#   kubectl logs -f --tail=-1 -l job-name=verify,batch.kubernetes.io/job-completion-index=0
apiVersion: v1
kind: Service
metadata:
  name: verify
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: verify
---
apiVersion: batch/v1
kind: Job
metadata:
  name: verify
spec:
  completionMode: Indexed
  completions: 4 # NODES
  parallelism: 4 # NODES
  # A pod that fails is not started again, and does not end the others.
  backoffLimitPerIndex: 0
  # This ends a pod that is never scheduled, or whose node is frozen.
  activeDeadlineSeconds: 1800
  template:
    spec:
      subdomain: verify
      restartPolicy: Never
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: verify
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: verify
          image: nccl-exporter:0.3.0
          args:
            - verify
            - --nnodes=4 # NODES
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=verify-0.verify
            - --node-name=$(NODE_NAME)
            # The nodes pull the image at different speeds.
            - --timeout=10m
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            limits:
              nvidia.com/gpu: 8
              # Add your training pods' RDMA resources, networks and NCCL variables.
          volumeMounts:
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: shm
          emptyDir:
            medium: Memory
