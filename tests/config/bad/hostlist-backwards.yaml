# :6: peers.static[1]: 'gpu-[9-1]' is not a hostlist: the range 9-1 runs backwards
peers:
  token_file: t
  static:
    - a
    - gpu-[9-1]
