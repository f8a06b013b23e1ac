source: topology/p5.48xl-topo.xml in aws/aws-ofi-nccl, and node_exporter's output on a p5
bridges: {vendor: "0x1d0f"}
gpu: {generation: hopper}
cards:
  rail: {id: "1d0f:efa1", layer: Unknown, gigabits: 100, link: 4x8}
tree:
  - uplink: 4x8
    switch: [gpu 53, rail 4f rdmap79s0, rail 50 rdmap80s0, rail 51 rdmap81s0, rail 52 rdmap82s0]
  - uplink: 4x8
    switch: [gpu 64, rail 60 rdmap96s0, rail 61 rdmap97s0, rail 62 rdmap98s0, rail 63 rdmap99s0]
  - uplink: 4x8
    switch: [gpu 75, rail 71 rdmap113s0, rail 72 rdmap114s0, rail 73 rdmap115s0, rail 74 rdmap116s0]
  - uplink: 4x8
    switch: [gpu 86, rail 82 rdmap130s0, rail 83 rdmap131s0, rail 84 rdmap132s0, rail 85 rdmap133s0]
  - uplink: 4x8
    switch: [gpu 97, rail 93 rdmap147s0, rail 94 rdmap148s0, rail 95 rdmap149s0, rail 96 rdmap150s0]
  - uplink: 4x8
    switch: [gpu a8, rail a4 rdmap164s0, rail a5 rdmap165s0, rail a6 rdmap166s0, rail a7 rdmap167s0]
  - uplink: 4x8
    switch: [gpu b9, rail b5 rdmap181s0, rail b6 rdmap182s0, rail b7 rdmap183s0, rail b8 rdmap184s0]
  - uplink: 4x8
    switch: [gpu ca, rail c6 rdmap198s0, rail c7 rdmap199s0, rail c8 rdmap200s0, rail c9 rdmap201s0]
speeds: {host_copy: 14.2, rail: 45, channels: 4}
