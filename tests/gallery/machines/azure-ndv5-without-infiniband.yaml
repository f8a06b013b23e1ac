source: conf/nd96is_h100_v5.conf in Azure/azurehpc-health-checks
flat: true
product: Virtual Machine
gpu: {generation: hopper}
cards:
  # It goes away while the host is serviced.
  front: {id: "15b3:101a", layer: Ethernet, gigabits: 100}
tree:
  - gpu 0001:00
  - gpu 0002:00
  - gpu 0003:00
  - gpu 0008:00
  - gpu 0009:00
  - gpu 000a:00
  - gpu 000b:00
  - gpu 000c:00
  - front 5d3a:00 mlx5_an0
speeds: {host_copy: 48}
