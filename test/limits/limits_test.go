// Package limits tries each limit on input from just below and from far above, with the real CLI under a cap on its
// memory and its processor time.
package limits

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

const (
	mib = 1 << 20
	// caps are 1 GiB of data and a minute of processor time. Past either, the exit code is neither 0 nor 1.
	caps = "ulimit -d 1048576 && ulimit -t 60"
)

type cli struct {
	*testing.T
	binary string
}

func newCLI(t *testing.T) cli {
	binary, err := sandbox.Build(t.Context(), "olmx")
	require.NoError(t, err)
	return cli{t, binary}
}

func (c cli) run(args ...string) (output string, code int) {
	cmd := exec.Command("bash", append([]string{"-c", caps + ` && exec "$@"`, "bash", c.binary}, args...)...)
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+c.TempDir(), "GOMAXPROCS=2", "GOGC=")
	out, err := cmd.CombinedOutput()
	require.NotNil(c, cmd.ProcessState, "%v", err)
	return string(out[:min(len(out), 2000)]), cmd.ProcessState.ExitCode()
}

func (c cli) accepts(args ...string) {
	c.Helper()
	output, code := c.run(args...)
	assert.Zero(c, code, output)
}

func (c cli) refuses(cause string, args ...string) {
	c.Helper()
	output, code := c.run(args...)
	assert.Equal(c, 1, code, output)
	assert.Contains(c, output, cause)
}

func write(t testing.TB, dir, name, content string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// bundle writes a small bundle with further manifests, a file for each.
func bundle(t testing.TB, count int, manifest func(i int) string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, harness.NewOperator("small", "1.0.0").FS()))
	for i := range count {
		write(t, dir, fmt.Sprintf("manifests/extra-%d.yaml", i), manifest(i))
	}
	return dir
}

func configMaps(size int) func(int) string {
	return func(i int) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: c%d}, data: {a: x%s}}", i, strings.Repeat("x", size))
	}
}

// withSpec is a bundle with an object of a kind that may hold anything.
func withSpec(t testing.TB, spec string) string {
	return bundle(t, 1, func(int) string {
		return "apiVersion: monitoring.coreos.com/v1\nkind: ServiceMonitor\nmetadata: {name: a}\nspec: " + spec
	})
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// aliases returns a list of about ten to the power of levels values.
func aliases(levels int) string {
	text := "[&a0 value"
	for i := 1; i <= levels; i++ {
		text += fmt.Sprintf(", &a%d [%s]", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text + "]"
}

func validate(bundle string) []string { return []string{"validate", bundle, "-n", "ops"} }

func TestBundleSize(t *testing.T) {
	olmx := newCLI(t)
	dir := bundle(t, 67, configMaps(1000*1000))
	olmx.accepts(validate(dir)...)
	require.NoError(t, os.Truncate(filepath.Join(dir, "manifests/extra-0.yaml"), 2<<30))
	olmx.refuses("larger than the limit of 64 MiB", validate(dir)...)

	olmx.accepts(validate(bundle(t, 4990, configMaps(0)))...)
	olmx.refuses("more than the limit of 5000 files", validate(bundle(t, 20_000, configMaps(0)))...)
}

func TestYAML(t *testing.T) {
	olmx := newCLI(t)
	olmx.accepts(validate(withSpec(t, nested(199)))...)
	olmx.refuses("limit of 200 levels", validate(withSpec(t, nested(1_000_000)))...)

	olmx.accepts(validate(withSpec(t, aliases(6)))...)
	olmx.refuses("limit of 64 MiB once aliases are expanded", validate(withSpec(t, aliases(30)))...)
	olmx.refuses("once aliases are expanded", "validate", "--config", write(t, t.TempDir(), "config.yaml", "patches: "+aliases(30)))

	olmx.accepts(validate(withSpec(t, "["+strings.Repeat("a,", 1_990_000)+"]"))...)
	olmx.refuses("limit of 2 million keys and list items", validate(withSpec(t, "["+strings.Repeat("a,", 30*mib)+"]"))...)
}

func TestConfig(t *testing.T) {
	olmx, small := newCLI(t), bundle(t, 0, nil)
	with := func(config string) []string {
		return append(validate(small), "--config", write(t, t.TempDir(), "config.yaml", config))
	}
	variables := func(count int) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, "{name: V%06d, value: x},", i)
		}
		return "deploymentConfig: {env: [" + text.String() + "]}"
	}
	olmx.accepts(with(variables(33_000))...)
	olmx.refuses("1 MiB", with(variables(200_000))...)

	const patch = "\n- {target: {kind: Deployment}, merge: {spec: {minReadySeconds: 1}}}"
	olmx.accepts(with("patches:" + strings.Repeat(patch, 256))...)
	olmx.refuses("256", with("patches:"+strings.Repeat(patch, 10_000))...)

	// Each copy doubles the object.
	var copies string
	for i := range 60 {
		copies += fmt.Sprintf("{op: copy, from: /spec, path: /spec/copy%d},", i)
	}
	olmx.refuses("patches[0]", with("patches: [{target: {kind: Deployment}, json: ["+copies+"]}]")...)
}

func TestCatalog(t *testing.T) {
	olmx, dir := newCLI(t), t.TempDir()
	olmx.accepts("catalog", "build", bundle(t, 0, nil), "--repository", "example.com/operators", "--out", dir)
	resolve := []string{"resolve", "small", "--catalog", dir}
	entry := `{"schema": "example.com/note", "package": "other", "text": "` + strings.Repeat("x", 63*mib)
	file := write(t, dir, "large.json", entry+`"}`)
	olmx.accepts(resolve...)

	write(t, dir, "large.json", entry+strings.Repeat("x", 200*mib)+`"}`)
	olmx.refuses("larger than 64 MiB, the limit", resolve...)

	require.NoError(t, os.Truncate(file, 5<<30))
	olmx.refuses("larger than 4 GiB, the limit", resolve...)
}

func TestALinkOutOfADirectory(t *testing.T) {
	dir := bundle(t, 0, nil)
	outside := write(t, t.TempDir(), "outside.yaml", configMaps(0)(0))
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "manifests/link.yaml")))
	newCLI(t).refuses("manifests/link.yaml: path escapes", validate(dir)...)
}
