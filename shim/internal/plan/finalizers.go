package plan

import (
	"cmp"
	"fmt"
	"slices"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

func (p *planner) addFinalizers() {
	stored := p.parent.Finalizers()
	wanted := slices.Clone(stored)
	for _, name := range p.Decision.Finalizers.GetAdd() {
		if !names(p.c, wanted, name) {
			wanted = append(wanted, p.c.Finalizer(name).Name)
		}
	}
	if len(wanted) > len(stored) {
		p.add(finalizerStep(model.AddFinalizers, p.c, p.parent, wanted))
	}
}

// release removes finalizers, once the deletions are complete and a live read has shown nothing
// that the handler did not see.
func (p *planner) release(deletionsComplete bool) {
	stored := p.parent.Finalizers()
	kept := slices.DeleteFunc(slices.Clone(stored), func(name string) bool { return names(p.c, p.Decision.Finalizers.GetRemove(), name) })
	finalizing := p.Asked.Phase == model.Finalize
	if finalizing && deletionsComplete && !p.Again && p.c.HoldsAny(kept) {
		message := "the handler has not released it: " + cmp.Or(p.Decision.Reason, "it gave no reason")
		p.Waits = append(p.Waits, model.Wait{Cause: pb.Wait_CAUSE_HANDLER, Message: message})
	}
	if len(kept) == len(stored) {
		return
	}
	step := finalizerStep(model.RemoveFinalizers, p.c, p.parent, kept)
	referrers := ReferrerWaits(p.Current)
	if p.Waits = append(p.Waits, referrers...); !deletionsComplete || p.Again || len(referrers) > 0 {
		step.Result = model.Later
		p.add(step)
		return
	}
	if unseen := Unseen(p.Asked.Observation, p.Current); len(unseen) > 0 {
		p.Stale = fmt.Sprintf("%s appeared", unseen[0])
		return
	}
	if !finalizing && !p.parent.SameIntent(p.Baseline) {
		p.Stale = "the parent's labels or annotations changed"
		return
	}
	if p.c.Has(model.Child) || p.c.Has(model.Referrer) {
		p.add(model.Step{Verb: model.ConfirmRelated, Target: p.parent.Ref(), Result: model.Planned})
	}
	if finalizing && !p.c.HoldsAny(kept) {
		p.unlinkChildren()
	}
	p.add(step)
}

// Unseen lists what in a later observation forbids a release: any referrer, and any child that the
// handler was not shown.
func Unseen(shown, later *model.Observation) (unseen []*model.Object) {
	for _, referrer := range later.Each(model.Referrer) {
		unseen = append(unseen, referrer)
	}
	for r, child := range later.Each(model.Child) {
		if before := model.Find(shown.Related[r.Index], child.Key); before == nil || before.UID != child.UID {
			unseen = append(unseen, child)
		}
	}
	return unseen
}

// unlinkChildren frees the tracked children that stay, and when orphaning the owned ones, which the
// garbage collector would otherwise delete.
func (p *planner) unlinkChildren() {
	var steps []model.Step
	unlinked, applied := map[string]bool{}, map[model.Identity]bool{}
	for _, a := range p.Decision.applies {
		applied[a.target.Identity()] = true
	}
	for r, child := range p.Current.Each(model.Child) {
		var metadata model.Tree
		switch {
		case unlinked[child.UID]:
			continue
		case r.GetTracked() != nil:
			metadata = model.Tree{
				"labels": model.Tree{model.LabelController: nil, model.LabelParentUID: nil},
				"annotations": model.Tree{
					model.AnnotationParent: nil, model.AnnotationChild: nil, model.AnnotationRelation: nil,
					p.c.AppliedKey(model.Sync): nil, p.c.AppliedKey(model.Finalize): nil,
				},
			}
		case r.GetOwner() != nil && p.Asked.Orphaning:
			metadata = model.Tree{}
		default:
			continue
		}
		if p.Asked.Orphaning {
			metadata["ownerReferences"] = otherOwners(child, p.parent)
		}
		if child.Annotation(p.c.AppliedKey(model.Finalize)) != "" || applied[child.Ref().Identity()] {
			model.Subtree(metadata, "annotations")[model.AnnotationUnlinkedFrom] = p.parent.UID
		}
		unlinked[child.UID] = true
		step := metadataStep(model.Unlink, p.c, child, metadata)
		step.Relation = r
		steps = append(steps, step)
	}
	if len(steps) > 0 && !p.parent.Deleting {
		// The parent may have come back into the selector.
		p.Steps = append(p.Steps, model.Step{Verb: model.ConfirmParent, Target: p.parent.Ref(), Result: model.Planned})
	}
	p.Steps = append(p.Steps, steps...)
}

// Relink turns a create that found the object there into an update, if this very parent unlinked it.
// That happens when a release is cut short, and FINALIZE asks again for what it no longer sees.
func Relink(create model.Step, live, parent *model.Object) (model.Step, bool) {
	if live.Annotation(model.AnnotationUnlinkedFrom) != parent.UID {
		return model.Step{}, false
	}
	step := writeStep(model.Apply, create.Manager, live, model.DecodeTree(create.Body))
	step.Relation, step.Hash, step.Detail = create.Relation, create.Hash, "link again"
	return step, true
}

func otherOwners(child, parent *model.Object) []any {
	others := []any{}
	for _, owner := range child.Owners() {
		if owner.Get("uid").Str != parent.UID {
			others = append(others, model.Decode(owner))
		}
	}
	return others
}
