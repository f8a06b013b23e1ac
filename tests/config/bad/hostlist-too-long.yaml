# :4: peers.static: at most 65536 peers
peers:
  token_file: t
  static:
    - a[1-40000]
    - b[1-40000]
