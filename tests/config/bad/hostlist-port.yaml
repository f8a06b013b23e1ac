# :5: peers.static[0]: 'n1:99999' is not an address
peers:
  token_file: t
  static:
    - n[1-4]:99999
