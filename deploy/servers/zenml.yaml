apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: zenml
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: zenml
spec:
  selector: {app: zenml}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zenml
spec:
  strategy: {type: Recreate} # SQLite takes one writer
  selector:
    matchLabels: {app: zenml}
  template:
    metadata:
      labels: {app: zenml}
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
          persistentVolumeClaim: {claimName: zenml}
      containers:
        - name: zenml
          image: zenmldocker/zenml-server:0.98.0
          command: [uvicorn, "zenml.zen_server.zen_server_api:app", --host, 0.0.0.0, --port, "8080", --no-access-log]
          env:
            - {name: ZENML_SERVER, value: "true"}
            - {name: ZENML_SERVER_AUTO_ACTIVATE, value: "true"}
            - {name: ZENML_DEFAULT_USER_NAME, value: admin}
            - {name: ZENML_CONFIG_PATH, value: /data}
            - {name: ZENML_ANALYTICS_OPT_IN, value: "false"}
            # Named here so that the pod does not start without them. A new key would void every schedule.
            - name: ZENML_DEFAULT_USER_PASSWORD
              valueFrom:
                secretKeyRef: {name: zenml, key: ZENML_DEFAULT_USER_PASSWORD}
            - name: ZENML_SERVER_JWT_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: zenml, key: ZENML_SERVER_JWT_SECRET_KEY}
          envFrom:
            - secretRef: {name: bucket, optional: true} # to read previews and logs; workload identity needs none
            - secretRef: {name: zenml}
          ports:
            - {name: http, containerPort: 8080}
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
