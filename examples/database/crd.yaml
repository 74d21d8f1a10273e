apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.example.com
spec:
  group: example.com
  scope: Namespaced
  names:
    kind: Database
    singular: database
    plural: databases
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [appImage]
              properties:
                appImage:
                  description: The application; run with `migrate`, it updates the schema.
                  type: string
                storage:
                  type: string
                backupClaim:
                  description: An existing PersistentVolumeClaim for the backup on delete.
                  type: string
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
