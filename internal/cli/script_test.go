package cli

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"olmx.dev/olmx/test/fixtures"
)

func TestMain(m *testing.M) {
	olmx := func() { os.Exit(Main()) }
	testscript.Main(m, map[string]func(){"olmx": olmx, "kubectl-olmx": olmx})
}

func TestScripts(t *testing.T) { testscript.Run(t, scriptParams(t, "testdata/script")) }

// scriptParams gives scripts $CATALOGS, the sample bundles, and "exits CODE COMMAND...", which checks an exit code.
func scriptParams(t *testing.T, dir string) testscript.Params {
	catalogs := fixtures.Project(t, "catalogs")
	return testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Setenv("CATALOGS", catalogs)
			env.Setenv("HOME", env.WorkDir)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}
