package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/outrigger-dev/outrigger/server"
)

// The ledger lives on the SQL server, so it follows the data through a failover or a new address,
// and a different server knows nothing of it. Every change to it is made under the lock.
const (
	ledgerSchema = "outrigger_ledger"
	ledgerTable  = ledgerSchema + ".resources"
	ledgerLayout = `(
		uid              VARBINARY(64)  NOT NULL PRIMARY KEY,
		object           VARBINARY(320) NOT NULL,
		name             VARBINARY(255) NOT NULL,
		host             VARBINARY(255) NOT NULL,
		created          BOOLEAN        NOT NULL DEFAULT FALSE,
		password_version VARBINARY(255) NOT NULL DEFAULT '',
		UNIQUE (name, host)
	) ENGINE = InnoDB`
)

// entry is a row of the ledger.
type entry struct {
	resource
	// created is false from just before CREATE until just after it.
	created bool
	// passwordVersion identifies the version of the Secret that the account's password came from.
	passwordVersion string
}

// lock holds until the session ends on the server, which is after its last statement has run
// even when the caller has given up. So a DROP cannot overtake an abandoned CREATE.
func (s *session) lock(ctx context.Context) error {
	var granted sql.NullBool
	if err := s.scan(ctx, "SELECT GET_LOCK('"+ledgerSchema+"', 10)", nil, &granted); err != nil {
		return fmt.Errorf("lock the ledger: %w", err)
	}
	if !granted.Bool {
		return errors.New("another account or database on this server is still being changed")
	}
	return nil
}

// owned returns what was created for the UID and still exists, or nil.
func (s *session) owned(ctx context.Context, uid string) (*entry, error) {
	var e entry
	err := s.scan(ctx, "SELECT name, host, created, password_version FROM "+ledgerTable+" WHERE uid = ?", []any{uid},
		&e.name, &e.host, &e.created, &e.passwordVersion)
	if errors.Is(err, sql.ErrNoRows) || isCode(err, errUnknownDatabase, errUnknownTable) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ledgerTable, err)
	}
	if e.check(s.adminUser) != nil {
		return nil, nil
	}
	ours, err := s.exists(ctx, e.resource)
	if ours && !e.created {
		// We were cut off around CREATE. If it never ran, somebody may have taken the name since.
		ours, err = s.isUnused(ctx, e.resource)
	}
	if err != nil || !ours {
		return nil, err
	}
	return &e, nil
}

// vacant fails when the name is taken.
func (s *session) vacant(ctx context.Context, r resource) error {
	taken, err := s.exists(ctx, r)
	if err != nil {
		return fmt.Errorf("look for %s: %w", r, err)
	}
	if taken {
		return &obstacle{
			reason: "AlreadyExists", retry: true,
			message: fmt.Sprintf("%s already exists and was not created for this object, so it is neither changed nor dropped", r),
		}
	}
	return nil
}

// create makes the resource for the owner, or finishes doing so.
func (s *session) create(ctx context.Context, owner *server.Object, r resource) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	e, err := s.owned(ctx, owner.UID)
	if err == nil && e == nil {
		err = s.enterAndCreate(ctx, owner, r)
	}
	if err != nil {
		return err
	}
	return s.exec(ctx, "UPDATE "+ledgerTable+" SET created = TRUE WHERE uid = ?", owner.UID)
}

func (s *session) enterAndCreate(ctx context.Context, owner *server.Object, r resource) error {
	if err := s.vacant(ctx, r); err != nil {
		return err
	}
	if err := s.enter(ctx, owner, r); err != nil {
		return fmt.Errorf("write %s: %w", ledgerTable, err)
	}
	err := s.createUnused(ctx, r)
	if isCode(err) {
		// The server refused, so whatever has that name now or later is not ours.
		err = errors.Join(err, s.forget(ctx, owner.UID))
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", r, err)
	}
	return nil
}

// enter replaces any row for the same UID or name: what such a row stood for is gone.
func (s *session) enter(ctx context.Context, owner *server.Object, r resource) error {
	if err := s.exec(ctx, "CREATE DATABASE IF NOT EXISTS "+ledgerSchema); err != nil {
		return err
	}
	if err := s.exec(ctx, "CREATE TABLE IF NOT EXISTS "+ledgerTable+" "+ledgerLayout); err != nil {
		return err
	}
	return s.exec(ctx, "REPLACE INTO "+ledgerTable+" (uid, object, name, host) VALUES (?, ?, ?, ?)",
		owner.UID, owner.Namespace+"/"+owner.Name, r.name, r.host)
}

// setPassword records the version last, so an interrupted change is made again.
func (s *session) setPassword(ctx context.Context, uid string, p password) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	e, err := s.owned(ctx, uid)
	if err != nil {
		return err
	}
	if e == nil {
		return errors.New("the account was dropped while its password was being set")
	}
	var options string
	if e.passwordVersion == "" {
		// Only the first time: a later lock is an administrator's.
		options = " ACCOUNT UNLOCK"
	}
	if err := s.execWithPassword(ctx, "ALTER "+e.sql(), p.text, options); err != nil {
		return fmt.Errorf("set the password of %s: %w", e, err)
	}
	return s.exec(ctx, "UPDATE "+ledgerTable+" SET password_version = ? WHERE uid = ?", p.version, uid)
}

// drop drops what was created for the UID, and returns it; nil when there was nothing.
func (s *session) drop(ctx context.Context, uid string) (*entry, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	e, err := s.owned(ctx, uid)
	if err != nil {
		return nil, err
	}
	if e != nil {
		if err := s.exec(ctx, "DROP "+e.sql()); err != nil {
			return nil, fmt.Errorf("drop %s: %w", e, err)
		}
	}
	return e, s.forget(ctx, uid)
}

// forget removes the UID's row, and the ledger with its last row.
func (s *session) forget(ctx context.Context, uid string) error {
	var rows int
	err := s.exec(ctx, "DELETE FROM "+ledgerTable+" WHERE uid = ?", uid)
	if isCode(err, errUnknownDatabase, errUnknownTable) {
		return nil
	}
	if err == nil {
		err = s.scan(ctx, "SELECT COUNT(*) FROM "+ledgerTable, nil, &rows)
	}
	if err != nil || rows > 0 {
		return err
	}
	if tables, err := s.countTables(ctx, ledgerSchema); err != nil || tables > 1 {
		return err
	}
	return s.exec(ctx, "DROP DATABASE "+ledgerSchema)
}
