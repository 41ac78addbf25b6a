package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

func checkPatch(patch model.Tree) error {
	const allowed = "only metadata.labels, metadata.annotations and spec may be patched"
	for key, value := range patch {
		if key != "metadata" && key != "spec" {
			return fmt.Errorf("%s: %s", key, allowed)
		}
		if _, isTree := value.(model.Tree); !isTree {
			return errors.New(key + ": it must be an object")
		}
	}
	metadata, _ := patch["metadata"].(model.Tree)
	for key := range metadata {
		if key != "labels" && key != "annotations" {
			return fmt.Errorf("metadata.%s: %s", key, allowed)
		}
	}
	return checkStringMaps(metadata, true)
}

func (p *planner) patchParent() {
	if p.Decision.ParentPatchJson == "" {
		return
	}
	parent, patch := p.body(), model.DecodeTree(p.Decision.ParentPatchJson)
	want := hash(model.Encode(patch))
	fields := p.Lessons.unexplained(model.PatchParent, parent.Ref(), want, patchDrift("", patch, model.DecodeTree(parent.JSON)))
	if len(fields) > 0 {
		step := writeStep(model.PatchParent, p.c.Manager(p.Asked.Phase), parent, patch)
		step.Hash = want
		p.add(changing(step, fields))
	}
}

// patchDrift lists the fields that a merge patch would change.
func patchDrift(path string, patch, have model.Tree) (fields []string) {
	for key, want := range patch {
		if inner, isTree := want.(model.Tree); isTree && (len(inner) > 0 || path == "" || path == "metadata" || have[key] != nil) {
			haveInner, _ := have[key].(model.Tree)
			fields = append(fields, patchDrift(join(path, key), inner, haveInner)...)
		} else if !equal(want, have[key]) {
			fields = append(fields, join(path, key))
		}
	}
	return fields
}

// EditedFields lists what a person could have edited between two versions of a parent. A new
// generation is not enough: without a status subresource, a status write makes one too.
func EditedFields(old, next *model.Object) []string {
	if old.SameIntent(next) {
		return nil
	}
	before, after := intent(old), intent(next)
	fields := append(patchDrift("", after, before), patchDrift("", before, after)...)
	if old.Deleting != next.Deleting {
		fields = append(fields, "metadata.deletionTimestamp")
	}
	if next == next.MetadataOnly() && !old.SameSpec(next) {
		// Only metadata is watched, so the edit itself cannot be seen.
		fields = append(fields, "spec")
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func intent(o *model.Object) model.Tree {
	tree := model.DecodeTree(o.JSON)
	metadata := model.Subtree(tree, "metadata")
	tree["metadata"] = model.Tree{"labels": model.Subtree(metadata, "labels"), "annotations": model.Subtree(metadata, "annotations")}
	delete(tree, "status")
	return tree
}
