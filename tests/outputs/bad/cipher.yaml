# :5: tls_server_config.cipher_suites[0]: 'TLS_RSA_WITH_RC4_128_SHA' is not supported; allowed: TLS_ECDHE_
tls_server_config:
  cert_file: c
  key_file: k
  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]
