# A training job on 2 nodes whose own traffic is measured. It needs the chart's `plugin.enabled`.
# Copy the lines marked PLUGIN into your own pods.
#
#   kubectl -n nccl-exporter exec daemonset/nccl-exporter -- nccl-exporter job default/train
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
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: your-training-image
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=gpu
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - /code/train.py
          env:
            - name: NCCL_PROFILER_PLUGIN # PLUGIN
              value: /opt/nccl-exporter-plugin/libnccl-profiler-exporter.so # PLUGIN
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - {name: plugin, mountPath: /opt/nccl-exporter-plugin, readOnly: true} # PLUGIN
            - {name: job-counters, mountPath: /run/nccl-exporter/profiles} # PLUGIN
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # With DirectoryOrCreate, the job also starts on a node that has no exporter.
        - name: plugin # PLUGIN
          hostPath: {path: /var/lib/nccl-exporter-plugin, type: DirectoryOrCreate} # PLUGIN
        - name: job-counters # PLUGIN
          hostPath: {path: /run/nccl-exporter/profiles, type: DirectoryOrCreate} # PLUGIN
        - name: shm
          emptyDir: {medium: Memory}
