# :3: http_server_config.headers.Server: 'Server' is not allowed; use 'Content-Security-Policy',
http_server_config:
  headers: {Server: x}
