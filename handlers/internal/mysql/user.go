package mysql

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/outrigger-dev/outrigger/server"
)

const (
	passwordKey       = "password"
	longestSecretName = 253
)

func readUser(r *server.Request, d *server.Decision) (*dependent, error) {
	var object struct {
		Spec struct{ MysqlName, Host string }
	}
	if err := r.Parent.Decode(&object); err != nil {
		return nil, server.Permanent(err)
	}
	// The server folds a host to lower case, and the ledger must agree with it.
	account := resource{name: r.Parent.Name, host: strings.ToLower(cmp.Or(object.Spec.Host, "%"))}
	return newDependent(r, d, object.Spec.MysqlName, account), nil
}

func syncUser(ctx context.Context, r *server.Request, d *server.Decision) error {
	p, err := readUser(r, d)
	if err != nil {
		return err
	}
	return p.setUserStatus(p.sync(ctx))
}

func finalizeUser(ctx context.Context, r *server.Request, d *server.Decision) error {
	p, err := readUser(r, d)
	if err != nil {
		return err
	}
	if err := p.finalize(ctx); err != nil {
		return p.setUserStatus(err)
	}
	if !r.Orphaning && !r.NamespaceTerminating {
		if secret := r.Find(ownedSecrets, p.secretName()); secret != nil {
			d.Delete([]*server.Object{secret})
		}
	}
	d.Release()
	return nil
}

func (p *dependent) setUserStatus(err error) error {
	var before struct {
		Status struct {
			Created bool `json:"mysql_user_created"`
		}
	}
	if err := p.request.Parent.Decode(&before); err != nil {
		return err
	}
	status, ready := p.outcome(err)
	// A pass that could not look at the server has not learnt that the account is gone.
	status["mysql_user_created"] = p.exists || before.Status.Created
	status["secret_created"] = p.request.Find(namedSecret, p.secretName()) != nil || p.request.Find(ownedSecrets, p.secretName()) != nil
	p.decision.SetCondition(ready)
	return p.decision.SetStatus(status)
}

func (p *dependent) secretName() string {
	return "mysql-" + p.mysqlName() + "-" + p.request.Parent.Name
}

type password struct {
	text string
	// version changes whenever text does, and tells nothing about it.
	version string
}

// storedPassword returns the password in the Secret, and asks for the Secret when there is none.
// A generated password reaches the server only by way of the Secret, so a lost reply cannot
// leave the two different.
func (p *dependent) storedPassword() (password, error) {
	name := p.secretName()
	secret := p.request.Find(namedSecret, name)
	if secret == nil {
		return password{}, p.makeSecret(name)
	}
	var object struct {
		Metadata struct {
			OwnerReferences []struct{ Kind, Name, UID string }
		}
	}
	if err := secret.Decode(&object); err != nil {
		return password{}, err
	}
	// User b-c of MySQL a and user c of MySQL a-b have the same Secret name.
	for _, owner := range object.Metadata.OwnerReferences {
		if owner.Kind == p.request.Parent.Kind && owner.UID != p.request.Parent.UID {
			return password{}, &obstacle{reason: "SecretTaken", message: fmt.Sprintf("Secret %s belongs to another MySQLUser, %s", name, owner.Name)}
		}
	}
	text, _ := secretValue(secret, passwordKey)
	if !isText(text) {
		return password{}, &obstacle{reason: "InvalidPassword", message: fmt.Sprintf(
			"entry %q of Secret %s is missing, empty or not text, so the account is left as it is", passwordKey, name)}
	}
	return password{text: text, version: secret.UID + "/" + secret.ResourceVersion}, nil
}

func (p *dependent) makeSecret(name string) error {
	if len(name) > longestSecretName {
		return &obstacle{reason: "InvalidName", message: fmt.Sprintf("the Secret's name, %s, is longer than %d characters", name, longestSecretName)}
	}
	// One relation can show the Secret before the other does, and an apply would then overwrite it.
	if p.request.Find(ownedSecrets, name) != nil {
		return errUnderway
	}
	text := newPassword()
	if p.request.DryRun {
		text = "<generated>"
	}
	err := p.decision.Apply(ownedSecrets, name, map[string]any{"data": map[string][]byte{passwordKey: []byte(text)}})
	return cmp.Or(err, error(errUnderway))
}

// newPassword has 128 random bits. Its ending satisfies policies that ask for every class of character.
func newPassword() string { return rand.Text() + "-aA1" }
