// Package e2e tests Outrigger's programs from outside, on a real control plane.
package e2e

import (
	"os"
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
