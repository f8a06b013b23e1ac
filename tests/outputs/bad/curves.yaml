# :5: tls_server_config.curve_preferences: unknown key
tls_server_config:
  cert_file: c
  key_file: k
  curve_preferences: [X25519]
