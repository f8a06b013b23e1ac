# :2: tls_server_config: give key or key_file, not both
tls_server_config:
  cert_file: c
  key_file: k
  key: secret-password
