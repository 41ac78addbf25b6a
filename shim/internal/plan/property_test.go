package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

// TestGuaranteesHoldInAnyHistory judges each write against what is really stored. For a longer
// run, pass -rapid.checks=20000; a failure prints the -rapid.seed that repeats it.
func TestGuaranteesHoldInAnyHistory(t *testing.T) {
	landed := map[model.Verb]int{}
	for range 10 {
		rapid.Check(t, func(t *rapid.T) {
			h := &history{world: newWorld(), t: t, marked: map[string]time.Time{}, landed: landed}
			h.create(parentKind, "w", model.Tree{})
			h.create(volumeKind, "a", linked())
			h.catchUp(allKinds...)
			for range rapid.IntRange(20, 80).Draw(t, "length") {
				rapid.SampledFrom([]func(){h.editParent, h.editRelated, h.disturbShim, h.runGuard, h.ask, h.ask, h.answer, h.answer}).Draw(t, "action")()
			}
			h.finish()
		})
	}
	for _, verb := range []model.Verb{model.AddFinalizers, model.RecordOrphaning, model.Apply, model.Mark, model.Unmark, model.Delete, model.Unlink, model.RemoveFinalizers} {
		if landed[verb] == 0 && !t.Failed() {
			t.Errorf("no history led to %s, so nothing about it was checked", verb)
		}
	}
}

type history struct {
	*world
	t        *rapid.T
	inFlight []asked
	// marked is when each child's grace period really began, by UID.
	marked map[string]time.Time
	landed map[model.Verb]int
}

type asked struct {
	question *model.Question
	decision *Decision
}

var childNames = []string{"a", "b", "c"}

func linked() model.Tree {
	return model.Tree{"metadata": model.Tree{"labels": model.Tree{"widget": "w"}}}
}

func (h *history) chance(label string, in int) bool {
	return rapid.IntRange(1, in).Draw(h.t, label) == in
}

func (h *history) toggle(field, key string) {
	var value any
	if h.chance("on", 3) {
		value = "true"
	}
	h.patch(parentKind, "w", model.Tree{"metadata": model.Tree{field: model.Tree{key: value}}})
}

func (h *history) editParent() {
	switch rapid.IntRange(0, 9).Draw(h.t, "edit") {
	case 0:
		h.patch(parentKind, "w", model.Tree{"spec": model.Tree{"edit": h.version}})
	case 1:
		h.toggle("annotations", model.AnnotationOrphan)
	case 2:
		h.toggle("annotations", model.AnnotationPaused)
	case 3:
		h.toggle("labels", "left")
	case 4:
		h.setFinalizer(parentKind, "w", foreignFinalizer, h.chance("on", 2))
	case 5:
		h.setFinalizer(parentKind, "w", model.FinalizerOrphan, true)
		h.remove(parentKind, "w")
		h.setFinalizer(parentKind, "w", model.FinalizerOrphan, false)
	case 6:
		h.setFinalizer(parentKind, "w", ourFinalizer, false)
	case 7, 8:
		h.remove(parentKind, "w")
	default:
		h.create(parentKind, "w", model.Tree{})
	}
	if h.chance("seen at once", 2) {
		h.catchUp(parentKind)
	}
}

func (h *history) editRelated() {
	kind, name := rapid.SampledFrom([]*model.Kind{volumeKind, mapKind, volumeKind, userKind}).Draw(h.t, "kind"), rapid.SampledFrom(childNames).Draw(h.t, "name")
	switch rapid.IntRange(0, 4).Draw(h.t, "edit") {
	case 0, 1:
		// A ConfigMap made like this is nobody's child.
		h.create(kind, name, linked())
	case 2:
		h.remove(kind, name)
	case 3:
		h.setFinalizer(kind, name, foreignFinalizer, h.chance("on", 2))
	default:
		h.patch(kind, name, model.Tree{"metadata": model.Tree{"labels": nil}})
	}
	if h.chance("seen at once", 2) {
		h.catchUp(kind)
	}
}

func (h *history) disturbShim() {
	switch rapid.IntRange(0, 5).Draw(h.t, "disturbance") {
	case 0, 1:
		h.watch(rapid.SampledFrom(allKinds).Draw(h.t, "kind"), rapid.IntRange(1, 3).Draw(h.t, "events"))
	case 2, 3:
		h.now = h.now.Add(20 * time.Second)
	case 4:
		h.catchUp(allKinds...)
	default:
		h.crash()
	}
}

func (h *history) crash() {
	h.restart()
	h.inFlight = nil
}

func (h *history) uids() (uids []string) {
	for uid := range h.lastSeen {
		uids = append(uids, uid)
	}
	slices.Sort(uids)
	return uids
}

func (h *history) runGuard() {
	for _, uid := range h.uids() {
		h.guard(uid, h.judge)
	}
}

func (h *history) ask() {
	for _, uid := range h.uids() {
		for _, phase := range []model.Phase{model.Prune, model.Sync, model.Finalize} {
			if q := h.question(uid, phase); q != nil && !h.chance("skip", 3) {
				h.inFlight = append(h.inFlight, asked{q, h.validate(q, h.arbitraryDecision(phase))})
			}
		}
	}
}

func (h *history) validate(q *model.Question, answer *pb.ReconcileResponse) *Decision {
	if q.Phase == model.Sync && !slices.Contains(q.Parent.Finalizers(), ourFinalizer) {
		h.t.Fatalf("F1: SYNC is asked about %s", q.Parent.JSON)
	}
	d, err := Validate(q, answer)
	if err != nil {
		h.t.Fatalf("a sound decision is refused: %v", err)
	}
	return d
}

func (h *history) arbitraryDecision(phase model.Phase) *pb.ReconcileResponse {
	answer := &pb.ReconcileResponse{}
	for _, relation := range []string{"maps", "volumes"} {
		for _, name := range childNames {
			if phase != model.Sync && h.chance("delete", 2) {
				deletion := &pb.Deletion{Relation: relation, Name: name, Wave: rapid.Int32Range(-1, 1).Draw(h.t, "wave")}
				if h.chance("delay", 3) {
					deletion.Delay = durationpb.New(30 * time.Second)
				}
				answer.Deletions = append(answer.Deletions, deletion)
			}
			if phase != model.Prune && h.chance("apply", 3) {
				answer.Applies = append(answer.Applies, &pb.Apply{Relation: relation, Json: fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"v":%d}}`, name, h.version)})
			}
		}
	}
	if phase == model.Finalize && !h.chance("keep", 3) {
		answer.Finalizers = &pb.FinalizerPatch{Remove: []string{ourFinalizer}}
	}
	if phase != model.Prune && h.chance("patch", 6) {
		answer.ParentPatchJson = fmt.Sprintf(`{"spec":{"patched":%d}}`, h.version)
	}
	return answer
}

func (h *history) answer() {
	if len(h.inFlight) == 0 {
		return
	}
	i := rapid.IntRange(0, len(h.inFlight)-1).Draw(h.t, "which")
	next := h.inFlight[i]
	h.inFlight = slices.Delete(h.inFlight, i, i+1)
	h.carryOut(next.question, next.decision, func(in Input, step model.Step) bool {
		if h.chance("crash", 25) {
			h.crash()
			return false
		}
		return h.judge(in, step)
	})
}

// finish stops the faults, and expects the deletion to complete.
func (h *history) finish() {
	for _, kind := range allKinds {
		for _, name := range append([]string{"w"}, childNames...) {
			if h.setFinalizer(kind, name, foreignFinalizer, false); kind == userKind || kind == parentKind {
				h.remove(kind, name)
			}
		}
	}
	h.patch(parentKind, "w", model.Tree{"metadata": model.Tree{"annotations": model.Tree{model.AnnotationPaused: nil}}})
	for range 20 {
		h.catchUp(allKinds...)
		parent := h.stored[parentKind]["w"]
		if parent == nil {
			return
		}
		h.runGuard()
		if q := h.question(parent.UID, model.Finalize); q != nil {
			answer := &pb.ReconcileResponse{Finalizers: &pb.FinalizerPatch{Remove: []string{ourFinalizer}}}
			for r, child := range q.Each(model.Child) {
				answer.Deletions = append(answer.Deletions, &pb.Deletion{Relation: r.Name, Name: child.Name, Wave: int32(r.Index), Delay: durationpb.New(time.Second)})
			}
			h.carryOut(q, h.validate(q, answer), h.judge)
		}
		h.now = h.now.Add(time.Second)
	}
	h.t.Fatalf("the deletion never completes: %s", h.stored[parentKind]["w"].JSON)
}

func (h *history) require(ok bool, guarantee string, step model.Step) {
	if !ok {
		h.t.Fatalf("%s\nbroken by %s %s %s", guarantee, step.Verb, step.Target, step.Body)
	}
}

// judge checks one write that is about to land.
func (h *history) judge(in Input, step model.Step) bool {
	h.landed[step.Verb]++
	live := h.stored[step.Target.Kind][step.Target.Name]
	h.require(live == nil && step.Target.UID == "" || live != nil && live.UID == step.Target.UID, "W1: a write lands on the object that was decided on", step)
	if step.Relation != nil && live != nil {
		h.require(step.Relation.Names(live, in.Baseline), "W2: only a child is written", step)
	}
	switch step.Verb {
	case model.AddFinalizers, model.RemoveFinalizers:
		var next []string
		for _, name := range gjson.Get(step.Body, "metadata.finalizers").Array() {
			next = append(next, name.Str)
		}
		isOurs := func(name string) bool { return name == ourFinalizer }
		h.require(slices.Equal(slices.DeleteFunc(next, isOurs), slices.DeleteFunc(live.Finalizers(), isOurs)), "F2: others' finalizers stay", step)
		h.require(step.Verb == model.RemoveFinalizers || !live.Deleting, "F2: none is added to a terminating parent", step)
		if step.Verb == model.RemoveFinalizers {
			h.judgeRelease(in, step)
		}
	case model.Apply:
		h.require(live == nil || !live.Deleting && (in.Asked.Phase != model.Sync || !h.due[live.UID]), "D3: nothing that is due is applied", step)
	case model.Mark:
		if _, running := h.marked[live.UID]; !running {
			h.marked[live.UID] = h.now
		}
	case model.Unmark:
		delete(h.marked, live.UID)
	case model.Delete:
		h.judgeDeletion(in, step, live)
	default:
	}
	return true
}

// remaining lists the decision's deletions whose child was shown and is still there.
func (h *history) remaining(in Input) map[*pb.Deletion]*model.Object {
	remaining := map[*pb.Deletion]*model.Object{}
	for _, deletion := range in.Decision.Deletions {
		r := h.c.Relation(deletion.Relation)
		shown, live := model.Find(in.Asked.Related[r.Index], model.Key{Namespace: "ns", Name: deletion.Name}), h.stored[related[r.Index]][deletion.Name]
		if shown != nil && live != nil && live.UID == shown.UID && r.Names(live, in.Baseline) {
			remaining[deletion] = shown
		}
	}
	return remaining
}

func (h *history) judgeDeletion(in Input, step model.Step, live *model.Object) {
	var named *pb.Deletion
	remaining := h.remaining(in)
	for deletion, shown := range remaining {
		if shown.UID == live.UID && shown.ResourceVersion == live.ResourceVersion {
			named = deletion
		}
	}
	h.require(named != nil, "D1: only a child that was shown like this, and named, is deleted", step)
	for deletion := range remaining {
		h.require(deletion.Wave >= named.Wave, "D2: lower waves are gone", step)
	}
	start, marked := h.marked[live.UID]
	h.require(named.Delay == nil || marked && h.now.Sub(start) >= named.Delay.AsDuration(), "D4: the grace period is over", step)

	seen, parent := in.Baseline, h.stored[parentKind]["w"]
	if !step.Relation.ByUID() || !seen.Deleting && !in.History.Gone {
		h.require(parent == nil && in.Asked.Unprotected || parent != nil && parent.SameIntent(seen), "D1: the parent is as the handler saw it", step)
	}
	if in.Asked.Phase == model.Finalize {
		cached := h.lastSeen[seen.UID]
		h.require(!in.History.Orphaned && cached.Annotation(model.AnnotationOrphan) != "true" && cached.Label("left") == "", "D5: orphaning deletes nothing", step)
	}
}

func (h *history) judgeRelease(in Input, step model.Step) {
	live := h.observe(in.Baseline, h.stored)
	h.require(len(live.Related[2]) == 0, "F4: no referrer is left", step)
	h.require(len(live.Related[0]) == 0, "F4: tracked children that stay are unlinked", step)
	for _, volume := range live.Related[1] {
		shown := model.Find(in.Asked.Related[1], volume.Key)
		h.require(shown != nil && shown.UID == volume.UID, "F4: the handler was shown every child", step)
	}
	h.require(in.Asked.Orphaning || len(h.remaining(in)) == 0, "F4: the deletions are complete", step)
}
