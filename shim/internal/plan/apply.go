package plan

import (
	"fmt"
	"slices"

	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

// createOnly is a resourceVersion that no stored object has. An apply with it creates an absent
// object, and conflicts with a present one.
const createOnly = "1"

func (p *planner) applyChildren(waves [][]deletion) {
	due := p.Pruned
	if p.Asked.Phase == model.Finalize {
		// A child of a later wave may still be scaled down, say, before its turn comes.
		due = dueIn(waves[:min(1, len(waves))])
	}
	for _, a := range p.Decision.applies {
		if p.Done.has(model.Apply, a.target) {
			continue
		}
		shown := model.Find(p.Asked.Related[a.relation.Index], a.target.Key)
		now := model.Find(p.Current.Related[a.relation.Index], a.target.Key)
		switch {
		case (shown == nil) != (now == nil) || now != nil && now.UID != shown.UID:
			p.Stale = fmt.Sprintf("%s came or went", a.target)
			return
		case now == nil:
			p.create(a)
		case now.Deleting:
			p.skip(model.Apply, a.relation, now.Ref(), "it is being deleted")
		case due[now.UID], p.Asked.Phase == model.Sync && p.c.Asks(model.Prune) && p.ownsMark(now):
			p.skip(model.Apply, a.relation, now.Ref(), "it is due for deletion")
		case now == a.settled:
			p.unchanged(a, now)
		default:
			p.update(a, now)
		}
	}
}

// desired is the apply's body with its hash, less the fields that the schema lacks.
func (p *planner) desired(a apply) model.Tree {
	body := model.DecodeTree(a.body)
	p.dropUndeclared(a.target, body)
	model.Subtree(model.Subtree(body, "metadata"), "annotations")[p.c.AppliedKey(p.Asked.Phase)] = stamp(a.hash)
	return body
}

func stamp(hash uint64) string { return fmt.Sprintf("%016x", hash) }

func (p *planner) create(a apply) {
	body := p.desired(a)
	model.Subtree(body, "metadata")["resourceVersion"] = createOnly
	p.add(model.Step{
		Verb: model.Apply, Target: a.target, Relation: a.relation, Manager: p.c.Manager(p.Asked.Phase),
		Body: model.Encode(body), Hash: a.hash, Result: model.Planned, Detail: "create",
	})
}

func (p *planner) update(a apply, child *model.Object) {
	manager, key := p.c.Manager(p.Asked.Phase), p.c.AppliedKey(p.Asked.Phase)
	body, applied := p.desired(a), child.Annotation(key) == stamp(a.hash)
	// A stamp that somebody stripped is not worth a write of its own.
	fields := slices.DeleteFunc(drift(body, child, manager, applied), func(field string) bool { return field == "metadata.annotations."+key })
	fields = p.Lessons.unexplained(model.Apply, a.target, a.hash, fields)
	if len(fields) == 0 && (applied || !a.relation.MetadataOnly) {
		p.unchanged(a, child)
		return
	}
	step := writeStep(model.Apply, manager, child, body)
	step.Relation, step.Hash = a.relation, a.hash
	p.add(changing(step, fields))
}

func (p *planner) unchanged(a apply, child *model.Object) {
	p.Steps = append(p.Steps, model.Step{Verb: model.Apply, Target: child.Ref(), Relation: a.relation, Result: model.Unchanged})
}

// changing notes the first field that a write changes.
func changing(step model.Step, fields []string) model.Step {
	if len(fields) > 0 {
		step.Field = slices.Min(fields)
		step.Detail = step.Field
	}
	if len(fields) > 1 {
		step.Detail += fmt.Sprintf(" and %d more", len(fields)-1)
	}
	return step
}
