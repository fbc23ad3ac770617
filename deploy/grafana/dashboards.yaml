apiVersion: 1
providers:
  - name: cmdrift
    type: file
    options:
      path: /etc/grafana/dashboards
