package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// resource is an account or a database on a SQL server.
type resource struct {
	name string
	// host is empty for a database, and never for an account.
	host string
}

// longestName is what the ledger holds. Servers have lower limits, and say so themselves.
const longestName = 255

var (
	systemSchemas = []string{
		"mysql", "sys", "information_schema", "performance_schema", "ndbinfo", "lost+found",
		"mysql_innodb_cluster_metadata", "sys_operator", ledgerSchema,
	}
	systemAccounts = []string{
		"root", "public", "mysql", "mysql.sys", "mysql.session", "mysql.infoschema", "mariadb.sys",
		"debian-sys-maint", "healthcheck", "rdsadmin", "rdsrepladmin",
	}
)

func (r resource) isAccount() bool { return r.host != "" }

func (r resource) String() string {
	if r.isAccount() {
		return fmt.Sprintf("account %q@%q", r.name, r.host)
	}
	return fmt.Sprintf("database %q", r.name)
}

// sql is the resource as CREATE, ALTER, DROP and SHOW CREATE name it.
func (r resource) sql() string {
	if r.isAccount() {
		return "USER " + quoteName(r.name) + "@" + quoteName(r.host)
	}
	return "DATABASE " + quoteName(r.name)
}

func quoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// quoteText relies on the session's NO_BACKSLASH_ESCAPES. Account statements take no placeholders.
func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func isText(s string) bool { return s != "" && utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// check refuses what must be neither created nor dropped.
func (r resource) check(adminUser string) error {
	lower := strings.ToLower(r.name)
	switch {
	// The server reads what follows #mysql50# as a folder's name, so it is a second name for any schema.
	case !isText(r.name + r.host), r.name == "", len(r.name) > longestName, len(r.host) > longestName, strings.HasPrefix(lower, "#mysql50#"):
		return &obstacle{reason: "InvalidName", message: fmt.Sprintf("%.300s is no valid name", r)}
	// The admin's name at another host would shadow the admin, and lock us out.
	case r.isAccount() && (slices.Contains(systemAccounts, lower) || strings.EqualFold(r.name, adminUser)),
		!r.isAccount() && slices.Contains(systemSchemas, lower):
		return &obstacle{reason: "Reserved", message: fmt.Sprintf("%s is reserved for the system, and is never created, changed or dropped", r)}
	}
	return nil
}

// exists asks the server itself, whose rules for case and padding no WHERE clause repeats.
func (s *session) exists(ctx context.Context, r resource) (bool, error) {
	_, err := s.definition(ctx, r)
	if isCode(err, errUnknownDatabase, errUnknownAccountMariaDB, errUnknownAccountMySQL) {
		return false, nil
	}
	return err == nil, err
}

func (s *session) definition(ctx context.Context, r resource) (string, error) {
	var name, definition string
	if r.isAccount() {
		err := s.scan(ctx, "SHOW CREATE "+r.sql(), nil, &definition)
		return definition, err
	}
	err := s.scan(ctx, "SHOW CREATE "+r.sql(), nil, &name, &definition)
	return definition, err
}

// createUnused makes an empty database, or an account that is locked until it gets its password.
func (s *session) createUnused(ctx context.Context, r resource) error {
	if r.isAccount() {
		return s.execWithPassword(ctx, "CREATE "+r.sql(), newPassword(), " ACCOUNT LOCK")
	}
	return s.exec(ctx, "CREATE "+r.sql())
}

// isUnused reports whether the resource is still as createUnused leaves it.
func (s *session) isUnused(ctx context.Context, r resource) (bool, error) {
	if r.isAccount() {
		definition, err := s.definition(ctx, r)
		return strings.Contains(definition, " ACCOUNT LOCK"), err
	}
	tables, err := s.countTables(ctx, r.name)
	return tables == 0, err
}

func (s *session) countTables(ctx context.Context, schema string) (int, error) {
	var tables int
	err := s.scan(ctx, "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = ?", []any{schema}, &tables)
	return tables, err
}
