package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

func TestDevPrintsAKubeconfigAndCleansUpOnInterrupt(t *testing.T) {
	t.Parallel()
	harness.Program(t, "outrigger-handlers")
	programs, scratch := filepath.Dir(harness.Program(t, "outrigger")), harness.TempDir(t)
	dev := harness.Start(t, harness.Command{
		Path: harness.Build(t, "./e2e/cmd/demo"), Args: []string{"-dev"},
		Env: []string{"OUTRIGGER_BIN=" + programs, "TMPDIR=" + scratch, "OUTRIGGER_UPSTREAM="},
	})
	// Two waits, because a control plane and then the handlers must start.
	dev.AwaitLog("is up after")
	kubeconfig := regexp.MustCompile(`KUBECONFIG=(\S+)`).FindStringSubmatch(dev.AwaitLog("export KUBECONFIG="))[1]
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	harness.Must(t, err)
	client := discovery.NewDiscoveryClientForConfigOrDie(config)
	_, err = client.ServerResourcesForGroupVersion("playlist.grafana.app/v0alpha1")
	harness.Must(t, err)

	dev.Signal(os.Interrupt)
	if code := dev.Wait(); code != 0 {
		t.Errorf("the exit code is %d", code)
	}
	if _, err := client.ServerVersion(); err == nil {
		t.Error("the API server still answers")
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
}
