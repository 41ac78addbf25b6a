// Command controlplane is etcd, kube-apiserver and a small controller manager in one binary, so
// that the tests and the demo need only Go. It acts as the program whose name it is called by.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"k8s.io/component-base/cli"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
)

func main() {
	switch name := filepath.Base(os.Args[0]); name {
	case "kube-apiserver":
		os.Exit(cli.Run(app.NewAPIServerCommand()))
	case "etcd":
		run(runEtcd)
	case "kube-controller-manager":
		run(runControllers)
	default:
		fmt.Fprintf(os.Stderr, "%s: call me through a link named etcd, kube-apiserver or kube-controller-manager\n", name)
		os.Exit(2)
	}
}

func run(program func(context.Context) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := program(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
