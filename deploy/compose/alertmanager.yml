route:
  receiver: default
  group_by: [alertname, job]
  routes:
    # A group for each incident: in a shared one, a short incident could pass between two
    # notifications, which are `group_interval` apart.
    - matchers: [alertname="StreamerIncident"]
      group_by: [group, incident]
      group_wait: 10s

receivers:
  # Add slack_configs, email_configs or the like. Until then, alerts show only in the web page.
  - name: default
