# :3: not valid YAML: found invalid Unicode character escape code
zone: a
node: "\UFFFFFFFF"
