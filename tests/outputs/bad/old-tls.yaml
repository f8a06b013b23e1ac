# :5: tls_server_config.min_version: 'TLS10' is not allowed; use 'TLS12' or 'TLS13'
tls_server_config:
  cert_file: c
  key_file: k
  min_version: TLS10
