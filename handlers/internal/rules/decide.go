package rules

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/outrigger-dev/outrigger/server"
)

func (r *rule) controller() server.Controller {
	c := r.declared
	// A rule only ever fills in a decision.
	c.HonorsDryRun = true
	if slices.ContainsFunc(r.children, func(c *children) bool { return c.prune != nil }) {
		c.Prune = allOrNothing(r.prune)
	}
	if len(c.Finalizers) > 0 {
		c.Finalize = allOrNothing(r.finalize)
	}
	return c
}

// allOrNothing turns a failed expression into a decision that only warns; decide must leave the
// decision untouched until nothing more can fail. That is better than an error: it cancels the
// grace periods that the rule can no longer vouch for, and no backoff delays the mended object.
func allOrNothing(decide server.Func) server.Func {
	return func(ctx context.Context, request *server.Request, d *server.Decision) error {
		if err := decide(ctx, request, d); err != nil {
			if ctx.Err() != nil {
				return fmt.Errorf("%w: %w", ctx.Err(), err)
			}
			message := "nothing is deleted or released: " + err.Error()
			d.Warn("RuleFailed", message)
			d.SetReason(message)
		}
		return nil
	}
}

func (r *rule) prune(ctx context.Context, request *server.Request, d *server.Decision) error {
	v, err := newVariables(request, relationNames(&r.declared))
	if err != nil {
		return err
	}
	doomed, err := r.selectChildren(ctx, request, v, func(c *children) *expression { return c.prune })
	if err != nil {
		return err
	}
	doomed.addTo(d)
	return nil
}

func (r *rule) finalize(ctx context.Context, request *server.Request, d *server.Decision) error {
	// A parent that only left the selector is no longer the rule's business.
	if request.Orphaning && !request.Parent.Deleting() {
		d.Release()
		return nil
	}
	v, err := newVariables(request, relationNames(&r.declared))
	if err != nil {
		return err
	}
	for _, b := range r.blockers {
		if blocked, err := b.when.holds(ctx, v); err != nil {
			return err
		} else if blocked {
			d.SetReason(b.when.explain(cmp.Or(b.reason, "blocked while "+b.when.source), request))
			return nil
		}
	}
	if request.Orphaning {
		d.Release()
		return nil
	}
	if until := r.shutdown.until; until != nil {
		if down, err := until.holds(ctx, v); err != nil {
			return err
		} else if !down {
			d.SetReason(until.explain("shutting down until "+until.source, request))
			return r.shutdown.addTo(d, request)
		}
	}
	doomed, err := r.selectChildren(ctx, request, v, func(c *children) *expression { return c.finalize })
	if err != nil {
		return err
	}
	if err := r.shutdown.addTo(d, request); err != nil {
		return err
	}
	doomed.addTo(d)
	d.Release()
	return nil
}

func (s shutdown) addTo(d *server.Decision, request *server.Request) error {
	if request.Unprotected {
		return nil
	}
	for _, p := range s.patches {
		if p.target == parentVariable {
			if err := d.PatchParent(p.fields); err != nil {
				return err
			}
			continue
		}
		for _, child := range request.Related(p.target) {
			if err := d.Apply(p.target, child.Name, inNamespace(p.fields, child.Namespace)); err != nil {
				return err
			}
		}
	}
	return nil
}

// inNamespace aims a patch at a child that may not be beside its parent.
func inNamespace(fields map[string]any, namespace string) map[string]any {
	if namespace == "" {
		return fields
	}
	metadata := map[string]any{"namespace": namespace}
	patched, _ := fields["metadata"].(map[string]any)
	maps.Copy(metadata, patched)
	fields = maps.Clone(fields)
	fields["metadata"] = metadata
	return fields
}

type deletion struct {
	child   *server.Object
	options []server.DeleteOption
}

type deletions []deletion

func (all deletions) addTo(d *server.Decision) {
	for _, one := range all {
		d.Delete([]*server.Object{one.child}, one.options...)
	}
}

func (r *rule) selectChildren(ctx context.Context, request *server.Request, v variables, condition func(*children) *expression) (deletions, error) {
	var doomed deletions
	for _, c := range r.children {
		if condition(c) == nil {
			continue
		}
		for at, child := range request.Related(c.relation) {
			options, err := c.judge(ctx, condition(c), v.withChild(c.relation, at))
			if err != nil {
				return nil, fmt.Errorf("%w (for %s %s)", err, child.Kind, child.Name)
			}
			if options != nil {
				doomed = append(doomed, deletion{child, options})
			}
		}
	}
	return doomed, nil
}

// judge returns how one child is to be deleted, or nil if it stays.
func (c *children) judge(ctx context.Context, condition *expression, v variables) ([]server.DeleteOption, error) {
	if goes, err := condition.holds(ctx, v); err != nil || !goes {
		return nil, err
	}
	if c.delayFrom == nil {
		return c.options, nil
	}
	delay, found, err := c.delayFrom.delay(ctx, v)
	if err != nil || !found {
		return nil, err
	}
	return append(slices.Clone(c.options), server.After(delay)), nil
}
