package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const controlPlanePackage = "./cmd/controlplane"

var controlPlanePrograms = []string{"etcd", "kube-apiserver", "kube-controller-manager"}

// Assets returns the folder with etcd, kube-apiserver and kube-controller-manager: the one that
// KUBEBUILDER_ASSETS names, or else our own build, which is made on first use.
func Assets() (string, error) { return assets() }

var assets = sync.OnceValues(func() (string, error) {
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	if dir == "" {
		return buildControlPlane()
	}
	for _, program := range controlPlanePrograms {
		if _, err := os.Stat(filepath.Join(dir, program)); err != nil {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS must name a folder with %s (or be unset): %w", strings.Join(controlPlanePrograms, ", "), err)
		}
	}
	return filepath.Abs(dir)
})

func buildControlPlane() (string, error) {
	module := filepath.Join(Root(), "e2e")
	key, version, err := controlPlaneKey(module)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "outrigger", "controlplane-"+key)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "controlplane")
	if _, err := os.Stat(binary); err == nil {
		return dir, nil
	}

	defer reportProgress("Building the control plane (etcd and Kubernetes " + version + ") into " + dir +
		".\nThis happens once, and takes up to ten minutes on two cores.")()
	lock, err := os.Create(filepath.Join(dir, "lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", dir, err)
	}
	if _, err := os.Stat(binary); err == nil {
		return dir, nil
	}
	for _, program := range controlPlanePrograms {
		if err := os.Symlink("controlplane", filepath.Join(dir, program)); err != nil && !errors.Is(err, os.ErrExist) {
			return "", err
		}
	}
	if _, err := goTool(module, false, "build", "-trimpath", "-buildvcs=false", "-ldflags", versionFlags(version), "-o", binary+".new", controlPlanePackage); err != nil {
		return "", err
	}
	return dir, os.Rename(binary+".new", binary)
}

// controlPlaneKey hashes the control plane's sources and the modules that it links, so that
// other edits to go.mod cost no rebuild.
func controlPlaneKey(module string) (key, kubernetesVersion string, err error) {
	const format = "{{with .Module}}{{.Path}} {{with .Replace}}{{.Version}}{{else}}{{.Version}}{{end}}{{end}}"
	listed, err := goTool(module, false, "list", "-deps", "-f", format, controlPlanePackage)
	if err != nil {
		return "", "", err
	}
	hash := sha256.New()
	for _, linked := range slices.Compact(slices.Sorted(strings.Lines(listed))) {
		hash.Write([]byte(linked))
		if version, ok := strings.CutPrefix(linked, "k8s.io/kubernetes "); ok {
			kubernetesVersion = strings.TrimSpace(version)
		}
	}
	sources, err := filepath.Glob(filepath.Join(module, controlPlanePackage, "*.go"))
	if err != nil {
		return "", "", err
	}
	for _, source := range sources {
		text, err := os.ReadFile(source)
		if err != nil {
			return "", "", err
		}
		hash.Write(text)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8]), kubernetesVersion, nil
}

// versionFlags stamps the version that /version reports; Helm and kubectl read it.
func versionFlags(version string) string {
	major, rest, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	const variable = "-X k8s.io/component-base/version.git"
	return fmt.Sprintf("-s -w %[1]sVersion=%[2]s %[1]sMajor=%[3]s %[1]sMinor=%[4]s", variable, version, major, minor)
}

func reportProgress(announcement string) (stop func()) {
	fmt.Fprintln(os.Stderr, announcement)
	start, ticker, done := time.Now(), time.NewTicker(30*time.Second), make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C:
				fmt.Fprintf(os.Stderr, "  still building, %s so far\n", time.Since(start).Round(time.Second))
			case <-done:
				return
			}
		}
	}()
	return func() { ticker.Stop(); close(done) }
}
