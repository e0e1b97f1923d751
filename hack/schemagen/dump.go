//go:build ignore

// This file is compiled together with the output of openapi-gen, which is Go code, and prints that as JSON.
package main

import (
	"encoding/json"
	"log"
	"os"

	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func main() {
	models := map[string]spec.Schema{}
	ref := func(name string) spec.Ref { return spec.MustCreateRef("#/components/schemas/" + name) }
	for name, definition := range GetOpenAPIDefinitions(ref) {
		delete(definition.Schema.Extensions, common.ExtensionV2Schema)
		models[name] = definition.Schema
	}
	if err := json.NewEncoder(os.Stdout).Encode(models); err != nil {
		log.Fatal(err)
	}
}
