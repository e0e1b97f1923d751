#!/usr/bin/env bash
# Installs, configures and upgrades a sample operator on the sandbox. It needs "make build".
set -euo pipefail
cd "$(dirname "$0")/../.."

dir=$(mktemp -d)
mkfifo "$dir/ready"
echo "Starting a Kubernetes control plane, a registry and the olmx controller. No container runs: pods are only marked ready."
bin/sandbox --dir "$dir" >"$dir/ready" 2>"$dir/sandbox.log" &
sandbox=$!
trap 'kill $sandbox 2>/dev/null; wait $sandbox || true; rm -rf "$dir"' EXIT
read -r <"$dir/ready" || { cat "$dir/sandbox.log" >&2; exit 1; }

export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kubectl-cache PATH=$PWD/bin:$dir:$PATH
registry=$(<"$dir/registry")

step() { printf '\n== %s\n' "$*"; }
run() {
	local word line='$'
	for word; do
		[[ $word == *[\ \"]* ]] && word="'$word'"
		line+=" $word"
	done
	echo "$line"
	"$@"
}
apply() {
	tee "$dir/manifest.yaml"
	run kubectl apply -f - <"$dir/manifest.yaml"
}
change() { run kubectl patch clusterextension hello --type merge -p "{\"spec\": $1}"; }
# kubectl heeds a condition only when it is about the latest generation.
await() { kubectl wait "$1" --for condition=Ready --timeout 1m >/dev/null; }
show() {
	await clusterextension/hello
	run kubectl get clusterextension hello
	local container=.spec.template.spec.containers[0]
	kubectl get deployments -n hello -o \
		"custom-columns=DEPLOYMENT:.metadata.name,READY:.status.readyReplicas,IMAGE:$container.image,MEMORY:$container.resources.limits.memory"
}

step "Publish the sample bundles and their catalog"
run olmx catalog build catalogs/bundles --repository "$registry/operators" --out "$dir/catalog" --push
run olmx catalog push "$dir/catalog" "$registry/catalog:latest"
apply <<YAML
apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata:
  name: samples
spec:
  source: {type: Image, image: {ref: "$registry/catalog:latest"}}
YAML
await clustercatalog/samples
run olmx versions hello-operator

step "Install an operator, with a deploymentConfig"
apply <<YAML
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata:
  name: hello
spec:
  namespace: hello
  source:
    sourceType: Catalog
    catalog: {packageName: hello-operator, version: 1.0.0}
  config:
    configType: Inline
    inline:
      deploymentConfig:
        resources: {limits: {memory: 256Mi}}
YAML
show

step "Change the config"
change '{"config": {"inline": {"deploymentConfig": {"resources": {"limits": {"memory": "512Mi"}}}}}}'
show

step "A wrong config is refused, and the operator is left as it is"
if change '{"config": {"inline": {"deploymentConfig": {"nodeSelecter": {"zone": "a"}, "resources": {"limits": {"memory": "1GB"}}}}}}' 2>&1; then
	# Admission fails open. The controller then gives the same answer in the status.
	kubectl wait clusterextension/hello --for condition=Stalled --timeout 1m >/dev/null
	kubectl get clusterextension hello -o 'jsonpath={range .status.conditions[?(@.type=="Progressing")]}{.reason}:{"\n"}{.message}{"\n"}{end}'
	change '{"config": {"inline": {"deploymentConfig": {"nodeSelecter": null, "resources": {"limits": {"memory": "512Mi"}}}}}}'
fi
show

step "Upgrade to 2.0.0: olmx goes by way of 1.1.0, and the config stays"
change '{"source": {"catalog": {"version": "2.0.0"}}}'
kubectl wait clusterextension/hello --for 'jsonpath={.status.install.bundle.version}=2.0.0' --timeout 1m >/dev/null
show

step "Done. To try more, start a sandbox of your own with bin/sandbox."
