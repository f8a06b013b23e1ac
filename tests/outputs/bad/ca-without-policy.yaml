# :2: tls_server_config: client_ca_file (or client_ca) and a client_auth_type that verifies
tls_server_config:
  cert_file: c
  key_file: k
  client_ca_file: ca
