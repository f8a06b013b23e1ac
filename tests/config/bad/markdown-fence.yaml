# :2: not valid YAML: found '`' that cannot start any token
```yaml
zone: a
```
