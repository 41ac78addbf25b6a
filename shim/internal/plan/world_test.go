package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

const (
	ourFinalizer     = "example.com/ours"
	foreignFinalizer = "other.io/hold"
)

var (
	parentKind = &model.Kind{APIVersion: "example.com/v1", Kind: "Widget", Resource: "widgets", Namespaced: true, HasStatus: true}
	mapKind    = &model.Kind{APIVersion: "v1", Kind: "ConfigMap", Resource: "configmaps", Namespaced: true}
	volumeKind = &model.Kind{APIVersion: "v1", Kind: "Volume", Resource: "volumes", Namespaced: true}
	userKind   = &model.Kind{APIVersion: "v1", Kind: "User", Resource: "users", Namespaced: true}
	related    = []*model.Kind{mapKind, volumeKind, userKind}
	allKinds   = append([]*model.Kind{parentKind}, related...)
	epoch      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

func testController() *model.Controller {
	byLabel := &pb.Relation_Label{Label: &pb.LabelLink{Key: "widget"}}
	c, err := model.Compile(&pb.Controller{
		Name: "test", ApiVersion: parentKind.APIVersion, Kind: parentKind.Kind, Selector: "!left",
		Phases:     []pb.Phase{model.Prune, model.Sync, model.Finalize},
		Finalizers: []*pb.Finalizer{{Name: ourFinalizer, PreviousNames: []string{"old-name"}}},
		Relations: []*pb.Relation{
			{Name: "maps", ApiVersion: "v1", Kind: "ConfigMap", Role: model.Child, Link: &pb.Relation_Tracked{Tracked: &pb.TrackedLink{}}},
			{Name: "volumes", ApiVersion: "v1", Kind: "Volume", Role: model.Child, Link: byLabel},
			{Name: "users", ApiVersion: "v1", Kind: "User", Role: model.Referrer, Link: byLabel},
		},
	})
	if err != nil {
		panic(err)
	}
	return c
}

// world is the least of an API server that gives steps a meaning: versions, preconditions,
// finalizers and merge patches, with a log of events for each kind that a cache may lag behind.
type world struct {
	c       *model.Controller
	now     time.Time
	version int
	stored  map[*model.Kind]map[string]*model.Object
	log     map[*model.Kind][]event

	// These are the shim's: how far it has read each log, and what it remembers.
	read      map[*model.Kind]int
	cache     map[*model.Kind]map[string]*model.Object
	histories map[string]History
	lastSeen  map[string]*model.Object
	due       Due
}

type event struct {
	object  *model.Object
	removed bool
}

func newWorld() *world {
	w := &world{c: testController(), now: epoch, version: 1, stored: map[*model.Kind]map[string]*model.Object{}, log: map[*model.Kind][]event{}}
	for _, kind := range allKinds {
		w.stored[kind] = map[string]*model.Object{}
	}
	w.restart()
	return w
}

// restart loses all that the shim remembers, and lists anew.
func (w *world) restart() {
	w.read, w.cache = map[*model.Kind]int{}, map[*model.Kind]map[string]*model.Object{}
	w.histories, w.lastSeen, w.due = map[string]History{}, map[string]*model.Object{}, nil
	for _, kind := range allKinds {
		w.read[kind], w.cache[kind] = len(w.log[kind]), maps.Clone(w.stored[kind])
	}
	for _, parent := range w.cache[parentKind] {
		w.witness(parent, model.Present)
	}
}

func (w *world) witness(parent *model.Object, fate model.Fate) {
	w.histories[parent.UID], w.lastSeen[parent.UID] = w.histories[parent.UID].Witness(w.c, parent, fate), parent
}

// watch delivers up to n events of a kind.
func (w *world) watch(kind *model.Kind, n int) {
	for ; n > 0 && w.read[kind] < len(w.log[kind]); n-- {
		e, fate := w.log[kind][w.read[kind]], model.Present
		w.read[kind]++
		if w.cache[kind][e.object.Name] = e.object; e.removed {
			fate = model.Removed
			delete(w.cache[kind], e.object.Name)
		}
		if kind == parentKind {
			w.witness(e.object, fate)
		}
	}
}

func (w *world) catchUp(kinds ...*model.Kind) {
	for _, kind := range kinds {
		w.watch(kind, len(w.log[kind]))
	}
}

func (w *world) store(kind *model.Kind, tree model.Tree, remove bool) *model.Object {
	w.version++
	model.Subtree(tree, "metadata")["resourceVersion"] = strconv.Itoa(w.version)
	o, err := model.Parse(kind, model.Encode(tree), false)
	if err != nil {
		panic(err)
	}
	remove = remove || o.Deleting && len(o.Finalizers()) == 0
	if w.stored[kind][o.Name] = o; remove {
		delete(w.stored[kind], o.Name)
	}
	w.log[kind] = append(w.log[kind], event{o, remove})
	return o
}

func (w *world) create(kind *model.Kind, name string, tree model.Tree) *model.Object {
	if w.stored[kind][name] != nil {
		return nil
	}
	metadata := model.Subtree(tree, "metadata")
	metadata["name"], metadata["namespace"], metadata["generation"], metadata["uid"] = name, "ns", 1, fmt.Sprint("uid-", w.version)
	return w.store(kind, tree, false)
}

func (w *world) patch(kind *model.Kind, name string, patch model.Tree) *model.Object {
	o := w.stored[kind][name]
	if o == nil {
		return nil
	}
	tree := model.DecodeTree(o.JSON)
	merge(tree, patch)
	if gjson.Get(model.Encode(tree), "spec").Raw != gjson.Get(o.JSON, "spec").Raw {
		model.Subtree(tree, "metadata")["generation"] = o.Generation + 1
	}
	return w.store(kind, tree, false)
}

func merge(into, patch model.Tree) {
	for key, value := range patch {
		if inner, isTree := value.(model.Tree); isTree {
			merge(model.Subtree(into, key), inner)
		} else if into[key] = value; value == nil {
			delete(into, key)
		}
	}
}

func (w *world) setFinalizer(kind *model.Kind, name, finalizer string, on bool) {
	if o := w.stored[kind][name]; o != nil && (!on || !o.Deleting) {
		finalizers := slices.DeleteFunc(o.Finalizers(), func(f string) bool { return f == finalizer })
		if on {
			finalizers = append(finalizers, finalizer)
		}
		w.patch(kind, name, model.Tree{"metadata": model.Tree{"finalizers": finalizers}})
	}
}

func (w *world) remove(kind *model.Kind, name string) {
	switch o := w.stored[kind][name]; {
	case o == nil || o.Deleting:
	case len(o.Finalizers()) == 0:
		w.store(kind, model.DecodeTree(o.JSON), true)
	default:
		w.patch(kind, name, model.Tree{"metadata": model.Tree{"deletionTimestamp": w.now.Format(time.RFC3339), "generation": o.Generation + 1}})
	}
}

func (w *world) observe(parent *model.Object, from map[*model.Kind]map[string]*model.Object) *model.Observation {
	seen := &model.Observation{Controller: w.c, Parent: parent, Kinds: related, Related: make([][]*model.Object, len(related))}
	for i, r := range w.c.Relations {
		for _, o := range from[related[i]] {
			if r.Names(o, parent) {
				seen.Related[i] = append(seen.Related[i], o)
			}
		}
		model.Sort(seen.Related[i])
	}
	return seen
}

// question is what the shim would ask in the phase now, or nil.
func (w *world) question(uid string, phase model.Phase) *model.Question {
	parent, history := w.lastSeen[uid], w.histories[uid]
	if parent == nil {
		return nil
	}
	state := StateOf(w.c, parent, history)
	q := &model.Question{Observation: w.observe(parent, w.cache), Phase: phase}
	if phase != model.Finalize {
		if state != Live {
			return nil
		}
		return q
	}
	q.Unprotected, q.Orphaning = state == Unprotected, Orphaning(w.c, parent, history)
	if q.Unprotected {
		q.Observation = w.observe(parent, w.stored)
		if holder := w.stored[parentKind][parent.Name]; holder != nil && holder.UID != uid {
			q.Observation = q.Without(func(r *model.Relation) bool { return !r.ByUID() })
		}
	}
	if state != Finalizing && state != Unprotected || len(ReferrerWaits(q.Observation)) > 0 {
		return nil
	}
	return q
}

// carryOut is the pass's loop over plans and steps. before sees each write that is about to land,
// and returns false for a crash.
func (w *world) carryOut(q *model.Question, d *Decision, before func(Input, model.Step) bool) (last Plan, ran []model.Step) {
	uid := q.Parent.UID
	in := Input{Asked: q, Decision: d, Baseline: q.Parent, Done: Done{}}
plans:
	for w.lastSeen[uid] != nil {
		in.Current, in.History, in.Pruned, in.Now = w.observe(w.lastSeen[uid], w.cache), w.histories[uid], w.due, w.now
		if q.Unprotected {
			in.Current = q.With(w.lastSeen[uid])
		}
		if last = Make(in); last.Stale == "" && q.Phase == model.Prune {
			w.due = last.Due
		}
		for i, step := range last.Steps {
			if step.Result != model.Planned {
				ran = append(ran, step)
				continue
			}
			if last.Stale = w.objection(in, step); last.Stale != "" || step.Verb.IsWrite() && !before(in, step) {
				break plans
			}
			stored := w.write(step)
			ran = append(ran, step)
			if in.Done.Add(step); step.Verb.IsWrite() && step.Relation == nil && i < len(last.Steps)-1 {
				in.Baseline = stored
				continue plans
			}
		}
		break
	}
	return last, ran
}

// objection is why a live check fails, or why the server would refuse the write.
func (w *world) objection(in Input, step model.Step) string {
	live := w.stored[step.Target.Kind][step.Target.Name]
	switch step.Verb {
	case model.ConfirmParent:
		return CheckParent(in, live)
	case model.ConfirmRelated:
		if unseen := Unseen(in.Asked.Observation, w.observe(in.Baseline, w.stored)); len(unseen) > 0 {
			return unseen[0].String() + " was not shown"
		}
		return ""
	}
	// Only what is in the body binds the server.
	guards := gjson.Get(step.Body, "metadata")
	if step.Verb == model.Delete {
		guards = gjson.Get(step.Body, "preconditions")
	}
	uid, version := guards.Get("uid").Str, guards.Get("resourceVersion").Str
	if live == nil && (step.Verb != model.Apply || uid != "") || live != nil && (uid != "" && uid != live.UID || version != "" && version != live.ResourceVersion) {
		return "conflict"
	}
	return ""
}

func (w *world) write(step model.Step) (stored *model.Object) {
	kind, name := step.Target.Kind, step.Target.Name
	switch {
	case !step.Verb.IsWrite():
		return nil
	case step.Verb == model.Delete:
		w.remove(kind, name)
	case w.stored[kind][name] == nil:
		stored = w.create(kind, name, model.DecodeTree(step.Body))
	default:
		stored = w.patch(kind, name, model.DecodeTree(step.Body))
	}
	// The shim sees its own writes.
	w.catchUp(kind)
	return stored
}

func (w *world) guard(uid string, before func(Input, model.Step) bool) (p Plan) {
	if parent := w.lastSeen[uid]; parent != nil {
		p = Guard(w.c, parent, w.histories[uid], func(string) bool { return false }, w.now)
		for _, step := range p.Steps {
			if in := (Input{Baseline: parent}); w.objection(in, step) == "" && before(in, step) {
				w.write(step)
			}
		}
	}
	return p
}
