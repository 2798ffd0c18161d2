action: apply
schedules:
- name: weekly
  cron: 0 3 * * 0
  config: run.yaml
