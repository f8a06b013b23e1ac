# RoCE on two rails, each a macvlan network that Multus attaches, with the RDMA shared device plugin.
# Do not request SR-IOV functions or host devices that tenants need: this pod would keep them.

podAnnotations:
  # NetworkAttachmentDefinitions, as namespace/name. They become net1 and net2.
  k8s.v1.cni.cncf.io/networks: default/rail-a,default/rail-b

resources:
  limits:
    rdma/rdma_shared_device_a: 1
    rdma/rdma_shared_device_b: 1

config:
  env:
    NCCL_IB_HCA: mlx5
    # Add the tenants' NCCL_IB_TC, if any. Leave NCCL_IB_GID_INDEX unset: it differs by pod.
