apiVersion: v1
kind: Secret
stringData:
  cookie: {{ cookie | json }}
