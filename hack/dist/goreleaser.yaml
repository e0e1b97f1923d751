# The CLI's archives, their SBOMs and checksums, and the krew manifest. dist.sh fills in @NAME@, where goreleaser takes no template.
version: 2
project_name: olmx
dist: "@WORK@/cli"

snapshot:
  version_template: '{{ trimprefix .Env.OLMX_VERSION "v" }}'

builds:
  - main: ./cmd/olmx
    targets: [@TARGETS@]
    flags: ["-buildvcs=false", "-trimpath={{ .Env.TRIMPATH }}"]
    ldflags: ["-s -w {{ .Env.LDFLAGS }}"]

archives:
  - name_template: "olmx_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files:
      - README.md
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs
      - {src: bin/THIRD_PARTY_NOTICES.txt, strip_parent: true}
    format_overrides:
      - {goos: windows, formats: [zip]}

sboms:
  - cmd: "@SYFT@"
    documents: ["{{ .ArtifactName }}.spdx.json"]
    args: [scan, --quiet, $artifact, --output, spdx-json=$document]
    env: # goreleaser passes none of its own on.
      - SYFT_CHECK_FOR_APP_UPDATE=false
      - SYFT_GOLANG_SEARCH_LOCAL_MOD_CACHE_LICENSES=true
      - SYFT_GOLANG_LOCAL_MOD_CACHE_DIR={{ .Env.SYFT_GOLANG_LOCAL_MOD_CACHE_DIR }}

checksum:
  name_template: checksums.txt

krews:
  - name: olmx
    url_template: "{{ .Env.RELEASE_URL }}/{{ .ArtifactName }}"
    short_description: Render, check and install operator bundles
    description: Renders and checks operator bundles offline, and installs and inspects olmx on a cluster.
    repository: {owner: kubernetes-sigs, name: krew-index}
    skip_upload: true
