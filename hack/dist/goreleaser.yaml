# The CLI's archives, their checksums and the krew manifest. dist.sh fills in @NAME@, where goreleaser takes no template.
version: 2
project_name: olmx
dist: "@WORK@"

snapshot:
  version_template: '{{ trimprefix .Env.OLMX_VERSION "v" }}'

builds:
  - main: ./cmd/olmx
    targets: [@TARGETS@]
    flags: ["-buildvcs=false", "-trimpath={{ .Env.TRIMPATH }}"]
    ldflags: ["-s -w {{ .Env.LDFLAGS }}"]

archives:
  - name_template: "olmx_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [README.md, CONTRIBUTING.md, docs/*]
    format_overrides:
      - {goos: windows, formats: [zip]}

checksum:
  name_template: checksums.txt

krews:
  - name: olmx
    url_template: "{{ .Env.RELEASE_URL }}/{{ .ArtifactName }}"
    short_description: Render, check and install operator bundles
    description: Renders and checks operator bundles offline, and installs and inspects olmx on a cluster.
    repository: {owner: kubernetes-sigs, name: krew-index}
    skip_upload: true
