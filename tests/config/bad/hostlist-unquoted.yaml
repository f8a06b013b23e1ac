# :4: inside [ ] or { }, a hostlist needs quotes
peers:
  token_file: t
  static: [gpu-[001-128]]
