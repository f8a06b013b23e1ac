# : tls_server_config: cert and key are not a certificate and its key
tls_server_config: {cert: c, key: secret-password}
