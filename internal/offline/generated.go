package offline

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/config"
)

// renderRepeatably keeps what a chart generates in the user's cache, so that the next render of the same release and
// config prints the same. Values that followed from a seed would be anyone's to work out.
func renderRepeatably(source render.Source, input render.Input) (*render.Result, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return render.Render(source, input)
	}
	release := fmt.Sprintln(source.Metadata().Package, input.Name, input.ReleaseName, input.Namespace,
		config.Hash(input.Config))
	file := filepath.Join(cache, "olmx", "generated", fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(release))))
	input.Environment.Generated, _ = os.ReadFile(file) // There is none at first.
	result, err := render.Render(source, input)
	if err == nil && result.Chart != nil && !bytes.Equal(result.Chart.Generated, input.Environment.Generated) {
		// Without a usable cache, nothing is kept.
		_ = os.MkdirAll(filepath.Dir(file), 0o700)
		_ = atomicwriter.WriteFile(file, result.Chart.Generated, 0o600)
	}
	return result, err
}
