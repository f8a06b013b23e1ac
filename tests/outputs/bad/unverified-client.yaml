# :5: tls_server_config.client_auth_type: 'RequireAnyClientCert' is not allowed; use 'NoClientCert',
tls_server_config:
  cert_file: c
  key_file: k
  client_auth_type: RequireAnyClientCert
