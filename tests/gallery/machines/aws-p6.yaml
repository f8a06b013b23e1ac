source: aws/sagemaker-hyperpod-cli pull request 282, and the hwloc dumps in aws/aws-ofi-nccl's tests
bridges: {vendor: "0x1d0f", link: 4x16}
gpu: {generation: blackwell, model: NVIDIA B200}
cards:
  rail: {id: "1d0f:efa3", layer: Unknown}
  # These only manage the NVSwitches.
  nvlink: {gigabits: 100}
tree:
  - {switch: [gpu 53, rail 4f rdmap79s0]}
  - {switch: [gpu 64, rail 60 rdmap96s0]}
  - {switch: [gpu 75, rail 71 rdmap113s0, nvlink 73 ibp115s0f0, nvlink 74 ibp116s0f0]}
  - {switch: [gpu 86, rail 82 rdmap130s0]}
  - {switch: [gpu 97, rail 93 rdmap147s0]}
  - {switch: [gpu a8, rail a4 rdmap164s0]}
  - {switch: [gpu b9, rail b5 rdmap181s0]}
  - {switch: [gpu ca, rail c6 rdmap198s0]}
speeds: {host_copy: 55, rail: 46, channels: 4}
