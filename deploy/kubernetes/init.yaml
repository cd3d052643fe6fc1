# Apply once, before tolva.yaml. It initialises a new cluster on the first node's volume. See docs/guides/deploy.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  # The name that the StatefulSet gives its first claim.
  name: data-tolva-0
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tolva-init
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7680
        runAsGroup: 7680
        fsGroup: 7680
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: init
          image: tolva
          args: [cluster, init, --data-dir=/var/lib/tolva/data, --cluster-key=/etc/tolva/secrets/key]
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
        - name: data
          persistentVolumeClaim:
            claimName: data-tolva-0
