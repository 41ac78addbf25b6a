package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/e2e/internal/mariadb"
	"github.com/outrigger-dev/outrigger/e2e/internal/stories"
)

// mysqlRig is the mysql handler and a shim, with a MariaDB of their own.
type mysqlRig struct {
	*harness.Env
	sql      *mariadb.Server
	handlers *harness.HandlerProcess
	proxy    *harness.Proxy
	shim     *harness.Shim
}

func mysqlStart(t *testing.T) *mysqlRig {
	t.Helper()
	m := &mysqlRig{sql: mariadb.Start(t), Env: harness.New(t)}
	stories.Named(t, "mysql").Install(m.Env)
	m.handlers, m.proxy = m.StartHandlers("mysql"), m.NewProxy()
	m.shim = m.StartShim(harness.ShimOptions{Handlers: []string{m.handlers.Address}, Kubeconfig: m.proxy.Kubeconfig})
	return m
}

func (m *mysqlRig) server(name string) *harness.Object {
	m.T.Helper()
	return m.Create(stories.MySQLManifest(name, m.sql.Address()))
}

// serverWithSecrets makes a MySQL whose administrator is in the Secrets admin-user and admin-password.
func (m *mysqlRig) serverWithSecrets(name string) {
	m.T.Helper()
	m.Make(stories.MySQL, name, fmt.Sprintf(`spec: {host: %s, port: %s, adminUser: {type: k8s, name: admin-user}, adminPassword: {type: k8s, name: admin-password}}`,
		m.sql.Host, m.sql.Port))
}

func mysqlAdminSecrets(e *harness.Env) {
	e.T.Helper()
	e.Make(harness.Secret, "admin-user", fmt.Sprintf(`stringData: {key: %q}`, mariadb.AdminUser))
	e.Make(harness.Secret, "admin-password", fmt.Sprintf(`stringData: {key: %q}`, mariadb.AdminPassword))
}

func (m *mysqlRig) user(name, mysql string) *harness.Object {
	m.T.Helper()
	return m.Make(stories.MySQLUser, name, `spec: {mysqlName: `+mysql+`}`)
}

func (m *mysqlRig) database(name, mysql, dbName string) *harness.Object {
	m.T.Helper()
	return m.Make(stories.MySQLDB, name, fmt.Sprintf(`spec: {mysqlName: %s, dbName: %q}`, mysql, dbName))
}

func (m *mysqlRig) awaitReady(kind harness.Kind, names ...string) {
	m.T.Helper()
	for _, name := range names {
		m.Await(kind, name, harness.FieldIs("status.phase", "Ready"))
	}
}

func (m *mysqlRig) awaitReason(kind harness.Kind, name, part string) *harness.Object {
	m.T.Helper()
	return m.Await(kind, name, func(o *harness.Object) bool { return strings.Contains(o.Field("status.reason").String(), part) })
}

func (m *mysqlRig) remove(kind harness.Kind, names ...string) {
	m.T.Helper()
	for _, name := range names {
		m.Delete(kind, name)
	}
	m.AwaitGone(kind, names...)
}

func (m *mysqlRig) wantDatabases(exist bool, names ...string) {
	m.T.Helper()
	for _, name := range names {
		if m.sql.HasDatabase(name) != exist {
			m.T.Errorf("database %q: exists = %t, want %t", name, !exist, exist)
		}
	}
}

func (m *mysqlRig) wantLogin(user, password string) {
	m.T.Helper()
	if !m.sql.CanLogIn(user, password) {
		m.T.Errorf("%s cannot log in with %q", user, password)
	}
}
