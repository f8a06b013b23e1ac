# :2: tls_server_config: key_file or key is required
tls_server_config: {cert_file: c}
