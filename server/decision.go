package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

// Decision collects a handler's answer. An untouched one creates and deletes nothing. It is not
// safe for concurrent use.
type Decision struct {
	out        pb.ReconcileResponse
	finalizers []Finalizer
	// broken is the first encoding error. It fails the request even if the handler ignored it,
	// because half a decision could release a finalizer too soon.
	broken error
}

// Apply creates or updates a child. body is anything that encodes to a JSON object, and holds
// all the fields that the controller owns. The shim fills in apiVersion, kind, the link to the
// parent and, unless body has one, metadata.namespace. For Sync and Finalize.
func (d *Decision) Apply(relation, name string, body any) error {
	encoded, err := withName(body, name)
	if err != nil {
		return d.fail(fmt.Errorf("apply %s %q: %w", relation, name, err))
	}
	d.out.Applies = append(d.out.Applies, &pb.Apply{Relation: relation, Json: validText(encoded)})
	return nil
}

// withName splices the name into the encoded body, which may be large and is not decoded again.
func withName(body any, name string) (string, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return "", err
	}
	object := gjson.ParseBytes(encoded)
	rest, metadata, ok := membersWithout(object, "metadata")
	if !ok {
		return "", errors.New("the body is no JSON object")
	}
	otherMetadata, _, ok := membersWithout(metadata, "name")
	if !ok {
		return "", errors.New("metadata is no JSON object")
	}
	quoted, err := json.Marshal(name)
	return strings.Join(slices.Concat([]string{"{"}, rest, []string{`"metadata":{`}, otherMetadata, []string{`"name":`, string(quoted), "}}"}), ""), err
}

// membersWithout returns the text of an object's members, each before a comma, less the named one.
// Null counts as an empty object.
func membersWithout(object gjson.Result, name string) (pieces []string, named gjson.Result, ok bool) {
	if !object.IsObject() {
		return nil, named, object.Type == gjson.Null
	}
	object.ForEach(func(key, value gjson.Result) bool {
		if key.Str == name {
			named = value
		} else {
			pieces = append(pieces, key.Raw, ":", value.Raw, ",")
		}
		return true
	})
	return pieces, named, true
}

// DeleteOption shapes a deletion.
type DeleteOption struct{ set func(*pb.Deletion) }

// Wave orders deletions: a wave starts when all lower ones are gone. The default is 0.
func Wave(n int32) DeleteOption {
	return DeleteOption{func(d *pb.Deletion) { d.Wave = n }}
}

// After gives a grace period, counted from when the wave starts. It outlives restarts, and a
// later decision that leaves the child out cancels it.
func After(delay time.Duration) DeleteOption {
	return DeleteOption{func(d *pb.Deletion) { d.Delay = optionalDuration(delay) }}
}

// WaitForDependents counts a child as gone only when its own dependents are.
func WaitForDependents() DeleteOption {
	return DeleteOption{func(d *pb.Deletion) { d.WaitForDependents = true }}
}

// Delete asks for children from Request.Related to be deleted. For Prune and Finalize.
func (d *Decision) Delete(children []*Object, options ...DeleteOption) {
	for _, child := range children {
		deletion := &pb.Deletion{Relation: child.relation, Namespace: child.Namespace, Name: child.Name}
		for _, option := range options {
			option.set(deletion)
		}
		d.out.Deletions = append(d.out.Deletions, deletion)
	}
}

// Release removes all the controller's finalizers once this decision's deletions are complete.
// For Finalize.
func (d *Decision) Release() {
	for _, f := range d.finalizers {
		d.RemoveFinalizer(f.Name)
	}
}

// AddFinalizer adds a declared finalizer before anything else is written. For Sync.
func (d *Decision) AddFinalizer(name string) {
	patch := d.finalizerPatch()
	patch.Add = append(patch.Add, name)
}

// RemoveFinalizer removes one declared finalizer after everything else. For Sync and Finalize.
func (d *Decision) RemoveFinalizer(name string) {
	patch := d.finalizerPatch()
	patch.Remove = append(patch.Remove, name)
}

func (d *Decision) finalizerPatch() *pb.FinalizerPatch {
	if d.out.Finalizers == nil {
		d.out.Finalizers = &pb.FinalizerPatch{}
	}
	return d.out.Finalizers
}

// PatchParent sets the JSON merge patch of the parent's labels, annotations or spec. A later
// call replaces an earlier one. For Sync and Finalize.
func (d *Decision) PatchParent(patch any) error {
	return d.encode(&d.out.ParentPatchJson, "parent patch", patch)
}

// SetStatus sets all the status fields that the controller owns: one that it set before and
// leaves out now is removed. For Sync and Finalize.
func (d *Decision) SetStatus(status any) error {
	return d.encode(&d.out.StatusJson, "status", status)
}

// Condition is an entry of status.conditions.
type Condition struct {
	Type string
	// Status is "True", "False" or "Unknown".
	Status  string
	Reason  string
	Message string
}

// SetCondition merges a condition into the status by its type. For Sync and Finalize.
func (d *Decision) SetCondition(c Condition) {
	d.out.Conditions = append(d.out.Conditions, &pb.Condition{
		Type: validText(c.Type), Status: validText(c.Status), Reason: validText(c.Reason), Message: validText(c.Message),
	})
}

// Event records a Normal Event on the parent. reason is one CamelCase word.
func (d *Decision) Event(reason, message string) {
	d.out.Events = append(d.out.Events, &pb.Event{Reason: validText(reason), Message: validText(message)})
}

// Warn records a Warning Event on the parent.
func (d *Decision) Warn(reason, message string) {
	d.out.Events = append(d.out.Events, &pb.Event{Reason: validText(reason), Message: validText(message), Warning: true})
}

// RequeueAfter asks for this phase again after delay, even when nothing changed.
func (d *Decision) RequeueAfter(delay time.Duration) { d.out.RequeueAfter = durationpb.New(delay) }

// Retry has the decision carried out, and the phase asked again with backoff.
func (d *Decision) Retry() { d.out.Retry = true }

// SetReason gives one line on why, for whoever debugs this decision or waits for its deletion.
func (d *Decision) SetReason(reason string) { d.out.Reason = validText(reason) }

func (d *Decision) encode(field *string, what string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return d.fail(fmt.Errorf("encode %s: %w", what, err))
	}
	*field = validText(string(encoded))
	return nil
}

func (d *Decision) fail(err error) error {
	if d.broken == nil {
		d.broken = err
	}
	return err
}
