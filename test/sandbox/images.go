package sandbox

import (
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/catalogs"
	"olmx.dev/olmx/hack/image/static"
)

// sampleKinds has the resource that each sample bundle's operator reconciles.
var sampleKinds = map[string]string{
	"hello-operator": "Greeting.v1.hello.example.com",
	"gate-operator":  "Gate.v1.gate.example.com",
}

// program returns the path of one of the project's programs, for this machine or for a Linux node.
func (s *Sandbox) program(ctx context.Context, command, goos, architecture string) (string, error) {
	if command == "olmx-controller" {
		if chosen := cmp.Or(s.opts.ControllerBinary, os.Getenv("OLMX_CONTROLLER")); chosen != "" {
			return chosen, nil
		}
	}
	if built := filepath.Join(s.opts.BinDir, command); s.opts.BinDir != "" && exists(built) {
		return built, nil
	}
	return buildFor(ctx, command, goos, architecture)
}

// imageOf leaves the layer uncompressed, which saves seconds at each start.
func imageOf(binary, name, architecture string, helpers map[string][]byte, args ...string) (ociv1.Image, error) {
	data, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	program := static.Program{Name: name, Architecture: architecture, Binary: data, Args: args, Helpers: helpers}
	return program.Image(gzip.NoCompression)
}

// push returns the image by digest.
func (s *Sandbox) push(ctx context.Context, image ociv1.Image, repositoryAndTag string) (string, error) {
	tag, err := name.NewTag(s.Registry + "/" + repositoryAndTag)
	if err != nil {
		return "", err
	}
	if err := remote.Write(tag, image, remote.WithContext(ctx)); err != nil {
		return "", fmt.Errorf("push %s: %w", tag, err)
	}
	digest, err := image.Digest()
	return tag.Digest(digest.String()).String(), err
}

func (s *Sandbox) pushPauseImage(ctx context.Context) error {
	image, err := imageOf(filepath.Join(s.assets, "../../debian/usr/bin/catatonit"), "pause", runtime.GOARCH, nil, "-P")
	if err == nil {
		_, err = s.push(ctx, image, "pause:latest")
	}
	return err
}

// pushImages pushes the controller and the sample operator, the latter also under each name that a sample bundle uses.
func (s *Sandbox) pushImages(ctx context.Context, architecture string) (err error) {
	if _, s.ControllerImage, err = s.pushProgram(ctx, "olmx-controller", architecture); err != nil {
		return err
	}
	var sample ociv1.Image
	if sample, s.SampleImage, err = s.pushProgram(ctx, "sample-operator", architecture); err != nil {
		return err
	}
	file, err := sample.ConfigFile()
	if err != nil {
		return err
	}
	for pkg, kind := range sampleKinds {
		versions, err := fs.ReadDir(catalogs.Bundles, path.Join("bundles", pkg))
		if err != nil {
			return err
		}
		for _, version := range versions {
			config := file.Config
			config.Env = []string{"SAMPLE_KIND=" + kind, "SAMPLE_VERSION=" + version.Name()}
			image, err := mutate.Config(sample, config)
			if err == nil {
				_, err = s.push(ctx, image, pkg+":"+version.Name())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// PushCurrentController makes ControllerImage one that is built from the source, whatever Options.BinDir holds.
func (s *Sandbox) PushCurrentController(ctx context.Context) (err error) {
	s.opts.BinDir = ""
	_, s.ControllerImage, err = s.pushProgram(ctx, "olmx-controller", runtime.GOARCH)
	return err
}

func (s *Sandbox) pushProgram(
	ctx context.Context, command, architecture string,
) (_ ociv1.Image, pinned string, _ error) {
	binary, err := s.program(ctx, command, "linux", architecture)
	if err != nil {
		return nil, "", err
	}
	helpers := map[string][]byte{}
	if command == "olmx-controller" {
		worker, err := s.program(ctx, "olmx", "linux", architecture)
		if err == nil {
			helpers["olmx"], err = os.ReadFile(worker)
		}
		if err != nil {
			return nil, "", err
		}
	}
	image, err := imageOf(binary, command, architecture, helpers)
	if err != nil {
		return nil, "", err
	}
	pinned, err = s.push(ctx, image, command+":latest")
	return image, pinned, err
}

func (s *Sandbox) olmx(ctx context.Context, args ...string) error {
	binary, err := s.program(ctx, "olmx", runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.Kubeconfig, "XDG_CACHE_HOME="+s.path(stateDir))
	_, err = output(cmd)
	return err
}

// InstallArgs returns the arguments with which the sandbox runs the CLI, to install olmx in pods.
func (s *Sandbox) InstallArgs() []string {
	args := append([]string{"install", "--image=" + s.ControllerImage}, s.opts.InstallFlags...)
	if !s.opts.Identity.ReplacesOLMv1() {
		args = append(args, "--api-group="+s.opts.Identity.String())
	}
	for _, arg := range s.opts.ControllerArgs {
		args = append(args, "--controller-arg="+arg)
	}
	return args
}

// loadSamples publishes the sample bundles, and returns once the ClusterCatalog "samples" is ready.
func (s *Sandbox) loadSamples(ctx context.Context) error {
	dir, ref := s.path(stateDir, "samples"), s.Registry+"/catalog:latest"
	if err := os.CopyFS(dir, catalogs.Bundles); err != nil {
		return err
	}
	built := filepath.Join(dir, "catalog")
	err := s.olmx(ctx, "catalog", "build", filepath.Join(dir, "bundles"), "--repository", s.Registry+"/operators", "--out",
		built, "--push")
	if err != nil {
		return err
	}
	if err := s.olmx(ctx, "catalog", "push", built, ref); err != nil {
		return err
	}
	samples := &v1.ClusterCatalog{
		ObjectMeta: metav1.ObjectMeta{Name: "samples"},
		Spec: v1.ClusterCatalogSpec{
			Source: v1.CatalogSource{Type: v1.SourceTypeImage, Image: &v1.CatalogImageSource{Ref: ref}},
		},
	}
	if err := s.Client.Create(ctx, samples); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) error {
		err := s.Client.Get(ctx, client.ObjectKeyFromObject(samples), samples)
		if err == nil && !meta.IsStatusConditionTrue(samples.Status.Conditions, v1.TypeReady) {
			return fmt.Errorf("the catalog %s is not ready: %v", samples.Name, samples.Status.Conditions)
		}
		return err
	})
}
