package plan

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

// Input is all that a plan depends on.
type Input struct {
	Asked    *model.Question
	Decision *Decision
	// Current is the cache now. Its parent is the last one known when the parent is gone.
	Current *model.Observation
	History History
	// Baseline is the parent that the handler saw, or what this pass's own writes made of it.
	Baseline *model.Object
	// Body is the whole parent, where the controller watches metadata alone.
	Body *model.Object
	// Others are the existing other parents that each doomed child names, by the child's UID.
	Others map[string][]*model.Object
	// Pruned is what the last PRUNE wants deleted.
	Pruned Due
	// ChildDeleted says that the shim deleted a child since the request.
	ChildDeleted bool
	Lessons      *Lessons
	// Done holds the steps of this decision that have been carried out.
	Done Done
	Now  time.Time
}

// Due is a set of children, by UID.
type Due map[string]bool

// Done is a set of steps.
type Done map[doneKey]bool

type doneKey struct {
	verb model.Verb
	model.Identity
}

// Add records a step that succeeded.
func (d Done) Add(step model.Step) { d[doneKey{step.Verb, step.Target.Identity()}] = true }

func (d Done) has(verb model.Verb, target model.Ref) bool { return d[doneKey{verb, target.Identity()}] }

// Plan is what follows from a decision. Steps run in order, except that neighbours with the same
// verb, other than applies, may run side by side. Only Planned steps run at all.
type Plan struct {
	// Stale says why the decision must be dropped and asked for again; there are no steps then.
	Stale   string
	Steps   []model.Step
	Waits   []model.Wait
	Notices []model.Notice
	// WakeAt is the next deadline, if any.
	WakeAt time.Time
	// Again says that more is to be done, and that the handler must be asked first.
	Again bool
	Due   Due
}

type planner struct {
	Input
	Plan
	c      *model.Controller
	parent *model.Object
}

// Make plans a decision. After a write to the parent, the rest must be planned again.
func Make(in Input) Plan {
	p := &planner{Input: in, c: in.Asked.Controller, parent: in.Current.Parent}
	if reason := p.staleness(); reason != "" {
		return Plan{Stale: reason}
	}
	waves := p.sortWaves()
	if !in.Asked.Unprotected {
		p.addFinalizers()
		p.patchParent()
		p.applyChildren(waves)
		p.setStatus()
		p.cancelGracePeriods(waves)
	}
	p.deleteWaves(waves)
	if !in.Asked.Unprotected {
		p.release(len(waves) == 0)
	}
	if p.Stale != "" {
		return Plan{Stale: p.Stale}
	}
	if in.Asked.Phase == model.Finalize && in.History.Foreground && slices.ContainsFunc(p.c.Relations, isOwnedChild) {
		p.warn(model.ReasonOrderLost, "the parent is deleted in the foreground, so the garbage collector removes any children that it owns "+
			"at once, whatever their waves and delays: delete it in the background, or use a tracked link")
	}
	return p.Plan
}

func isOwnedChild(r *model.Relation) bool { return r.Role == model.Child && r.GetOwner() != nil }

func (p *planner) staleness() string {
	want := Live
	if p.Asked.Unprotected {
		want = Unprotected
	} else if p.Asked.Phase == model.Finalize {
		want = Finalizing
	}
	switch state := StateOf(p.c, p.parent, p.History); {
	case p.parent.UID != p.Baseline.UID:
		return "the parent was replaced by a namesake"
	case state != want:
		return fmt.Sprintf("the parent is now %s", state)
	case !p.parent.SameSpec(p.Baseline):
		return "the parent's spec changed"
	case p.Asked.Phase == model.Sync:
		return p.lostChild()
	case !p.parent.SameIntent(p.Baseline):
		return "the parent's labels or annotations changed"
	case want != Live && Orphaning(p.c, p.parent, p.History) != p.Asked.Orphaning:
		return "orphaning was asked for"
	}
	if want != Live {
		for _, referrer := range p.Current.Each(model.Referrer) {
			return fmt.Sprintf("%s refers to the parent", referrer)
		}
	}
	return ""
}

func (p *planner) lostChild() string {
	if p.ChildDeleted {
		return "a child was deleted"
	}
	for r, shown := range p.Asked.Each(model.Child) {
		if now := p.current(r, shown); now == nil || now.Deleting && !shown.Deleting {
			return fmt.Sprintf("%s was deleted", shown)
		}
	}
	return ""
}

// current is the cached version of a child that was shown, or nil when it has gone.
func (p *planner) current(r *model.Relation, shown *model.Object) *model.Object {
	if now := model.Find(p.Current.Related[r.Index], shown.Key); now != nil && now.UID == shown.UID {
		return now
	}
	return nil
}

func (p *planner) add(step model.Step) {
	if !p.Done.has(step.Verb, step.Target) {
		p.Steps = append(p.Steps, step)
	}
}

func (p *planner) skip(verb model.Verb, r *model.Relation, target model.Ref, why string) {
	p.Steps = append(p.Steps, model.Step{Verb: verb, Relation: r, Target: target, Result: model.Skipped, Detail: why})
}

func (p *planner) warn(reason, message string) {
	p.Notices = append(p.Notices, model.Notice{Reason: reason, Message: message, Warning: true})
}

// ReferrerWaits has a wait for each referrer.
func ReferrerWaits(seen *model.Observation) (waits []model.Wait) {
	for _, referrer := range seen.Each(model.Referrer) {
		waits = append(waits, model.Wait{
			Cause: pb.Wait_CAUSE_REFERRER, Object: referrer.Ref(), Message: fmt.Sprintf("%s still refers to it", referrer),
		})
	}
	return waits
}
