# :3: basic_auth_users.prometheus: the password must be a bcrypt hash
basic_auth_users:
  prometheus: secret-password
