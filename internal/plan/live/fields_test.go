package live

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/internal/format/manifest"
)

func TestCover(t *testing.T) {
	const ports = `"spec": {"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}`
	const tcp, udp = `"k:{\"port\":53,\"protocol\":\"TCP\"}": {".": {}, "f:port": {}}`, `"k:{\"port\":53,\"protocol\":\"UDP\"}": {".": {}, "f:port": {}, "f:protocol": {}}`
	for name, tc := range map[string]struct {
		object string
		fields Fields
		covers bool
	}{
		"a list that is owned as a whole":  {`"rules": [{"verbs": ["get"]}]`, `{"f:rules": {}}`, true},
		"that list, edited":                {`"rules": [{"verbs": ["get"]}]`, `{}`, false},
		"keys with dots":                   {`"data": {"a.b": "1", "*": "2"}`, `{"f:data": {"f:a.b": {}, "f:*": {}}}`, true},
		"one key taken":                    {`"data": {"a.b": "1", "c": "2"}`, `{"f:data": {"f:a.b": {}}}`, false},
		"empty values":                     {`"spec": {"a": {}, "b": [], "c": null, "d": {"e": {}}}`, `{}`, true},
		"a zero is a value":                {`"spec": {"replicas": 0}`, `{}`, false},
		"a key that the server defaults":   {ports, `{"f:spec": {"f:ports": {` + tcp + `, ` + udp + `}}}`, true},
		"a port without its TCP twin":      {ports, `{"f:spec": {"f:ports": {` + udp + `}}}`, false},
		"a field of an item, edited":       {`"env": [{"name": "A", "value": "b"}]`, `{"f:env": {"k:{\"name\":\"A\"}": {".": {}, "f:name": {}}}}`, false},
		"an item that is owned as a whole": {`"imagePullSecrets": [{"name": "a"}]`, `{"f:imagePullSecrets": {"k:{\"name\":\"a\"}": {}}}`, true},
		"a set":                            {`"items": ["a", "b"]`, `{"f:items": {"v:\"a\"": {}, "v:\"b\"": {}}}`, true},
		"a set less a member":              {`"items": ["a", "b"]`, `{"f:items": {"v:\"a\"": {}}}`, false},
		"a label, removed":                 {`"metadata": {"labels": {"a": "b"}}`, `{}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			obj, err := manifest.Parse([]byte("{" + tc.object + "}"))
			require.NoError(t, err)
			assert.Equal(t, tc.covers, tc.fields.Cover(obj))
		})
	}
}
