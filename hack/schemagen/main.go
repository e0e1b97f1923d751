// Command schemagen writes the OpenAPI snapshots, and the schemas that are made from them.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	out := flag.String("out", "schema", "directory to write to")
	flag.Parse()
	if err := run(*out); err != nil {
		fmt.Fprintln(os.Stderr, "schemagen:", err)
		os.Exit(1)
	}
}

func run(dir string) error {
	if err := writeSnapshots(filepath.Join(dir, "openapi")); err != nil {
		return err
	}
	files, err := schemas(filepath.Join(dir, "openapi"))
	if err != nil {
		return err
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// schemas returns the content of each schema file.
func schemas(snapshotDir string) (map[string][]byte, error) {
	models, err := readSnapshots(snapshotDir)
	if err != nil {
		return nil, err
	}
	config, err := configSchema(models)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	if files["config.schema.json"], err = encode(config); err != nil {
		return nil, err
	}
	files["objects.schema.json"], err = encode(objectsSchema(models))
	return files, err
}

func encode(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	err := encoder.Encode(value)
	return out.Bytes(), err
}
