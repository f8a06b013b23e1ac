apiVersion: v2
name: nccl-exporter
description: Measures GPU links with real NCCL traffic between jobs, and names the part that is slow
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.25.0-0"
keywords: [gpu, nccl, prometheus, infiniband]
