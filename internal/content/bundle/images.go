package bundle

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"olmx.dev/olmx/internal/content/reference"
)

// ImageVariablePrefix begins the names of the variables that tell an operator its operands' images.
const ImageVariablePrefix = "RELATED_IMAGE_"

// Images returns the related images, and those that the Deployments name, once each.
func (b *Bundle) Images() (images []v1alpha1.RelatedImage) {
	add := func(name, image string) {
		if _, ok := reference.Parse(image); ok && !slices.ContainsFunc(images, func(known v1alpha1.RelatedImage) bool { return known.Image == image }) {
			images = append(images, v1alpha1.RelatedImage{Name: name, Image: image})
		}
	}
	for _, related := range b.CSV.Spec.RelatedImages {
		add(related.Name, related.Image)
	}
	for _, d := range b.Deployments() {
		for _, c := range slices.Concat(d.Spec.Template.Spec.InitContainers, d.Spec.Template.Spec.Containers) {
			for _, image := range ImagesOf(c) {
				add("", image)
			}
		}
	}
	return images
}

// ImagesOf returns a container's own image, and those of its RELATED_IMAGE_ variables.
func ImagesOf(c corev1.Container) (images []string) {
	if c.Image != "" {
		images = append(images, c.Image)
	}
	for _, variable := range c.Env {
		// What refers to another variable is complete only in the pod.
		if strings.HasPrefix(variable.Name, ImageVariablePrefix) && !strings.Contains(variable.Value, "$(") {
			reference.ReplaceWords(variable.Value, func(word string, _ reference.Reference) string {
				images = append(images, word)
				return word
			})
		}
	}
	return images
}
