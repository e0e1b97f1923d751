package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/lockedfile"
)

const (
	kubernetesVersion = "1.34.3"
	envtestVersions   = "1.34.x"
	setupEnvtest      = "sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.22"
)

// findAssets returns the directory of the control plane's binaries, and installs them on first use.
func findAssets(ctx context.Context) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		return filepath.Abs(dir)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("set KUBEBUILDER_ASSETS, since there is nowhere to install Kubernetes: %w", err)
	}
	prefix := filepath.Join(cache, "olmx", "kubernetes-"+kubernetesVersion)
	unlock, err := lock(prefix + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	// The marker is written last, so that an interrupted install is done again.
	marker := prefix + ".installed"
	if dir, err := os.ReadFile(marker); err == nil && exists(filepath.Join(string(dir), "kube-apiserver")) {
		return string(dir), nil
	}
	fmt.Fprintf(os.Stderr, "installing etcd and Kubernetes into %s\n", prefix)
	dir, condaErr := installWithConda(ctx, prefix)
	if condaErr != nil {
		if dir, err = installWithEnvtest(ctx, prefix); err != nil {
			return "", fmt.Errorf("cannot install Kubernetes; set KUBEBUILDER_ASSETS to a directory with etcd, "+
				"kube-apiserver, kube-controller-manager and kubectl:\n%w", errors.Join(condaErr, err))
		}
	}
	return dir, os.WriteFile(marker, []byte(dir), 0o644)
}

func installWithConda(ctx context.Context, prefix string) (string, error) {
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		_, err := output(exec.CommandContext(ctx, tool, "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "kubernetes-server="+kubernetesVersion, "kubernetes-client", "etcd"))
		return filepath.Join(prefix, "bin"), err
	}
	return "", errors.New("none of micromamba, mamba and conda is installed")
}

func installWithEnvtest(ctx context.Context, prefix string) (string, error) {
	command := []string{"setup-envtest"}
	if _, err := exec.LookPath(command[0]); err != nil {
		command = []string{"go", "run", setupEnvtest}
	}
	command = append(command, "use", envtestVersions, "--bin-dir", prefix, "--print", "path")
	return output(exec.CommandContext(ctx, command[0], command[1:]...))
}

// Build compiles a command of cmd or hack, such as "olmx", into the project's bin directory, and returns the binary's path.
// The working directory must be inside the project.
func Build(ctx context.Context, command string) (string, error) {
	goMod, err := output(exec.CommandContext(ctx, "go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	if filepath.Base(goMod) != "go.mod" {
		return "", fmt.Errorf("cannot build %s outside the project's source tree", command)
	}
	root := filepath.Dir(goMod)
	binary := filepath.Join(root, "bin", command)
	unlock, err := lock(filepath.Join(root, "bin", "."+command+".lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	source := "./cmd/" + command
	if !exists(filepath.Join(root, source)) {
		source = "./hack/" + command
	}
	build := exec.CommandContext(ctx, "go", "-C", root, "build", "-o", binary, source)
	build.Env = append(os.Environ(), "CGO_ENABLED=0") // An image has no libc.
	_, err = output(build)
	return binary, err
}

// lock keeps apart the test packages that "go test" runs at once.
func lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return lockedfile.MutexAt(path).Lock()
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, stderr.String())
	}
	return strings.TrimSpace(string(stdout)), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
