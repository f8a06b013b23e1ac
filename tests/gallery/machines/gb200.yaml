source: the BM.GPU.GB200.4 manifests in oracle-quickstart/oci-hpc-oke, which list the rails
# The GPUs reach their hosts by NVLink-C2C.
gpu: {generation: blackwell, model: NVIDIA GB200, link: 4x1}
cards:
  rail: {}
  bluefield: {id: "15b3:a2dc", layer: Ethernet, gigabits: 200}
  uncabled: {id: "15b3:a2dc", layer: Ethernet, gigabits: 0}
tree:
  - rail 0000:03 mlx5_0
  - rail 0002:03 mlx5_1
  - bluefield 0006:09 mlx5_2 mlx5_6
  - gpu 0008:01
  - gpu 0009:01
  - rail 0010:03 mlx5_3
  - rail 0012:03 mlx5_4
  - uncabled 0016:09 mlx5_5 mlx5_7
  - gpu 0018:01
  - gpu 0019:01
speeds: {host_copy: 200, rail: 47, channels: 4}
nameplates: {rail: 50}
