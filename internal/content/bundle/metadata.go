package bundle

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"olmx.dev/olmx/internal/format/shape"
	"olmx.dev/olmx/internal/format/yamlfile"
)

const (
	annotationsFile  = metadataDir + "/annotations.yaml"
	annotationPrefix = "operators.operatorframework.io.bundle."
)

func (l *loader) readAnnotations(b *Bundle) {
	docs, err := l.parse(annotationsFile)
	if errors.Is(err, fs.ErrNotExist) {
		l.faultf(place{file: annotationsFile}, "missing, so the bundle has no package name")
		return
	}
	var doc yamlfile.Document
	if len(docs) > 0 {
		doc = docs[0]
		var misfits []yamlfile.Misfit
		_, misfits, err = doc.Fit(shape.Anything, l.budget)
		l.misfits(annotationsFile, misfits)
	}
	if err != nil {
		at, cause := locate(annotationsFile, err)
		l.faultf(at, "%s", cause)
		return
	}
	// As written: the channel 1.10 is not the number 1.1.
	get := func(name string) string {
		return strings.TrimSpace(doc.Text(yamlfile.Key("annotations", annotationPrefix+name)))
	}
	if b.Package = get("package.v1"); b.Package == "" {
		l.faultf(place{file: annotationsFile}, "no package name: set the annotation %spackage.v1", annotationPrefix)
	}
	if format := get("mediatype.v1"); format != "" && format != "registry+v1" {
		l.faultf(place{file: annotationsFile}, "the format is %q, and olmx reads registry+v1", format)
	}
	for channel := range strings.SplitSeq(get("channels.v1"), ",") {
		if channel = strings.TrimSpace(channel); channel != "" && !slices.Contains(b.Channels, channel) {
			b.Channels = append(b.Channels, channel)
		}
	}
	b.DefaultChannel = get("channel.default.v1")
}
