objects:
- apiVersion: batch/v1
  kind: Job
  metadata:
    generateName: example-changed-
  spec:
    template:
      spec:
        containers:
        - command:
          - echo
          - example
          - goes from
          - nginx:1.27
          - to
          - nginx:1.28
          image: busybox:1.37
          name: notify
        restartPolicy: Never
