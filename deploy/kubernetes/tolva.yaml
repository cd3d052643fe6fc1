# Three nodes. Apply init.yaml first, and name your own image in both. See docs/guides/deploy.md.
apiVersion: v1
kind: Service
metadata:
  name: tolva
spec:
  selector:
    app.kubernetes.io/name: tolva
  ports:
    - name: http
      port: 7680
    - name: native
      port: 7681
---
apiVersion: v1
kind: Service
metadata:
  name: tolva-peers
spec:
  clusterIP: None
  # No node is ready until they have found each other.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tolva
  ports:
    - name: peer
      port: 7690
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tolva
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tolva
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tolva
spec:
  replicas: 3
  serviceName: tolva-peers
  # After a stop of all nodes, the first is not ready until a second runs.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tolva
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tolva
    spec:
      # The Service would otherwise set variables such as TOLVA_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: tolva
      securityContext:
        runAsNonRoot: true
        runAsUser: 7680
        runAsGroup: 7680
        fsGroup: 7680
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tolva
          image: tolva
          args: [serve, --log-format=json]
          env:
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: PEERS
              value: tolva-peers.$(NAMESPACE).svc.cluster.local:7690
            - name: TOLVA_PEER
              value: $(POD).$(PEERS)
            - name: TOLVA_JOIN
              value: tolva-0.$(PEERS),tolva-1.$(PEERS),tolva-2.$(PEERS)
            # The top of a volume belongs to root, and may have lost+found.
            - name: TOLVA_DATA_DIR
              value: /var/lib/tolva/data
            - name: TOLVA_CLUSTER_KEY
              value: /etc/tolva/secrets/key
            - name: TOLVA_USERS
              value: /etc/tolva/secrets/users.toml
          ports:
            - name: http
              containerPort: 7680
            - name: native
              containerPort: 7681
            - name: peer
              containerPort: 7690
          # The shards and the memory budget follow these.
          resources:
            limits:
              cpu: "2"
              memory: 2Gi
          # Nothing answers during a recovery, or while a new node waits for the others.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            # Time for a restarted node to catch up, before a rollout or a drain stops the next.
            initialDelaySeconds: 20
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/tolva
            - name: secrets
              mountPath: /etc/tolva/secrets
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: tolva
            # 0440 in octal.
            defaultMode: 288
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
