package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/outrigger-dev/outrigger/server"
)

// children says when and how the objects of one child relation are deleted.
type children struct {
	relation string
	// A nil condition selects no child.
	prune, finalize *expression
	options         []server.DeleteOption
	delayFrom       *expression
}

// relationFields is a relation that is declared, with the keys that are still to be read.
type relationFields struct {
	entry    *value
	fields   map[string]*value
	declared server.Relation
}

var (
	validName = matching(`^[a-z][a-zA-Z0-9]{0,62}$`, "a relation's name is up to 63 letters and digits, and starts with a small letter")
	pathShape = matching(`^[^.\[\]\s*"'{}\\$][^.\[\]\s*"'{}\\]*(\[\*\])*(\.[^.\[\]\s*"'{}\\]+(\[\*\])*)*$`,
		"write a dotted path, with [*] for each list, as in spec.volumes[*].secret.secretName")
	// reservedNames could not follow "related." in CEL, or stand under shutdown.patch.
	reservedNames = []string{parentVariable, "in", "true", "false", "null"}
)

// The shim refuses a declaration beyond these.
const (
	maxRelations = 100
	maxPathSteps = 32
)

func validPath(path string) []string {
	if 1+strings.Count(path, ".")+strings.Count(path, "[*]") > maxPathSteps {
		return []string{fmt.Sprintf("a path may have at most %d steps", maxPathSteps)}
	}
	return pathShape(path)
}

func (r *rule) readRelations(section *value, role server.Role) (read []relationFields) {
	optional := []string{"selector", "metadataOnly", "ifInstalled"}
	if role == server.Child {
		optional = append(optional, "prune", "finalize", "wave", "delay", "delayFrom", "waitForDependents")
	}
	for _, entry := range section.entries() {
		if faults := validName(entry.key); faults != nil {
			entry.failAt(entry.line, "%s", faults[0])
		} else if slices.Contains(reservedNames, entry.key) {
			entry.failAt(entry.line, "the name is reserved")
		} else if slices.Contains(relationNames(&r.declared), entry.key) {
			entry.failAt(entry.line, "the rule already has a relation of this name")
		} else if len(r.declared.Relations) == maxRelations {
			entry.failAt(entry.line, "a rule may have at most %d relations", maxRelations)
		}
		fields := entry.fields([]string{"apiVersion", "kind", "link"}, optional...)
		declared := server.Relation{
			Name: entry.key, Role: role,
			APIVersion:   fields["apiVersion"].checked(validAPIVersion),
			Kind:         fields["kind"].checked(validKind),
			Link:         r.readLink(fields["link"], role),
			Selector:     fields["selector"].checked(validSelector),
			MetadataOnly: fields["metadataOnly"].flag(),
			IfInstalled:  fields["ifInstalled"].flag(),
		}
		if _, byField := declared.Link.(server.FieldLink); byField && declared.MetadataOnly {
			link := fields["link"].fields(nil, linkKeys...)
			requireMetadata(link["field"], link["namespaceField"])
		}
		r.declared.Relations = append(r.declared.Relations, declared)
		if fields != nil {
			read = append(read, relationFields{entry, fields, declared})
		}
	}
	return read
}

func relationNames(c *server.Controller) (names []string) {
	for _, relation := range c.Relations {
		names = append(names, relation.Name)
	}
	return names
}

// linkOptions lists the kinds of link, each with the keys that may stand beside it.
var (
	linkOptions = map[string][]string{
		"owner":   nil,
		"label":   {"namespaceLabel"},
		"field":   {"namespaceField"},
		"namedBy": {"relation", "namespace", "namespaceField"},
		"all":     {"anyNamespace"},
	}
	linkKeys = []string{"owner", "label", "field", "namedBy", "all", "namespaceLabel", "namespaceField", "relation", "namespace", "anyNamespace"}
)

func (r *rule) readLink(link *value, role server.Role) server.Link {
	fields := link.fields(nil, linkKeys...)
	if fields == nil {
		return nil
	}
	at := slices.IndexFunc(link.members, func(member *value) bool { _, ok := linkOptions[member.key]; return ok })
	if at < 0 {
		if len(fields) == len(link.members) {
			link.fail("needs one of owner, label, field, namedBy and all")
		}
		return nil
	}
	kind := link.members[at]
	for _, member := range link.members {
		if member != kind && !slices.Contains(linkOptions[kind.key], member.key) {
			member.fail("does not go with %s", kind.key)
		}
	}
	if (kind.key == "namedBy" || kind.key == "all") && role != server.Input {
		kind.fail("is only for inputs")
	}
	if (kind.key == "owner" || kind.key == "all") && !kind.flag() {
		kind.fail("can only be true")
	}
	switch kind.key {
	case "owner":
		return server.OwnerLink{}
	case "label":
		return server.LabelLink{Key: kind.checked(validation.IsQualifiedName), NamespaceKey: fields["namespaceLabel"].checked(validation.IsQualifiedName)}
	case "field":
		paths := readPaths(kind)
		return server.FieldLink{Paths: paths, NamespacePath: readNamespacePath(fields["namespaceField"], paths)}
	case "namedBy":
		return r.readNamedBy(fields)
	default:
		return server.AllLink{AnyNamespace: fields["anyNamespace"].flag()}
	}
}

func (r *rule) readNamedBy(fields map[string]*value) server.Link {
	paths := readPaths(fields["namedBy"])
	link := server.NamedByLink{
		Paths:         paths,
		Relation:      fields["relation"].text(),
		Namespace:     fields["namespace"].checked(validation.IsDNS1123Label),
		NamespacePath: readNamespacePath(fields["namespaceField"], paths),
	}
	if link.Namespace != "" && link.NamespacePath != "" {
		fields["namespaceField"].fail("does not go with namespace")
	}
	sourceIsMetadata := r.declared.MetadataOnly
	if link.Relation != "" {
		earlier := relationNames(&r.declared)
		at := slices.Index(earlier, link.Relation)
		if at < 0 {
			fields["relation"].fail("%q is no referrer, child or earlier input: %s", link.Relation, suggest(link.Relation, earlier))
			return link
		}
		sourceIsMetadata = r.declared.Relations[at].MetadataOnly
	}
	if sourceIsMetadata {
		requireMetadata(fields["namedBy"], fields["namespaceField"])
	}
	return link
}

// oneOrMore returns a list's items, or else the value itself.
func oneOrMore(v *value) []*value {
	if v != nil && v.node.Kind == yaml.SequenceNode {
		return v.items()
	}
	return []*value{v}
}

func readPaths(v *value) (paths []string) {
	for _, item := range oneOrMore(v) {
		paths = append(paths, item.checked(validPath))
	}
	return paths
}

// readNamespacePath allows a list on the path only where it pairs a namespace with each name.
func readNamespacePath(v *value, namePaths []string) string {
	path := v.checked(validPath)
	list := path[:strings.LastIndex(path, "]")+1]
	for _, namePath := range namePaths {
		if !strings.HasPrefix(namePath, list) {
			v.fail("%q goes through a list that %q does not", path, namePath)
		}
	}
	return path
}

// requireMetadata refuses paths that could never match, because the objects come without a body.
func requireMetadata(paths, namespacePath *value) {
	for _, item := range append(slices.Clone(oneOrMore(paths)), namespacePath) {
		if path := item.text(); path != "" && !strings.HasPrefix(path, "metadata.") {
			item.fail("%q is out of sight with metadataOnly", path)
		}
	}
}

func (r *rule) readChildren(in relationFields, compiler *compiler) {
	fields := in.fields
	c := &children{
		relation:  in.declared.Name,
		prune:     compiler.condition(fields["prune"], &in.declared),
		finalize:  compiler.condition(fields["finalize"], &in.declared),
		delayFrom: compiler.delay(fields["delayFrom"], &in.declared),
		options:   []server.DeleteOption{server.Wave(fields["wave"].int32()), server.After(readDelay(fields["delay"]))},
	}
	if fields["waitForDependents"].flag() {
		c.options = append(c.options, server.WaitForDependents())
	}
	if fields["delay"] != nil && fields["delayFrom"] != nil {
		fields["delayFrom"].fail("does not go with delay")
	}
	patched := slices.ContainsFunc(r.shutdown.patches, func(p patch) bool { return p.target == c.relation })
	misspelt := len(fields) < len(in.entry.members)
	if fields["prune"] == nil && fields["finalize"] == nil && !patched && !misspelt {
		in.entry.fail("nothing happens to these children: set prune or finalize, or list them under inputs")
	}
	r.children = append(r.children, c)
}

func readDelay(v *value) time.Duration {
	if !v.is("a duration such as 90s, 10m or 24h", "!!str") {
		return 0
	}
	delay, err := time.ParseDuration(strings.TrimSpace(v.node.Value))
	if err != nil || delay < 0 {
		v.fail("must be a duration such as 90s, 10m or 24h, not %.60q; an expression goes in delayFrom", v.node.Value)
	}
	return delay
}
