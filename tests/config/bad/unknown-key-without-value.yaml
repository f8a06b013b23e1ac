# :3: busy.colour: unknown key; allowed: file, kubelet_socket, detect, policy,
busy:
  colour:
