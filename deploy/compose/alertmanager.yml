route:
  receiver: default
  group_by: [alertname, job]
  routes:
    # One cause on many keys is one page: a consumer group's incidents share a notification, with
    # StreamerManyIncidents as its headline. Both times stay under streamer's
    # alertmanager.min_firing, or a short incident could pass between two notifications.
    - matchers: ['alertname=~"StreamerIncident|StreamerSilence|StreamerManyIncidents"']
      group_by: [group]
      group_wait: 30s
      group_interval: 45s

    # Wear takes weeks, and needs a plan rather than a page.
    - matchers: ['alertname="StreamerDrift"']
      group_by: [alertname, group]
      group_wait: 30s
      group_interval: 45s
      repeat_interval: 3d

    # These rules repeat what the daemon has sent here itself.
    - matchers: ['alertname=~"Streamer(Incidents|Drifts|Silences)Open"']
      receiver: nobody

receivers:
  # Add slack_configs, email_configs or the like. Until then, alerts show only in the web page.
  - name: default
  - name: nobody
