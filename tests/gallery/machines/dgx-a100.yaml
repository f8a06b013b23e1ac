source: NCCL's topology dump in NVIDIA/nccl issue 1505, with fewer levels of switches
gpu: {generation: ampere, model: NVIDIA A100-SXM4-80GB, link: 4x16, nvlinks: 12}
cards:
  rail: {id: "15b3:101b", gigabits: 200, link: 4x16}
  storage: {id: "15b3:101d", layer: Ethernet, gigabits: [200, 0], link: 4x16}
tree:
  - {uplink: 4x16, switch: [gpu 07, rail 0c mlx5_0, gpu 0f, rail 12 mlx5_1]}
  - {uplink: 4x16, switch: [gpu 47, rail 4b mlx5_2, gpu 4e, rail 54 mlx5_3, storage 61 mlx5_4 mlx5_5]}
  - {uplink: 4x16, switch: [gpu 87, rail 8d mlx5_6, gpu 90, rail 94 mlx5_7]}
  - {uplink: 4x16, switch: [gpu b7, rail ba mlx5_8, gpu bd, rail cc mlx5_9, storage e1 mlx5_10 mlx5_11]}
speeds: {host_copy: 25, rail: 23}
nameplates: {host_copy: 31.5, rail: 25}
