package message

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestClosest(t *testing.T) {
	candidates := []string{"env", "envFrom", "effect", "name", "nodeSelector", "key"}
	for word, want := range map[string]string{
		"efect": "effect", "efefct": "effect", "node_selector": "nodeSelector", "ENV": "env", "envs": "env",
		"replicas": "", "id": "", "": "",
	} {
		got, ok := Closest(word, candidates)
		assert.Equal(t, want, got, word)
		assert.Equal(t, want != "", ok, word)
	}
}
