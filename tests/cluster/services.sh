#!/usr/bin/env bash
# An S3 store, volumes, Secrets and deploy/. Run as: cluster.sh exec bash services.sh
set -euo pipefail
S=$CLUSTER_ROOT/state IP=10.244.0.1 # the bridge: a pod's 127.0.0.1 is its own
HERE=$(dirname "$(realpath "$0")")
random() { openssl rand -hex 16; }
secret() { kubectl -n "$1" create secret generic "$2" --from-env-file /dev/stdin; }
volume() { # NAMESPACE CLAIM MODE; root's alone, as a new disk is, and of a kind to which `fsGroup` applies
  mkdir -m 755 "$S/volume-$2"
  kubectl create -f - <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: $2}
spec:
  capacity: {storage: 200Gi}
  accessModes: [$3]
  claimRef: {namespace: $1, name: $2}
  local: {path: $S/volume-$2}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}
END
}

S3_SECRET=$(random) MLFLOW_ADMIN_PASSWORD=$(random) MLFLOW_PASSWORD=$(random)
mkdir "$S/s3" && cd "$S"
AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=$S3_SECRET \
  weed server -dir s3 -ip $IP -s3 -master.telemetry=false -master.volumeSizeLimitMB 256 -volume.max 32 \
  </dev/null >log/weed.log 2>&1 &

volume tokext tokext-cache ReadWriteMany
volume tokext-servers zenml ReadWriteOnce
volume tokext-servers mlflow ReadWriteOnce
kubectl label node local pool=gpu
kubectl apply -k "$HERE/overlay"
sed 's|busybox:.*|registry.invalid/shell:1|' "$HERE/../../deploy/kubeflow/open-cache.yaml" | kubectl -n tokext apply -f -
secret tokext tokext-credentials <<END
AWS_ACCESS_KEY_ID=test
AWS_SECRET_ACCESS_KEY=$S3_SECRET
MLFLOW_TRACKING_USERNAME=pipeline
MLFLOW_TRACKING_PASSWORD=$MLFLOW_PASSWORD
END
printf 'AWS_ACCESS_KEY_ID=test\nAWS_SECRET_ACCESS_KEY=%s\nAWS_ENDPOINT_URL=http://%s:8333\n' "$S3_SECRET" $IP |
  secret tokext-servers bucket
echo "HF_TOKEN=$(random)" | secret tokext huggingface
printf 'ZENML_DEFAULT_USER_PASSWORD=%s\nZENML_SERVER_JWT_SECRET_KEY=%s\n' "$(random)" "$(random)" |
  secret tokext-servers zenml
secret tokext-servers mlflow <<END
MLFLOW_DEFAULT_ARTIFACT_ROOT=s3://tokext/mlflow
MLFLOW_AUTH_ADMIN_PASSWORD=$MLFLOW_ADMIN_PASSWORD
MLFLOW_FLASK_SERVER_SECRET_KEY=$(random)
END

cp admin.conf submitter.conf
kubectl --kubeconfig submitter.conf config set-credentials local \
  --token "$(kubectl -n tokext create token submitter --duration 6h)"
kubectl -n tokext wait --for condition=Complete job/tokext-open-cache --timeout 2m
stat -c '%g %A' "$S/volume-tokext-cache" >"$S/opened-cache" # before any step has mounted it
kubectl -n tokext-servers wait --for condition=Available deployment --all --timeout 10m
curl -sSf -o /dev/null --retry 30 --retry-delay 1 --retry-connrefused -u "admin:$MLFLOW_ADMIN_PASSWORD" \
  --json "{\"username\": \"pipeline\", \"password\": \"$MLFLOW_PASSWORD\"}" \
  http://mlflow.tokext-servers.svc.cluster.local:5000/api/2.0/mlflow/users/create
curl -s -o /dev/null --retry 60 --retry-delay 1 --retry-connrefused http://$IP:8333
