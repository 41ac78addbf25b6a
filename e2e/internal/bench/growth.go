package bench

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/outrigger-dev/outrigger/e2e/internal/bench/work"
	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// growthCase sets an arena up for a size, and returns the part that is measured.
type growthCase struct {
	name, title string
	how         launch
	prepare     func(a *arena, size int) (measured func())
}

var growthCases = []growthCase{
	{name: "parents", title: "Growth: the whole life of more parents", prepare: func(a *arena, size int) func() {
		return wholeLife(a, names("p", size), usualSpec)
	}},
	{name: "children", title: "Growth: the whole life of one parent with more children", prepare: func(a *arena, size int) func() {
		return wholeLife(a, []string{"p"}, work.Spec{Children: size})
	}},
	{name: "referrers", title: "Growth: deleting more parents, each with a referrer", how: launch{args: []string{"--referrers"}}, prepare: massDeletion},
}

func (b *bench) growth() []*Table {
	var tables []*Table
	small, large := b.samples(), 10*b.samples()
	for _, g := range growthCases {
		table := newTable("growth-"+g.name, g.title, strconv.Itoa(small), strconv.Itoa(large)).withRatio(strconv.Itoa(large), strconv.Itoa(small))
		for range b.Rounds {
			b.grow(g, small, table)
			b.grow(g, large, table)
		}
		tables = append(tables, table)
	}
	return tables
}

func (b *bench) grow(g growthCase, size int, table *Table) {
	a := b.newArena()
	defer a.close()
	c := b.start(Outrigger, a.env, g.how)
	defer c.stop()
	a.warmUp()
	idle := b.usage(c.shim.Process)
	measured := g.prepare(a, size)

	column := strconv.Itoa(size)
	requestsBefore := b.requests()
	// A scrape allocates too, and would flatter the ratio.
	earlier, serverBefore := b.serverAllocatedMiB(), b.serverAllocatedMiB()
	scrape := serverBefore - earlier
	stopProfile := c.profileCPU("growth-" + g.name + "-" + column)
	allocatedBefore, before := c.shim.Metric(allocatedMetric), b.usage(c.shim.Process)
	took := b.timed(measured)
	after, allocated := b.usage(c.shim.Process), c.shim.Metric(allocatedMetric)-allocatedBefore
	serverAllocated := b.serverAllocatedMiB() - serverBefore - scrape
	made := b.requests().since(requestsBefore)
	stopProfile()
	a.verifyEmptied()

	table.add("wall time, s", column, took.wall)
	table.add("writes", column, made.writes)
	table.add(EventsAParent, column, made.events)
	table.add("shim's CPU, s", column, after.cpu-before.cpu)
	table.add("shim's peak RSS, MiB", column, after.peak)
	table.add("of that, above idle, MiB", column, after.peak-idle.rss)
	table.add("shim's allocations, MiB", column, allocated/mebibyte)
	table.add("API server's CPU, s", column, took.serverCPU)
	table.add("API server's allocations, MiB", column, serverAllocated)
}

func wholeLife(a *arena, parents []string, spec work.Spec) func() {
	return func() {
		a.populate(parents, spec)
		a.depopulate(parents)
	}
}

// massDeletion links referrers by a field, which no selector can narrow: the dearest live check.
func massDeletion(a *arena, size int) func() {
	parents, referrers := names("p", size), a.env.Resource(harness.Gadget)
	a.each(a.b.Workers, parents, func(name string) error {
		_, err := referrers.Create(a.ctx, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": harness.Gadget.APIVersion, "kind": harness.Gadget.Kind,
			"metadata": map[string]any{"name": name}, "spec": map[string]any{"parent": name},
		}}, metav1.CreateOptions{})
		return err
	})
	a.populate(parents, usualSpec)
	quiesce()
	return func() {
		a.delete(parents)
		a.await("all parents to be held by their referrers", func() bool {
			return a.settled == 0 && a.alive == size && len(a.payloads) == size*usualSpec.Children
		})
		a.each(a.b.Workers, parents, func(name string) error { return referrers.Delete(a.ctx, name, metav1.DeleteOptions{}) })
		a.awaitEmpty()
	}
}
