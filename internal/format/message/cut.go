// Package message fits text into the limits of conditions and events.
package message

import (
	"fmt"
	"strings"
)

// Cut returns text in at most limit bytes. Each line is one problem, so it keeps whole lines where it can, and says how
// many it has left out.
func Cut(text string, limit int) string {
	text = strings.ToValidUTF8(text, "") // JSON would alter it on the way, and the status would differ at every pass.
	if len(text) <= limit {
		return text
	}
	const roomForCount = 48
	kept := text[:limit-roomForCount]
	rest := text[len(kept):]
	if end := strings.LastIndexByte(kept, '\n'); end > 0 {
		kept, rest = text[:end], text[end:]
	} else {
		kept = strings.ToValidUTF8(kept, "") + "…"
	}
	if left := strings.Count(strings.TrimRight(rest, "\n"), "\n"); left > 0 {
		return fmt.Sprintf("%s\n(%d more left out)", kept, left)
	}
	return kept
}
