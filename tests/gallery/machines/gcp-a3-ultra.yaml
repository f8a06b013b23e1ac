source: the GKE guides in google/dranet, whose GPU addresses are those of the A4 of the same family
product: Google Compute Engine
bridges: {vendor: "0x10b5"}
gpu: {generation: hopper, model: NVIDIA H200}
cards:
  rail: {id: "15b3:101e", layer: Ethernet}
  gvnic: {id: "1ae0:0042", layer: Ethernet}
tree:
  - {switch: [gpu 8f, gpu 90, rail 91 mlx5_0, rail 92 mlx5_1]}
  - {switch: [gpu 96, gpu 97, rail 98 mlx5_2, rail 99 mlx5_3]}
  - {switch: [gpu c4, gpu c5, rail c6 mlx5_4, rail c7 mlx5_5]}
  - {switch: [gpu cb, gpu cc, rail cd mlx5_6, rail ce mlx5_7]}
  - gvnic 02
speeds: {host_copy: 50, rail: 45, channels: 4}
