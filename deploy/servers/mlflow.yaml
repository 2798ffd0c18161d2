apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlflow
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - {name: http, port: 5000}
---
# Label the namespace of your Ingress controller too, and your Kubeflow profile's:
#   kubectl label namespace NAME tokext/mlflow-client=true
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {app: mlflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {tokext/mlflow-client: "true"}
      ports:
        - {port: 5000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate} # SQLite takes one writer
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # its variables would be read as the server's settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: mlflow}
        - name: auth
          configMap: {name: mlflow-auth}
      containers:
        - name: mlflow
          # Ours, named in kustomization.yaml. MLflow's own has no boto3, so it can't show a report from the bucket.
          image: tokext
          # Checkpoints go straight to the bucket, not through this pod.
          command: [mlflow, server, --host, 0.0.0.0, --port, "5000", --workers, "1", --no-serve-artifacts]
          args: [--app-name, basic-auth]
          workingDir: /data # where mlflow.db goes, unless the Secret sets MLFLOW_BACKEND_STORE_URI
          env:
            # MLflow refuses any other Host, and the searches of its own pages from any other origin but localhost.
            - name: MLFLOW_SERVER_ALLOWED_HOSTS
              value: mlflow.tokext-servers.svc.cluster.local:5000,localhost:*,127.0.0.1:*,$(INGRESS_HOST)
            - {name: MLFLOW_SERVER_CORS_ALLOWED_ORIGINS, value: "$(INGRESS_SCHEME)://$(INGRESS_HOST)"}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: HOME, value: /data}
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/mlflow-auth.ini}
            # Named here so that the pod does not start without them.
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow, key: MLFLOW_AUTH_ADMIN_PASSWORD}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: mlflow, key: MLFLOW_FLASK_SERVER_SECRET_KEY}
            - name: MLFLOW_DEFAULT_ARTIFACT_ROOT
              valueFrom:
                secretKeyRef: {name: mlflow, key: MLFLOW_DEFAULT_ARTIFACT_ROOT}
          envFrom:
            - configMapRef: {name: mlflow-ingress}
            - secretRef: {name: bucket, optional: true} # to read reports; workload identity needs none
            - secretRef: {name: mlflow}
          ports:
            - {name: http, containerPort: 5000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: auth, mountPath: /etc/mlflow, readOnly: true}
