package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/format/yamlfile"
)

// maxFileBytes bounds a file that a user names. It leaves room for a stream of many manifests.
const maxFileBytes = 16 << 20

// inputFile is a user's file, or standard input.
type inputFile struct {
	name string
	docs []yamlfile.Document
}

// readInput reads the named YAML or JSON file, or standard input for "-". A fault in its text is a refusal.
func readInput(cmd *cobra.Command, name string) (*inputFile, error) {
	source := cmd.InOrStdin()
	if name == "-" {
		name = "stdin"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	docs, err := yamlfile.Read(data, maxFileBytes)
	if err == nil {
		return &inputFile{name, docs}, nil
	}
	causes := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	var found findings
	for _, cause := range causes {
		if fault, ok := errors.AsType[*yamlfile.Error](cause); ok {
			found = append(found, finding{File: name, Line: fault.Line, Message: fault.Message})
		}
	}
	return nil, refuse(found)
}

// finding is a problem or a warning, with as much of its place as is known.
type finding struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
}

// String has the form that editors know from compilers: "config.yaml:4: path: message".
func (f finding) String() string {
	text := f.Message
	if f.Path != "" {
		text = f.Path + ": " + text
	}
	switch {
	case f.Line > 0:
		return fmt.Sprintf("%s:%d: %s", f.File, f.Line, text)
	case f.File != "":
		return f.File + ": " + text
	}
	return text
}

// findings is an error of one line for each.
type findings []finding

func (f findings) Error() string {
	errs := make([]error, len(f))
	for i, one := range f {
		errs[i] = errors.New(one.String())
	}
	return errors.Join(errs...).Error()
}
