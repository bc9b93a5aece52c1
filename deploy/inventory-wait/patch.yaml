# Delays operator-inventory, for 60 s at most, until the device plugins have registered.
# Put your image in, then:
#   kubectl -n akash-services patch deployment operator-inventory --patch-file patch.yaml
# docs/inventory.md says when this is worth it.
spec:
  template:
    spec:
      initContainers:
        - name: wait-gpus
          # The operator cannot start while this image cannot be pulled.
          image: REGISTRY/akash-ext:0.2.0
          # A node keeps its cached tag, so give a rebuilt image a new tag or a digest.
          imagePullPolicy: IfNotPresent
          # The shell covers what the command cannot: a hang, or a failure to start at all.
          command:
            - sh
            - -c
            - timeout --kill-after=1 60 akash-ext wait-gpus --init-container; exit 0
          # A config.toml here is read if there is one.
          workingDir: /etc/akash-ext
          volumeMounts:
            - name: wait-gpus
              mountPath: /etc/akash-ext
              readOnly: true
          # No memory limit: a kill would take the shell too, and so block the operator.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - name: wait-gpus
          configMap:
            name: akash-ext-wait-gpus
            optional: true
