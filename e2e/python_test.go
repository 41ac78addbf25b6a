package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

type pythonInstall struct{ path, protobuf string }

// pythonInstalls are the one on PATH and the system's: in CI, the newest and the oldest libraries.
var pythonInstalls = sync.OnceValue(func() (found []pythonInstall) {
	for _, path := range slices.Compact([]string{harness.Find("python3"), "/usr/bin/python3"}) {
		const probe = "import sys, grpc.aio, google.protobuf.internal.builder; assert sys.version_info >= (3, 10); print(google.protobuf.__version__)"
		if version, err := exec.Command(path, "-c", probe).Output(); err == nil {
			found = append(found, pythonInstall{path, strings.TrimSpace(string(version))})
		}
	}
	return found
})

func pythonNeed(t *testing.T) []pythonInstall {
	t.Helper()
	if len(pythonInstalls()) == 0 {
		harness.Skip(t, "python3 (3.10 or later) with grpcio and protobuf")
	}
	return pythonInstalls()
}

func (p pythonInstall) module(name string) langProgram {
	dir := filepath.Join(harness.Root(), "handlers", "python")
	return langProgram{Path: p.path, Args: []string{"-B", "-m", name}, Dir: dir}
}

func (p pythonInstall) has(module string) bool {
	return exec.Command(p.path, "-c", "import "+module).Run() == nil
}

func pythonEach(t *testing.T, test func(*testing.T, pythonInstall)) {
	t.Parallel()
	for _, python := range pythonNeed(t) {
		t.Run("protobuf-"+python.protobuf, func(t *testing.T) { t.Parallel(); test(t, python) })
	}
}

func TestPythonUnits(t *testing.T) {
	pythonEach(t, func(t *testing.T, python pythonInstall) {
		if out := langSucceed(t, python.module("unittest").with()); strings.Contains(out, "Ran 0 tests") {
			t.Error(out)
		}
	})
}

func TestPythonHelper(t *testing.T) {
	pythonEach(t, func(t *testing.T, python pythonInstall) { langContract(t, python.module("tests.puppet")) })
}

func TestPythonStopsDespiteAStuckThread(t *testing.T) {
	pythonEach(t, func(t *testing.T, python pythonInstall) {
		h := python.module("tests.puppet").start(t, "--short-drain")
		stuck, _ := langStubborn(t, "stuck")
		langOpen(langContext(t), t, langDial(t, h.Address)).ask(1, stuck, 0)
		h.AwaitLog("waiting stuck")
		if code := h.Stop(); code != 0 || len(h.LogLines("still running")) != 1 {
			t.Errorf("exit code %d, or no word of the stuck call", code)
		}
	})
}

func TestPythonReflectsWhereThePackageIsPresent(t *testing.T) {
	pythonEach(t, func(t *testing.T, python pythonInstall) {
		grpcurl := harness.Need(t, "grpcurl")
		h := python.module("tests.puppet").start(t)
		got := harness.Exec(t, harness.Command{Path: grpcurl, Args: []string{"-plaintext", h.Address, "outrigger.v1.HandlerService/Describe"}})
		present := python.has("grpc_reflection")
		t.Logf("grpcio-reflection is present: %t", present)
		if strings.Contains(got.Stdout, `"name": "puppet"`) != present || (len(h.LogLines("needs grpcio-reflection")) == 0) != present {
			t.Errorf("grpcurl gave %+v", got)
		}
	})
}

func TestPythonSlowStory(t *testing.T) { pythonEach(t, pythonSlowStory) }

func pythonSlowStory(t *testing.T, python pythonInstall) {
	kind := func(name string) harness.Kind {
		return harness.Kind{APIVersion: "cassandra.example.com/v1", Kind: name}
	}
	cluster, datacenter, stargate, reaper := kind("Cluster"), kind("Datacenter"), kind("Stargate"), kind("Reaper")
	e := harness.New(t)
	e.InstallCRDs(langFile(t, "handlers/python/examples/cassandra-crds.yaml"))
	h := python.module("examples.cassandra").start(t)
	e.StartShim(harness.ShimOptions{Handlers: []string{h.Address}})
	exist := func(kind harness.Kind, want int) {
		t.Helper()
		if got := len(e.List(kind, "")); got != want {
			t.Fatalf("%d of %s exist, want %d", got, kind.Kind, want)
		}
	}
	waitsFor := func(what string) {
		t.Helper()
		e.Await(cluster, "c", harness.FieldIs("status.conditions.0.message", "waiting for "+what))
	}

	e.Make(cluster, "c", `spec: {datacenters: [{name: east}, {name: west}], stargate: {size: 2}, reaper: {}}`)
	waitsFor("Datacenter c-east")
	exist(harness.Secret, 1)
	exist(datacenter, 1)
	e.Patch(datacenter, "c-east", `status: {ready: true}`, "status")
	waitsFor("Datacenter c-west")
	exist(stargate, 0)
	exist(reaper, 0)
	e.Patch(datacenter, "c-west", `status: {ready: true}`, "status")
	e.Await(cluster, "c", harness.FieldIs("status.conditions.0.status", "True"))
	e.Await(stargate, "c-west-stargate", harness.FieldIs("spec.size", "2"))
	exist(reaper, 2)

	// The vault now takes longer than any wait of this test, so what follows happens beside a busy SYNC.
	e.Patch(cluster, "c", `spec: {vaultSeconds: 240}`)
	e.Await(cluster, "c", harness.FieldIs("status.conditions.0.observedGeneration", "2"))
	e.Delete(harness.Secret, "c-superuser")
	h.AwaitLog("asking the vault about c, generation 2")
	e.Patch(cluster, "c", `spec: {stargate: null}`)
	e.AwaitGone(stargate, "c-east-stargate", "c-west-stargate")
	exist(harness.Secret, 0)
	exist(reaper, 2)

	e.AddFinalizer(reaper, "c-east-reaper", "example.com/hold")
	e.Delete(cluster, "c")
	e.AwaitGone(reaper, "c-west-reaper")
	exist(datacenter, 2)
	e.RemoveFinalizer(reaper, "c-east-reaper", "example.com/hold")
	e.AwaitGone(cluster, "c")
	for _, kind := range []harness.Kind{harness.Secret, datacenter, stargate, reaper} {
		exist(kind, 0)
	}
}
