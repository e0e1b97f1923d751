// Command sandbox runs a Kubernetes control plane, a registry and the olmx controller on loopback, until interrupted.
// With --node, containers run too.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/test/sandbox"
)

func main() {
	var opts sandbox.Options
	flag.StringVar(&opts.Dir, "dir", "",
		"where to write kubeconfig, kubectl, registry, controller.pid and the logs (default: a temporary directory)")
	flag.BoolVar(&opts.NoController, "no-controller", false, "leave olmx out")
	flag.Var(&opts.Identity, install.APIGroupFlag, install.APIGroupUsage)
	flag.BoolVar(&opts.Node, "node", false, "run a real node, with olmx in pods and the sample catalog loaded")
	flag.BoolVar(&opts.Samples, "samples", false, "load the sample catalog, as --node does")
	flag.StringVar(&opts.ControllerBinary, "controller", "",
		"the controller to run (default: $OLMX_CONTROLLER, or the one beside this program)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: sandbox [flags] [-- flags for the controller]")
		flag.PrintDefaults()
	}
	flag.Parse()
	opts.ControllerArgs = flag.Args()
	if self, err := os.Executable(); err == nil {
		opts.BinDir = filepath.Dir(self)
	}
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())

	if err := run(opts); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func run(opts sandbox.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := sandbox.Start(ctx, opts)
	if err != nil {
		return err
	}
	defer s.Stop()
	if !opts.NoController && !opts.Node {
		if err := s.RouteAdmission(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "sandbox: the admission webhook is down:", err) // macOS has only 127.0.0.1.
		}
	}
	fmt.Fprintf(os.Stderr, "export KUBECONFIG=%s\nexport REGISTRY=%s\n", s.Kubeconfig, s.Registry)
	fmt.Fprintf(os.Stderr, "export PATH=\"$PATH:%s:%s\"\n", opts.BinDir, filepath.Dir(s.Kubectl))
	if opts.Node {
		fmt.Fprintf(os.Stderr, "export OLMX_IMAGE=%s\n", s.ControllerImage)
	}
	fmt.Println("ready")
	<-ctx.Done()
	return nil
}
