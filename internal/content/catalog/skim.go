package catalog

import "bytes"

// bulkyProperties open, as catalog tools write them, the properties that are most of a catalog's bytes.
var bulkyProperties = [][]byte{[]byte("- type: olm.csv.metadata"), []byte("- type: olm.bundle.object")}

// skim parses a YAML document without the values of its bulky properties, which is several times faster, for callers
// that serve nothing. It goes by indentation alone, and leaves whatever then fails to parse to the full reader.
func skim(d document) parsed {
	if d.line == 0 {
		return parse(d)
	}
	lean, skipping := d, false
	lean.text = nil
	for line := range bytes.Lines(d.text) {
		if skipping && (line[0] == ' ' || line[0] == '\n' || line[0] == '\r') {
			continue
		}
		lean.text, skipping = append(lean.text, line...), false
		for _, opening := range bulkyProperties {
			skipping = skipping || bytes.Equal(bytes.TrimRight(line, "\r\n"), opening)
		}
	}
	if p := parse(lean); p.err == nil {
		return p
	}
	return parse(d)
}
