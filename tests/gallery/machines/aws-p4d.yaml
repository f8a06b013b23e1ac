source: topology/p4d-24xl-topo.xml in aws/aws-ofi-nccl
flat: true
gpu: {generation: ampere, model: NVIDIA A100-SXM4-40GB, link: 4x16, nvlinks: 12}
cards:
  rail: {id: "1d0f:efa0", layer: Unknown, gigabits: 100, link: 3x16}
tree:
  - rail 10:1b.0 rdmap16s27
  - gpu 10:1c.0
  - gpu 10:1d.0
  - rail 20:1b.0 rdmap32s27
  - gpu 20:1c.0
  - gpu 20:1d.0
  - rail 90:1b.0 rdmap144s27
  - gpu 90:1c.0
  - gpu 90:1d.0
  - rail a0:1b.0 rdmap160s27
  - gpu a0:1c.0
  - gpu a0:1d.0
# The switches that the VM hides are Gen3.
speeds: {host_copy: 12.3, rail: 11}
