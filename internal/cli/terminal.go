package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// textWriter is the standard output and error of every command, so that nothing from a cluster, a bundle or a registry
// can steer the terminal. It spells a control character as \u001b, which in JSON is the same value. YAML has escaped
// them already.
type textWriter struct{ io.Writer }

func (w textWriter) Write(text []byte) (int, error) {
	if utf8.Valid(text) && !bytes.ContainsFunc(text, steers) {
		return w.Writer.Write(text)
	}
	var escaped []byte
	for _, r := range string(text) {
		if steers(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	if _, err := w.Writer.Write(escaped); err != nil {
		return 0, err
	}
	return len(text), nil
}

func steers(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }

func stderrIsTerminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }
