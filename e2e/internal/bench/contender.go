package bench

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/outrigger-dev/outrigger/e2e/internal/bench/work"
	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// The contenders, as the tables' columns name them.
const (
	Outrigger  = "Outrigger"
	Reconciler = "controller-runtime"
	Floor      = "floor"
	// LeanReconciler collects its garbage as eagerly as the shim does.
	LeanReconciler = "controller-runtime, GOGC=20"
)

const mebibyte = 1 << 20

var controllers = []string{Outrigger, Reconciler}

// contender is a running controller. Its figures are sums over its processes.
type contender struct {
	b         *bench
	processes []*harness.Process
	// shim is nil for the reconciler.
	shim *harness.Shim
}

// launch varies how a contender starts.
type launch struct {
	kubeconfig string
	// args go to the handler or the reconciler.
	args []string
}

func expecting(parents int, args ...string) launch {
	return launch{args: append(args, "--expect", strconv.Itoa(parents))}
}

// start does not wait for the contender to be ready.
func (b *bench) start(name string, env *harness.Env, how launch) *contender {
	kubeconfig, workers := cmp.Or(how.kubeconfig, b.cluster.Kubeconfig), []string{"--workers", strconv.Itoa(b.Workers)}
	if name != Outrigger {
		args := append(workers, "--kubeconfig", kubeconfig, "--namespace", env.Namespace)
		command := harness.Command{Path: b.reconcilerPath, Args: append(args, how.args...)}
		if name == LeanReconciler {
			command.Env = []string{"GOGC=20"}
		}
		process := harness.Start(b.t, command)
		return &contender{b: b, processes: []*harness.Process{process}}
	}
	handler := env.StartHandlerProgram(b.handlerPath, how.args...)
	shim := env.StartShim(harness.ShimOptions{
		Program: b.shimPath, Handlers: []string{handler.Address}, Kubeconfig: kubeconfig, NoWait: true,
		Args: append(workers, "--pprof="+strconv.FormatBool(b.Profiles != "")),
	})
	return &contender{b: b, processes: []*harness.Process{handler.Process, shim.Process}, shim: shim}
}

func (c *contender) stop() {
	for _, process := range c.processes {
		process.Kill()
	}
}

// awaitExpected returns once the contender has seen as many parents as it was told to expect.
func (c *contender) awaitExpected() {
	deadline := time.Now().Add(5 * harness.Patience)
	for len(c.processes[0].LogLines(work.TallyLine)) == 0 {
		for _, process := range c.processes {
			if !process.Running() || time.Now().After(deadline) {
				c.b.t.Fatalf("the contender ended or timed out before it had seen every parent")
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (c *contender) usage() usage { return c.b.usage(c.processes...) }

// usage is in seconds and MiB. Anonymous memory is RSS less the pages of the binary.
type usage struct{ cpu, rss, peak, anonymous float64 }

func (b *bench) usage(processes ...*harness.Process) usage {
	var sum usage
	for _, process := range processes {
		proc, err := procfs.NewProc(process.PID())
		harness.Must(b.t, err)
		stat, err := proc.Stat()
		harness.Must(b.t, err)
		status, err := proc.NewStatus()
		harness.Must(b.t, err)
		sum.cpu += stat.CPUTime()
		sum.rss += float64(status.VmRSS) / mebibyte
		sum.peak += float64(status.VmHWM) / mebibyte
		sum.anonymous += float64(status.RssAnon) / mebibyte
	}
	return sum
}

// profileCPU profiles the shim until stop is called. The endpoint wants a duration in advance,
// so the profile comes in slices, which `go tool pprof` merges.
func (c *contender) profileCPU(name string) (stop func()) {
	if c.shim == nil || c.b.Profiles == "" {
		return func() {}
	}
	var stopped atomic.Bool
	var running sync.WaitGroup
	var err error
	address := c.shim.MetricsAddress()
	running.Go(func() {
		for slice := 0; err == nil && !stopped.Load(); slice++ {
			err = c.saveProfile(address, "profile?seconds=3", fmt.Sprintf("%s-cpu-%d-%d", name, c.shim.PID(), slice))
		}
	})
	return func() {
		stopped.Store(true)
		running.Wait()
		harness.Must(c.b.t, err)
	}
}

func (c *contender) profileHeap(name string) {
	if c.shim != nil && c.b.Profiles != "" {
		harness.Must(c.b.t, c.saveProfile(c.shim.MetricsAddress(), "heap?gc=1", name+"-heap"))
	}
}

func (c *contender) saveProfile(address, query, name string) error {
	reply, err := http.Get("http://" + address + "/debug/pprof/" + query)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	profile, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("profile %s: %s: %s", name, reply.Status, profile)
	}
	return os.WriteFile(filepath.Join(c.b.Profiles, name+".pprof"), profile, 0o600)
}
