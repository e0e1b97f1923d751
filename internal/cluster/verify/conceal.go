package verify

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/message"
)

// conceal hides a chart's secret values, in whichever fields they have landed.
func conceal(obj *manifest.Object, hidden []string) *manifest.Object {
	if obj == nil || len(hidden) == 0 {
		return obj
	}
	shown := *obj
	shown.Labels = concealMap(obj.Labels, hidden, concealText)
	shown.Annotations = concealMap(obj.Annotations, hidden, concealText)
	var body any
	decoder := json.NewDecoder(bytes.NewReader(obj.Body))
	decoder.UseNumber()
	_ = decoder.Decode(&body) // It has been parsed before.
	shown.Body, _ = json.Marshal(concealValue(body, hidden))
	return &shown
}

// concealText hides all of a text, since the rest of it may follow from the secret too.
func concealText(text string, hidden []string) string {
	if message.Redact(text, hidden) != text {
		return message.Mask
	}
	return text
}

// concealMap returns a copy. Its hidden keys are numbered, so that they stay apart.
func concealMap[Value any](
	all map[string]Value, hidden []string, conceal func(Value, []string) Value,
) map[string]Value {
	shown, masked := maps.Clone(all), 0
	for _, key := range slices.Sorted(maps.Keys(all)) {
		value := conceal(all[key], hidden)
		if concealText(key, hidden) != key {
			delete(shown, key)
			masked++
			key = message.Mask + strconv.Itoa(masked)
		}
		shown[key] = value
	}
	return shown
}

func concealValue(value any, hidden []string) any {
	switch value := value.(type) {
	case map[string]any:
		return concealMap(value, hidden, concealValue)
	case []any:
		for i, item := range value {
			value[i] = concealValue(item, hidden)
		}
	case string:
		return concealText(value, hidden)
	case json.Number:
		if concealText(value.String(), hidden) == message.Mask {
			return message.Mask
		}
	}
	return value
}
