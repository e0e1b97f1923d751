package main

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

type node struct {
	dir string
	cmd *exec.Cmd
}

func startNode(t *testing.T) node {
	sandbox.SkipIfShort(t)
	binary, err := sandbox.Build(t.Context(), "sandbox")
	require.NoError(t, err)
	n := node{dir: t.TempDir()}
	n.cmd = exec.CommandContext(t.Context(), binary, "--node", "--no-controller", "--dir", n.dir)
	var stderr strings.Builder
	n.cmd.Stderr = &stderr
	stdout, err := n.cmd.StdoutPipe()
	require.NoError(t, err)
	n.cmd.Cancel = func() error { return n.cmd.Process.Signal(os.Interrupt) }
	require.NoError(t, n.cmd.Start())
	t.Cleanup(func() { _ = n.cmd.Wait() })
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		err := n.cmd.Wait()
		if strings.Contains(stderr.String(), sandbox.ErrNoNode.Error()) && os.Getenv("CI") == "" {
			t.Skip(stderr.String())
		}
		t.Fatal(err, stderr.String())
	}
	return n
}

func (n node) kubectl(t *testing.T, args ...string) string {
	cmd := exec.Command(filepath.Join(n.dir, "kubectl"), append([]string{"--kubeconfig", filepath.Join(n.dir, "kubeconfig"), "--cache-dir", n.dir}, args...)...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func (n node) runPod(t *testing.T) {
	n.kubectl(t, "run", "operand", "--image=example.com/hello-operator:1.0.0", "--", "operand")
	n.kubectl(t, "wait", "pod/operand", "--for=condition=Ready", "--timeout=2m")
}

func procFile(pid, name string) string {
	data, _ := os.ReadFile(filepath.Join("/proc", pid, name)) // The process may have ended.
	return string(data)
}

// descendants returns the name of each process below pid, by its ID.
func descendants(pid string) map[string]string {
	found := map[string]string{}
	tasks, _ := os.ReadDir(filepath.Join("/proc", pid, "task"))
	for _, task := range tasks {
		for child := range strings.FieldsSeq(procFile(pid, "task/"+task.Name()+"/children")) {
			found[child] = strings.TrimSpace(procFile(child, "comm"))
			maps.Copy(found, descendants(child))
		}
	}
	return found
}

func TestNodesAreSealedAndLeaveNothingBehind(t *testing.T) {
	killed, other := startNode(t), startNode(t)
	killed.runPod(t)

	processes := descendants(fmt.Sprint(killed.cmd.Process.Pid))
	require.Subset(t, slices.Collect(maps.Values(processes)), []string{"kubelet", "kube-proxy", "sample-operator"})
	for pid, name := range processes {
		if name == "kubelet" || name == "kube-proxy" {
			assert.Regexp(t, `Uid:\t[1-9]`, procFile(pid, "status"), "%s is not the machine's root", name)
			assert.Regexp(t, `node0\t`, procFile(pid, "net/route"))
			assert.NotRegexp(t, `(?m)^\S+\t00000000\t`, procFile(pid, "net/route"), "%s has no default route", name)
		}
	}
	assert.NotContains(t, procFile("self", "mountinfo"), killed.dir)

	require.NoError(t, killed.cmd.Process.Kill())
	harness.Eventually(t, func(t *assert.CollectT) {
		for pid, name := range processes {
			assert.Empty(t, procFile(pid, "cmdline"), "%s still runs", name)
		}
	})
	other.runPod(t)
}
