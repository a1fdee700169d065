apiVersion: 1
providers:
  - name: labelassign
    type: file
    options:
      path: /etc/grafana/dashboards
