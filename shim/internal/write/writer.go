// Package write is the only code that changes objects in the cluster.
package write

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/outrigger-dev/outrigger/shim/internal/kube"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

// ErrConflict says that the object is no longer as the step was planned on. Nothing was written.
var ErrConflict = errors.New("the object changed")

var errNotLeading = errors.New("this shim does not hold the Lease")

// Cache is told of every write, so that it can show the result before any watch does.
type Cache interface {
	Writing(controller string, target model.Ref) func(written *model.Object, gone bool)
}

// Writer carries out steps.
type Writer struct {
	Client *kube.Client
	Cache  Cache
	// MayWrite is asked before each request.
	MayWrite func() bool
}

// Do makes one write. stored is nil when the object is gone.
func (w *Writer) Do(ctx context.Context, controller string, step model.Step) (stored *model.Object, result model.Result, err error) {
	if !w.MayWrite() {
		return nil, model.Failed, errNotLeading
	}
	done := w.Cache.Writing(controller, step.Target)
	stored, result, err = w.send(ctx, step)
	done(stored, err == nil && stored == nil)
	if err != nil {
		return nil, model.Failed, fmt.Errorf("%s %s: %w", step.Verb, step.Target, err)
	}
	return stored, result, nil
}

func (w *Writer) send(ctx context.Context, step model.Step) (*model.Object, model.Result, error) {
	body, code, err := w.Client.Do(ctx, request(step))
	gone := step.Version != "" && kube.IsGone(err, step.Target.Name)
	switch {
	case gone && (step.Verb == model.Delete || step.Verb == model.RemoveFinalizers):
		return nil, model.Unchanged, nil
	case gone, kube.Code(err) == http.StatusConflict,
		kube.Code(err) == http.StatusUnprocessableEntity && strings.Contains(err.Error(), "metadata.uid"):
		return nil, model.Failed, fmt.Errorf("%w: %w", ErrConflict, err)
	case err != nil:
		return nil, model.Failed, err
	case step.Verb == model.Delete && gjson.Get(body, "kind").Str == "Status":
		return nil, model.Deleted, nil
	}
	stored, err := model.Parse(step.Target.Kind, body, false)
	switch {
	case err != nil:
		return nil, model.Failed, err
	case step.Verb == model.Delete && !stored.Deleting:
		return nil, model.Deleted, nil
	case step.Verb == model.Delete:
		return stored, model.Deleted, nil
	case code == http.StatusCreated:
		return stored, model.Created, nil
	case stored.ResourceVersion != step.Version:
		return stored, model.Configured, nil
	case step.Verb == model.RemoveFinalizers && stored.Deleting && len(stored.Finalizers()) == 0:
		// The server deleted it instead of storing a new version.
		return nil, model.Configured, nil
	}
	return stored, model.Unchanged, nil
}

func request(step model.Step) kube.Request {
	r := kube.Request{Path: kube.Path(step.Target.Kind, step.Target.Key), Body: step.Body}
	if step.Verb == model.Delete {
		r.Method = http.MethodDelete
		return r
	}
	r.Method, r.Query = http.MethodPatch, url.Values{"fieldManager": {step.Manager}}
	r.ContentType = "application/merge-patch+json"
	if step.Verb == model.Apply || step.Verb == model.Status {
		r.ContentType = "application/apply-patch+yaml"
		r.Query.Set("force", "true")
		// Otherwise the server parses the YAML twice. It refuses an unknown field all the same.
		r.Query.Set("fieldValidation", "Ignore")
	}
	if step.Verb == model.Status && step.Target.Kind.HasStatus {
		r.Path += "/status"
	}
	return r
}

// MayHaveLanded reports whether a failed write could have been stored all the same.
func MayHaveLanded(err error) bool {
	code := kube.Code(err)
	return !errors.Is(err, errNotLeading) && (code == 0 || code >= http.StatusInternalServerError)
}
