# :2: http_server_config: headers.X-Frame-Options must be deny or sameorigin
http_server_config:
  headers: {X-Frame-Options: allow}
