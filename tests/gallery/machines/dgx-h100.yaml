source: NVIDIA's DGX H100 user guide, under network modules
gpu: {generation: hopper}
cards:
  rail: {}
  storage: {layer: Ethernet, gigabits: [0, 100]}
tree:
  - {switch: [rail 18 mlx5_0, gpu 1b]}
  - {switch: [rail 40 mlx5_3, gpu 43]}
  - {switch: [rail 4f mlx5_4, gpu 52]}
  - {switch: [rail 5e mlx5_5, gpu 61]}
  - {switch: [rail 9a mlx5_6, gpu 9d]}
  - {switch: [rail c0 mlx5_9, gpu c3]}
  - {switch: [rail ce mlx5_10, gpu d1]}
  - {switch: [rail dc mlx5_11, gpu df]}
  - storage 29 mlx5_1 mlx5_2
  - storage aa mlx5_7 mlx5_8
speeds: {host_copy: 55, rail: 47, channels: 4}
nameplates: {host_copy: 63, rail: 50}
