# : tls_server_config: /nonexistent/c: cannot read the file
tls_server_config: {cert_file: /nonexistent/c, key_file: k}
