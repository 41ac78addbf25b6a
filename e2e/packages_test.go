//go:build packages

// `make test-packages` builds what these tests unpack, and runs them.

package e2e

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/e2e/internal/stories"
)

const modulePath = "github.com/outrigger-dev/outrigger"

var (
	packagedVersion   = os.Getenv("OUTRIGGER_VERSION")
	packagedPlatforms = strings.Fields(os.Getenv("OUTRIGGER_PLATFORMS"))
	packagedPrograms  = []string{"outrigger", "outrigger-handlers"}
)

// runTool has no deadline, because a build can outlast the harness's patience.
func runTool(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Env, command.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func wantBuiltFor(t *testing.T, program, platform string) {
	t.Helper()
	info, err := buildinfo.ReadFile(program)
	harness.Must(t, err)
	system, architecture, _ := strings.Cut(platform, "/")
	for key, value := range map[string]string{"GOOS": system, "GOARCH": architecture, "CGO_ENABLED": "0"} {
		if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
			t.Errorf("%s was not built with %s=%s", program, key, value)
		}
	}
}

// playInstalled plays a story with the programs of a folder, which is also where they run.
func playInstalled(t *testing.T, folder, version string) {
	t.Helper()
	shim, handlers := filepath.Join(folder, "outrigger"), filepath.Join(folder, "outrigger-handlers")
	if got := runTool(t, folder, nil, shim, "version"); !strings.HasPrefix(got, "outrigger "+version+" (") {
		t.Errorf("it calls itself %q, want %s", got, version)
	}
	if got := runTool(t, folder, nil, handlers, "--version"); got != "outrigger-handlers "+version {
		t.Errorf("it calls itself %q, want %s", got, version)
	}
	e, story, socket := harness.New(t), stories.Named(t, "pvc-cleanup"), harness.Socket(t)
	story.Install(e)
	harness.Start(t, harness.Command{Path: handlers, Dir: folder, Args: append(story.HandlerArgs(e), "--listen", socket)})
	harness.Start(t, harness.Command{Path: shim, Dir: folder, Args: []string{
		"run", "--kubeconfig", e.Cluster.Kubeconfig, "-n", e.Namespace, "--handler", socket, "--inspect-address=", "--metrics-address=",
	}}).AwaitLog("the controller is ready")
	story.Perform(e)
}

func TestPackagedArchivesMatchTheirChecksumsAndRunAStory(t *testing.T) {
	t.Parallel()
	checksums, unpacked := checkoutFile(t, "dist/SHA256SUMS"), t.TempDir()
	folderOf := func(platform string) string {
		return "outrigger_" + packagedVersion + "_" + strings.ReplaceAll(platform, "/", "_")
	}
	for _, platform := range packagedPlatforms {
		archive := folderOf(platform) + ".tar.gz"
		if want := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(checkoutFile(t, "dist/"+archive))), archive); !strings.Contains(checksums, want) {
			t.Errorf("SHA256SUMS lacks %s", want)
		}
		runTool(t, unpacked, nil, harness.Need(t, "tar"), "-xzf", filepath.Join(harness.Root(), "dist", archive))
		for _, program := range packagedPrograms {
			wantBuiltFor(t, filepath.Join(unpacked, folderOf(platform), program), platform)
		}
	}
	native := filepath.Join(unpacked, folderOf(runtime.GOOS+"/"+runtime.GOARCH))
	runTool(t, native, nil, harness.Need(t, "helm"), "template", "deploy/chart", "--set", "image=a,handler.image=b,handler.bundled={mysql}")
	playInstalled(t, native, packagedVersion)
}

// publish tags a copy of the working tree, and returns an environment in which Go fetches the
// module from it. All else comes from the module cache, which stays as it is.
func publish(t *testing.T, tag string) (env []string) {
	repository, git := t.TempDir(), harness.Need(t, "git")
	env = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_ALLOW_PROTOCOL=file"}
	runTool(t, repository, env, git, "init", "--quiet", "--bare")
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", tag}, {"tag", tag}} {
		runTool(t, harness.Root(), env, git, append([]string{
			"-c", "user.name=test", "-c", "user.email=test@example.com", "--git-dir", repository, "--work-tree", ".",
		}, args...)...)
	}
	runTool(t, harness.Root(), nil, "go", "mod", "download")
	return append(env,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath,
		"GOPROXY=file://"+runTool(t, "", nil, "go", "env", "GOMODCACHE")+"/cache/download", "GONOPROXY="+modulePath, "GOSUMDB=off",
		"GOMODCACHE="+t.TempDir(), "GOFLAGS=-trimpath -modcacherw -buildvcs=false", "CGO_ENABLED=0", "GOWORK=off")
}

func TestPackagedModuleInstallsFromGitAndHostsAnotherModulesHandler(t *testing.T) {
	t.Parallel()
	const tag = "v0.7.7"
	env, installed := publish(t, tag), t.TempDir()
	runTool(t, installed, append(env, "GOBIN="+installed), "go", "install",
		modulePath+"/shim/cmd/outrigger@"+tag, modulePath+"/handlers/cmd/outrigger-handlers@"+tag)
	playInstalled(t, installed, tag)

	e := harness.New(t)
	greeting := e.NewKind("Greeting", harness.CRDOptions{})
	own := filepath.Dir(harness.WriteFile(t, "main.go", strings.NewReplacer(
		"package server_test", "package main", "func Example()", "func main()", "example.com/v1", greeting.APIVersion,
	).Replace(checkoutFile(t, "server/hello_example_test.go"))))
	harness.Must(t, os.WriteFile(filepath.Join(own, "go.mod"), []byte("module example.com/hello\nrequire "+modulePath+" "+tag+"\ngo 1.26.0\n"), 0o600))
	runTool(t, own, env, "go", "build", "-mod=mod", "-o", "hello", ".")
	if linked := runTool(t, own, nil, "go", "version", "-m", "hello"); strings.Contains(linked, "k8s.io/client-go") {
		t.Errorf("a handler links client-go:\n%s", linked)
	}
	e.StartShim(harness.ShimOptions{Program: filepath.Join(installed, "outrigger"), Handlers: []string{e.StartHandlerProgram(filepath.Join(own, "hello")).Address}})
	e.Make(greeting, "hi", "")
	e.Await(mapKind, "hi", harness.FieldIs("data.hello", "world"))
	e.Delete(greeting, "hi")
	e.AwaitGone(greeting, "hi")
	e.AwaitGone(mapKind, "hi")
}
