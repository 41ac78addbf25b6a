# yaml-language-server: $schema=../schema.json
# Keeps a MySQL until the users and databases that refer to it are gone, so that their operator
# can still reach the server to drop them.
version: 1
name: mysql-rules
parent: {apiVersion: mysql.nakamasato.com/v1alpha1, kind: MySQL}
finalizers:
  - name: example.com/mysql-in-use
referrers:
  users:
    apiVersion: mysql.nakamasato.com/v1alpha1
    kind: MySQLUser
    link: {field: spec.mysqlName}
  databases:
    apiVersion: mysql.nakamasato.com/v1alpha1
    kind: MySQLDB
    link: {field: spec.mysqlName}
