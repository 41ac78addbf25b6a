package bench

import (
	"fmt"
	"time"
)

// The rows that hold counts.
const (
	WritesAParent  = "writes a parent"
	EventsAParent  = "of those, Events"
	ReadsAParent   = "reads a parent"
	WritesARestart = "restart: writes"
	ReadsARestart  = "restart: reads"
)

func (b *bench) life() []*Table {
	contenders := []string{Outrigger, Reconciler, Floor}
	table := newTable("life", fmt.Sprintf("The whole life of %d parents", b.Parents), contenders...).
		withRatio(Outrigger, Reconciler).withRatio(Outrigger, Floor)
	// The API server builds its type converters and grows its heap on first use.
	a := b.newArena()
	warmUp := names("p", b.samples())
	newFloor(a).populate(warmUp, usualSpec)
	newFloor(a).depopulate(warmUp)
	a.close()
	alternate(b.Rounds, contenders, func(name string) { b.live(name, table) })
	return []*Table{table}
}

func (b *bench) live(name string, table *Table) {
	a, parents := b.newArena(), names("p", b.Parents)
	defer a.close()
	populate, depopulate, c := a.populate, a.depopulate, &contender{b: b}
	if name == Floor {
		f := newFloor(a)
		populate, depopulate = f.populate, f.depopulate
	} else {
		c = b.start(name, a.env, launch{})
		defer c.stop()
		a.warmUp()
	}

	requestsBefore := b.requests()
	stopProfile := c.profileCPU("life")
	before := c.usage()
	up := b.timed(func() { populate(parents, usualSpec) })
	a.verifyPopulated(parents, usualSpec)
	down := b.timed(func() { depopulate(parents) })
	quiesce()
	cpu := c.usage().cpu - before.cpu
	stopProfile()
	c.profileHeap("life")
	made, count := b.requests().since(requestsBefore), float64(b.Parents)
	a.verifyEmptied()

	table.add("wall time, s", name, up.wall+down.wall)
	table.add("of that, creation, s", name, up.wall)
	table.add("of that, deletion, s", name, down.wall)
	table.add(WritesAParent, name, made.writes/count)
	table.add(EventsAParent, name, made.events/count)
	table.add(ReadsAParent, name, made.reads/count)
	if name != Floor {
		table.add("controller's CPU, s", name, cpu)
	}
	table.add("API server's CPU, s", name, up.serverCPU+down.serverCPU)
}

// span is in seconds.
type span struct{ wall, serverCPU float64 }

func (b *bench) timed(do func()) span {
	before, start := b.usage(b.cluster.APIServer), time.Now()
	do()
	return span{time.Since(start).Seconds(), b.usage(b.cluster.APIServer).cpu - before.cpu}
}
