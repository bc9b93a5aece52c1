# Takes patch.yaml out again:
#   kubectl -n akash-services patch deployment operator-inventory --patch-file unpatch.yaml
spec:
  template:
    spec:
      initContainers:
        - name: wait-gpus
          $patch: delete
      volumes:
        - name: wait-gpus
          $patch: delete
