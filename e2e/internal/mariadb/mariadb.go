// Package mariadb runs a private MariaDB on loopback, for the mysql handler's story and tests.
package mariadb

import (
	"database/sql"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing/fstest"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// Program is the server's name on the PATH.
const Program = "mariadbd"

// The administrator's password would break a DSN or a naive statement.
const (
	AdminUser     = "keeper"
	AdminPassword = "a@b/c:d'e`f"
)

// Server is a MariaDB that stops when its test ends. Kill and Restart keep its data and address.
type Server struct {
	*harness.Process
	Host, Port string
	t          harness.T
	admin      *sql.DB
}

// Start starts an empty server, with extra flags, or skips the test where MariaDB is not installed.
func Start(t harness.T, flags ...string) *Server {
	t.Helper()
	program := harness.Need(t, Program)
	dir := harness.TempDir(t)
	data := filepath.Join(dir, "data")
	harness.Must(t, os.CopyFS(data, systemTables(t)))
	setup := harness.WriteFile(t, "setup.sql", fmt.Sprintf(
		"GRANT ALL ON *.* TO %s@'127.0.0.1' IDENTIFIED BY \"%s\" WITH GRANT OPTION;\n", AdminUser, AdminPassword))

	s := &Server{t: t}
	var err error
	s.Host, s.Port, err = net.SplitHostPort(harness.FreeAddress(t))
	harness.Must(t, err)
	args := append(commonFlags(data), "--bind-address="+s.Host, "--port="+s.Port, "--socket="+filepath.Join(dir, "sock"), "--init-file="+setup)
	s.Process = harness.Start(t, harness.Command{Path: program, Args: append(args, flags...)})
	s.admin = s.Open(AdminUser, AdminPassword)
	t.Cleanup(func() { _ = s.admin.Close() })
	harness.Eventually(t, "MariaDB to accept its administrator", func() bool { return s.admin.Ping() == nil })
	return s
}

func commonFlags(data string) []string {
	flags := []string{
		"--no-defaults", "--datadir=" + data, "--tmpdir=" + filepath.Dir(data), "--skip-name-resolve",
		"--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M", "--innodb-use-native-aio=0", "--debug-no-sync",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	return flags
}

// template is a fresh data folder. Making one takes seconds, and copying it does not.
var template struct {
	sync.Mutex
	files fstest.MapFS
}

func systemTables(t harness.T) fs.FS {
	t.Helper()
	template.Lock()
	defer template.Unlock()
	if template.files != nil {
		return template.files
	}
	data := filepath.Join(harness.TempDir(t), "data")
	result := harness.Exec(t, harness.Command{Path: harness.Need(t, "mariadb-install-db"), Args: append(commonFlags(data), "--skip-test-db")})
	if result.Code != 0 {
		t.Fatalf("mariadb-install-db failed:\n%s%s", result.Stdout, result.Stderr)
	}
	files := fstest.MapFS{}
	harness.Must(t, fs.WalkDir(os.DirFS(data), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(data, path))
		files[path] = &fstest.MapFile{Data: content}
		return err
	}))
	template.files = files
	return files
}

// Address is host:port.
func (s *Server) Address() string { return net.JoinHostPort(s.Host, s.Port) }

// Open returns a client for an account. The caller closes it.
func (s *Server) Open(user, password string) *sql.DB {
	s.t.Helper()
	config := mysql.NewConfig()
	config.Net, config.Addr, config.User, config.Passwd = "tcp", s.Address(), user, password
	config.Timeout, config.Logger = 5*time.Second, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	harness.Must(s.t, err)
	return sql.OpenDB(connector)
}

// CanLogIn reports whether the server accepts the password.
func (s *Server) CanLogIn(user, password string) bool {
	s.t.Helper()
	client := s.Open(user, password)
	defer client.Close()
	return client.Ping() == nil
}

// Exec runs statements as the administrator.
func (s *Server) Exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		_, err := s.admin.Exec(statement)
		harness.Must(s.t, err)
	}
}

// Count runs a query that returns one number.
func (s *Server) Count(query string, args ...any) int {
	s.t.Helper()
	var count int
	harness.Must(s.t, s.admin.QueryRow(query, args...).Scan(&count))
	return count
}

// HasDatabase reports whether a database has exactly this name.
func (s *Server) HasDatabase(name string) bool {
	s.t.Helper()
	return s.Count("SELECT COUNT(*) FROM information_schema.schemata WHERE BINARY schema_name = ?", name) > 0
}

// HasAccount reports whether user@host exists.
func (s *Server) HasAccount(user, host string) bool {
	s.t.Helper()
	return s.Count("SELECT COUNT(*) FROM mysql.global_priv WHERE user = ? AND host = ?", user, host) > 0
}
