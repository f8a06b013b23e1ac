# :2: http_server_config: HTTP/2 is not supported
http_server_config: {http2: true}
