# Starts a training job only if its 4 nodes pass, with no finding between them. Set both images,
# and the count in the four places marked NODES.
#
#   kubectl apply -f verify-init-container.yaml
#   kubectl logs -c verify --tail=-1 -l job-name=train,batch.kubernetes.io/job-completion-index=0
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4 # NODES
  parallelism: 4 # NODES
  # A pod that fails is not started again, and does not end the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: train
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      initContainers:
        - name: verify
          image: nccl-exporter:0.3.0
          args:
            - verify
            - --nnodes=4 # NODES
            # It succeeds in every pod or in none.
            - --best=4 # NODES
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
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
      containers:
        - name: train
          image: your-training-image
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: shm
          emptyDir:
            medium: Memory
