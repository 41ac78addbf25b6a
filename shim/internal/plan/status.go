package plan

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

// body is the whole parent.
func (p *planner) body() *model.Object {
	if p.Body != nil {
		return p.Body
	}
	return p.parent
}

func (p *planner) setStatus() {
	if p.Decision.StatusJson == "" && len(p.Decision.Conditions) == 0 || p.Done.has(model.Status, p.parent.Ref()) {
		return
	}
	parent, manager := p.body(), p.c.StatusManager()
	body := p.statusBody(parent.Generation)
	want := hash(model.Encode(body))
	fields := p.Lessons.unexplained(model.Status, parent.Ref(), want, statusDrift(body, parent, manager))
	if len(fields) == 0 {
		p.Steps = append(p.Steps, model.Step{Verb: model.Status, Target: parent.Ref(), Result: model.Unchanged})
		return
	}
	if !parent.Kind.HasStatus && parent.Generation > 0 {
		// This write raises the generation, and conditions that trailed it would never settle.
		body = p.statusBody(parent.Generation + 1)
		want = hash(model.Encode(body))
	}
	body["apiVersion"], body["kind"] = parent.Kind.APIVersion, parent.Kind.Kind
	body["metadata"] = model.Tree{"name": parent.Name}
	step := writeStep(model.Status, manager, parent, body)
	step.Hash = want
	p.add(changing(step, fields))
}

func statusDrift(body model.Tree, parent *model.Object, manager string) []string {
	owned, _ := model.Decode(parent.AppliedFields(manager).Get("f:status")).(model.Tree)
	have, _ := model.Decode(gjson.Get(parent.JSON, "status")).(model.Tree)
	want, _ := body["status"].(model.Tree)
	d := &differ{}
	d.tree("status", want, have, owned)
	return d.fields
}

// statusBody is one apply for fields and conditions. An apply removes what it leaves out, so
// whichever of the two the decision does not give is sent again as it stands.
func (p *planner) statusBody(generation int64) model.Tree {
	parent := p.body()
	live, _ := model.Decode(gjson.Get(parent.JSON, "status")).(model.Tree)
	ours := model.Tree{}
	if _, hasConditions := live["conditions"]; hasConditions || p.Decision.StatusJson == "" {
		if owned, _ := model.Decode(parent.AppliedFields(p.c.StatusManager()).Get("f:status")).(model.Tree); len(owned) > 0 {
			ours, _ = extract(live, owned).(model.Tree)
		}
	}
	status := ours
	if p.Decision.StatusJson != "" {
		status = model.DecodeTree(p.Decision.StatusJson)
		dropNulls(status)
	}
	stored, _ := live["conditions"].([]any)
	conditions, given := status["conditions"].([]any)
	if !given || p.Decision.StatusJson == "" {
		conditions, _ = ours["conditions"].([]any)
		if !parent.KeyedConditions && len(p.Decision.Conditions) > 0 {
			// The list is replaced whole, so others' conditions must ride along.
			conditions = stored
		}
		conditions = slices.Clone(conditions)
	}
	for _, condition := range p.Decision.Conditions {
		next := p.condition(condition, stored, generation)
		if i := indexOfType(conditions, condition.Type); i >= 0 {
			conditions[i] = next
		} else {
			conditions = append(conditions, next)
		}
	}
	if len(conditions) > 0 {
		status["conditions"] = conditions
	}
	body := model.Tree{"status": status}
	p.dropUndeclared(parent.Ref(), body)
	return body
}

func (p *planner) condition(c *pb.Condition, stored []any, generation int64) model.Tree {
	next := model.Tree{
		"type": c.Type, "status": c.Status, "reason": c.Reason, "message": c.Message,
		"lastTransitionTime": p.Now.UTC().Format(time.RFC3339),
	}
	if generation > 0 {
		next["observedGeneration"] = json.Number(strconv.FormatInt(generation, 10))
	}
	if i := indexOfType(stored, c.Type); i >= 0 {
		if last := stored[i].(model.Tree); last["status"] == any(c.Status) && last["lastTransitionTime"] != nil {
			next["lastTransitionTime"] = last["lastTransitionTime"]
		}
	}
	return next
}

func indexOfType(conditions []any, conditionType string) int {
	return slices.IndexFunc(conditions, func(item any) bool {
		condition, _ := item.(model.Tree)
		return condition["type"] == any(conditionType)
	})
}
