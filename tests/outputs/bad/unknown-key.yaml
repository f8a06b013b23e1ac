# :2: tls_config: unknown key (did you mean tls_server_config?)
tls_config: {}
