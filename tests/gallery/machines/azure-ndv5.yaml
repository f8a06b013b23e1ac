source: topology/ndv5-topo.xml in Azure/azhpc-images, and Azure/azurehpc-health-checks
flat: true
product: Virtual Machine
gpu: {generation: hopper}
cards:
  rail: {id: "15b3:101e"}
  front: {id: "15b3:101a", layer: Ethernet, gigabits: 100}
tree:
  - gpu 0001:00
  - rail 0101:00 mlx5_ib0
  - gpu 0002:00
  - rail 0102:00 mlx5_ib1
  - gpu 0003:00
  - rail 0103:00 mlx5_ib2
  - gpu 0008:00
  - rail 0104:00 mlx5_ib3
  - gpu 0009:00
  - rail 0105:00 mlx5_ib4
  - gpu 000a:00
  - rail 0106:00 mlx5_ib5
  - gpu 000b:00
  - rail 0107:00 mlx5_ib6
  - gpu 000c:00
  - rail 0108:00 mlx5_ib7
  - front 5d3a:00 mlx5_an0
topology_file:
  - 0001:00 0101:00
  - 0002:00 0102:00
  - 0003:00 0103:00
  - 0008:00 0104:00
  - 0009:00 0105:00
  - 000a:00 0106:00
  - 000b:00 0107:00
  - 000c:00 0108:00
speeds: {host_copy: 48, rail: 47.5, channels: 4}
