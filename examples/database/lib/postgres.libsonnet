{
  image: 'postgres:17',
  host(name):: name + '-db',
  password(name):: { secretKeyRef: { name: $.host(name), key: 'password' } },
  clientEnv(name):: [
    { name: 'PGHOST', value: $.host(name) },
    { name: 'PGUSER', value: 'postgres' },
    { name: 'PGPASSWORD', valueFrom: $.password(name) },
  ],
}
