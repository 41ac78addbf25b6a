package mysql

import (
	"context"
	"fmt"

	"github.com/outrigger-dev/outrigger/server"
)

const migrationsUnsupported = "spec.schemaMigrationFromGitHub is not supported: no schema migration is run"

type databaseSpec struct {
	MysqlName, DBName         string
	SchemaMigrationFromGitHub *struct{}
}

func readDatabase(r *server.Request, d *server.Decision) (*dependent, databaseSpec, error) {
	var object struct{ Spec databaseSpec }
	if err := r.Parent.Decode(&object); err != nil {
		return nil, databaseSpec{}, server.Permanent(err)
	}
	return newDependent(r, d, object.Spec.MysqlName, resource{name: object.Spec.DBName}), object.Spec, nil
}

func syncDatabase(ctx context.Context, r *server.Request, d *server.Decision) error {
	p, spec, err := readDatabase(r, d)
	if err != nil {
		return err
	}
	status, ready := p.outcome(p.sync(ctx))
	if spec.SchemaMigrationFromGitHub != nil {
		status["reason"] = fmt.Sprintf("%s; %s", ready.Message, migrationsUnsupported)
		d.Warn("Unsupported", migrationsUnsupported)
	}
	return d.SetStatus(status)
}

func finalizeDatabase(ctx context.Context, r *server.Request, d *server.Decision) error {
	p, _, err := readDatabase(r, d)
	if err != nil {
		return err
	}
	if err := p.finalize(ctx); err != nil {
		status, _ := p.outcome(err)
		return d.SetStatus(status)
	}
	d.Release()
	return nil
}
